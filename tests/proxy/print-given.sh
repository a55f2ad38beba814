#!/bin/sh
# Stands for an agent. It prints its arguments, the file that the second names, and its environment.
echo "$@"
if [ -f "$2" ]; then cat "$2"; fi
env
