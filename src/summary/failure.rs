//! Whether a call failed, and the line of its result that says how.

use crate::{
    meter::file_use,
    model::{
        ToolCall,
        text::{self, pattern},
        tuning::digest::ERROR_CHARS,
    },
    settings::{Settings, ToolKind},
    wire::{Block, Part},
};

/// Harnesses state an exit code within so many lines of the start or the end.
const STATUS_LINES: usize = 4;

/// Whether a result has the mark of a failure, or states one. The word "error" in a file, a page or
/// the hits of a search is not one.
pub(crate) fn has_failed(result: &Part, call: Option<&ToolCall>, settings: &Settings) -> bool {
    let Part::Result { blocks, failed, .. } = result else { return false };
    let Some(text) = blocks.iter().find_map(Block::text).map(str::trim) else { return *failed };
    if *failed {
        return true;
    }
    let Some(call) = call.filter(|call| settings.tool_is(&call.name, ToolKind::Shell)) else {
        let opens_with_error = pattern!(r"^(?:<tool_use_error>|Error\b|ERROR\b|apply_patch verification failed)");
        return opens_with_error.is_match(text) && text.lines().nth(STATUS_LINES).is_none();
    };
    exited_badly(text).unwrap_or_else(|| !shows_other_text(call) && last_error(text).is_some())
}

/// Whether the exit code is not zero, if a command's output states one.
pub(crate) fn exited_badly(text: &str) -> Option<bool> {
    let status = pattern!(
        r"(?i)^\W*(?:(?:process|command) (?:exited|finished) with )?(?:exit )?code:? (-?[0-9]+)",
        r#"|^\{.{0,200}?"exit_code": ?(-?[0-9]+)"#,
    );
    let mut edges = text.lines().take(STATUS_LINES).chain(text.lines().rev().take(STATUS_LINES));
    let code = edges.find_map(|line| status.captures(line))?;
    Some(code.get(1).or(code.get(2))?.as_str() != "0")
}

/// Whether a shell call prints text that is not its own, as a search, a viewer or a download does.
pub(crate) fn shows_other_text(call: &ToolCall) -> bool {
    let printer = pattern!(
        r"(?:^|[;&\n(])\s*(?:grep|egrep|rg|ag|cat|nl|sed|awk|head|tail|less|bat|jq|curl|wget|gh|journalctl",
        r"|git (?:grep|diff|show|log|blame)|(?:docker|kubectl) logs)\s",
    );
    printer.is_match(&file_use::command(call))
}

/// The last line that reads as an error or, if there is none and the call `failed`, the last of all.
pub(crate) fn line(result: &Part, failed: bool) -> Option<String> {
    Some(text::brief(whole_line(result, failed)?, ERROR_CHARS))
}

pub(super) fn whole_line(result: &Part, failed: bool) -> Option<&str> {
    let mut texts = result.blocks().iter().filter_map(Block::text);
    match texts.clone().find_map(last_error) {
        None if failed => texts.next()?.trim_end().lines().last(),
        found => found,
    }
}

fn last_error(text: &str) -> Option<&str> {
    let error = pattern!(r"(?m-u)^(?:[A-Za-z]*Error\b|error\b|ERROR\b|fatal:|panic:|FAIL)");
    text[error.find_iter(text).last()?.start()..].lines().next()
}
