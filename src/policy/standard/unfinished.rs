//! Work that is not finished: commands that failed and have not been run again, and jobs that still run.

use std::collections::HashSet;

use super::outline::{Outline, Use};
use crate::{
    log::Run,
    meter::file_use,
    model::{Role, job, text::pattern, tuning::mask::*},
    render::pairing::Place,
    settings::{Settings, ToolKind},
    summary::failure,
    wire::{Block, Part},
};

/// The latest commands that failed and have not been run since, newest first.
pub(super) fn failures(outline: &Outline) -> Vec<Use> {
    let run = |place: Place| outline.nodes()[place.node].item.run(place.part, |part| read(part, outline.cx.settings));
    let mut run_since = HashSet::new();
    let is_open_failure = |used: &Use| {
        let call = run(used.call);
        let is_latest = call.command.is_none_or(|command| run_since.insert(command));
        let Some(part) = outline.part(used.result).filter(|part| is_latest && !part.masked) else { return false };
        let result = run(used.result);
        // A tool that polls a command states its exit code too.
        let by_its_words = call.command.is_some() && (part.failed || (result.has_error && !call.shows_other_text));
        result.exited_badly.unwrap_or(by_its_words)
    };
    newest_first(outline).filter(is_open_failure).take(MOST_FAILURES).collect()
}

/// The calls that started a job or a subagent which has not been seen to end, newest first.
pub(super) fn jobs(outline: &Outline) -> Vec<Use> {
    let nodes = outline.nodes();
    let text = |place: Place| nodes[place.node].message().tool_parts().nth(place.part).map(|part| part.to_plain_text());
    let has_ended = |id: &str, start: Place| {
        let mut later = (start.node + 1..nodes.len()).filter(|at| nodes[*at].message().json().contains(id));
        later.any(|at| match nodes[at].role() {
            Role::Assistant => outline.pairing.partners(at).iter().enumerate().any(|(part, result)| {
                let call = text(Place { node: at, part }).unwrap_or_default();
                result.and_then(text).is_some_and(|result| job::is_ended_by_call(id, &call, &result))
            }),
            _ => job::is_ended_by_notice(id, &nodes[at].message().to_plain_text()),
        })
    };
    let mut seen = HashSet::new();
    let mut starts: Vec<Use> = newest_first(outline).collect();
    starts.reverse();
    starts.retain(|used| {
        let result = nodes[used.result.node].item.run(used.result.part, |part| read(part, outline.cx.settings));
        let id = result.starts_job.then(|| Some(job::started(&text(used.result)?)?.id.to_owned())).flatten();
        // A poll repeats the handle. The first call that has it says what the job is.
        id.is_some_and(|id| !has_ended(&id, used.result) && seen.insert(id))
    });
    starts.into_iter().rev().take(MOST_JOBS).collect()
}

/// Each call that has a result.
fn newest_first<'a>(outline: &'a Outline) -> impl Iterator<Item = Use> + 'a {
    let replies = outline.nodes().iter().enumerate().rev().filter(|(_, node)| node.role() == Role::Assistant);
    replies.flat_map(|(node, _)| {
        let results = outline.pairing.partners(node).iter().enumerate().rev();
        results.filter_map(move |(part, result)| Some(Use { call: Place { node, part }, result: (*result)? }))
    })
}

fn read(part: &Part, settings: &Settings) -> Run {
    let Part::Call(call) = part else {
        let text = part.blocks().iter().filter_map(Block::text).collect::<Vec<_>>().join("\n");
        return Run {
            exited_badly: failure::exited_badly(text.trim()),
            has_error: failure::line(part, false).is_some(),
            starts_job: job::started(&text).is_some(),
            ..Run::default()
        };
    };
    let command = settings.tool_is(&call.name, ToolKind::Shell).then(|| checksum(&file_use::command(call)));
    Run { command, shows_other_text: command.is_some() && failure::shows_other_text(call), ..Run::default() }
}

/// A command is the same whatever is done with its output, and however much it is asked to print.
fn checksum(command: &str) -> u32 {
    let bare = pattern!(r"\s*(?:2>&1|\|\s*(?:head|tail|grep|tee)\b[^;&\n]*)").replace_all(command, "");
    let sets_detail = pattern!(r"^(?:-q+|-v+|--quiet|--silent|--verbose|--tb=\w+|--colou?r=\w+|--no-colou?r)$");
    let words: Vec<&str> = bare.split_whitespace().filter(|word| !sets_detail.is_match(word)).collect();
    crc32fast::hash(words.join(" ").as_bytes())
}
