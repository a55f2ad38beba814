"""Starts foldlog's proxy for a Python script.

with foldlog.proxy() as urls:
    client = openai.OpenAI(base_url=urls.openai)
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distribution

__all__ = ["ProxyError", "Urls", "proxy"]

_VARIABLES = ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "FOLDLOG_URL"]
# The command that `foldlog run` serves. It ends when its input does, so the proxy never outlives the script.
_HOLD = "import json, os, sys; print(json.dumps([*map(os.getenv, sys.argv[1:])]), flush=True); sys.stdin.read()"


class ProxyError(RuntimeError):
    """The proxy did not start. foldlog has given the cause on standard error."""


@dataclass(frozen=True)
class Urls:
    """The base URL for each vendor's SDK.

    A URL is None if foldlog could not be sure where that SDK's requests go. The SDK then uses its own.
    """

    openai: str | None
    anthropic: str | None
    gemini: str | None
    control: str | None
    """The URL that the paths under `/foldlog/conversations/` are added to."""


@contextmanager
def proxy(*flags: str) -> Iterator[Urls]:
    """Runs a proxy until the block ends, and then prints its report. The flags are those of `foldlog run`.

    Requests go on to where they would have gone: to the vendor, or to a base URL in the environment.
    """
    files = distribution("foldlog").files or []
    program = next(str(file.locate()) for file in files if file.name in ("foldlog", "foldlog.exe"))
    command = [program, "run", *flags, "--", sys.executable, "-I", "-c", _HOLD, *_VARIABLES]
    # In a session of its own, the proxy is not ended by a Ctrl-C that the script handles.
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    with process:
        line = process.stdout and process.stdout.readline()
        if not line:
            raise ProxyError(f"foldlog ended with status {process.wait()}")
        yield Urls(*json.loads(line))
