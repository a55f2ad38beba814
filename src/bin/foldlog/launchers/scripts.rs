//! The text of the launchers. Each starts its agent directly if foldlog is no longer there.

use std::path::Path;

use anyhow::Result;

use super::{MARKER, editors::EDITORS, quoted};
use crate::launch::{KnownAgent, config::home};

pub fn for_terminal(agent: KnownAgent, foldlog: &Path) -> Result<String> {
    script(agent, foldlog, &format!("set -- {agent} \"$@\""))
}

/// `None` for an agent with no extension that takes a launcher.
pub fn for_editor(agent: KnownAgent, foldlog: &Path) -> Result<Option<String>> {
    let choose_program = match agent {
        KnownAgent::Claude => "# The extension gives its own copy of Claude Code as the first argument.".into(),
        KnownAgent::Codex => {
            let pattern = |folder| Ok(quoted(&home().join(folder))? + "/extensions/openai.chatgpt-*/bin/*/codex");
            let copies = EDITORS.iter().map(|editor| pattern(editor.extensions)).collect::<Result<Vec<_>>>()?;
            format!(
                r#"# The extension needs the copy of Codex that came with it, so the newest such copy is taken.
program=
for copy in {}; do
    if [ -x "$copy" ] && {{ [ -z "$program" ] || [ -n "$(find "$copy" -newer "$program")" ]; }}; then program=$copy; fi
done
set -- "${{program:-codex}}" "$@""#,
                copies.join(" \\\n    ")
            )
        }
        _ => return Ok(None),
    };
    script(agent, foldlog, &choose_program).map(Some)
}

/// `choose_program` is shell code that leaves the agent's whole command in `$@`.
fn script(agent: KnownAgent, foldlog: &Path, choose_program: &str) -> Result<String> {
    let foldlog = quoted(foldlog)?;
    Ok(format!(
        r#"#!/bin/sh
# Written by `foldlog enable {agent}`, and removed by `foldlog disable {agent}`.

# Take the launchers off PATH, so that the agent itself is found.
rest=$PATH: kept=
while [ -n "$rest" ]; do
    [ -e "${{rest%%:*}}/{MARKER}" ] || kept=$kept${{rest%%:*}}:
    rest=${{rest#*:}}
done
PATH=${{kept%:}}

{choose_program}
for foldlog in {foldlog} "$(command -v foldlog)"; do
    if [ -x "$foldlog" ]; then exec "$foldlog" run --optional -- "$@"; fi
done
exec "$@"
"#
    ))
}
