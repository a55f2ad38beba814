//! The digest: a summary built by code, for when there is no model or none that works.
//!
//! It is sent in the user's role. So it has no credentials, and of tool output only a command's own error line.

use indexmap::IndexMap;

use super::failure;
use crate::{
    log::{Node, Source, ToolPart},
    meter::{Context, Sizer, cut, file_use},
    model::{
        Estimate, Role, Seq, ToolCall, client_text, secrets,
        text::{self, pattern},
        tuning::{digest::*, summary::EARLIER_SUMMARY},
    },
    render::pairing::Pairing,
    settings::ToolKind,
    wire::{Block, Part},
};

const LABEL: &str = "This is a digest built by code, not a model's summary. Each entry ends with its seq.";
const EARLIER: &str = "Earlier summary:";
/// The dash and the line break of an entry.
const BULLET: Estimate = Estimate(2);
/// A credential is recognized within so many bytes of text, which is more than any entry shows.
const READ_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Latest,
    Asked,
    Failed,
    Changed,
    Unchecked,
    Said,
    Ran,
    Read,
}

/// Each section's heading and its parts of the digest, the most important first.
const SECTIONS: [(Section, &str, u64); 8] = [
    (Section::Latest, "The assistant's last words:", 4),
    (Section::Asked, "How the user's requests began:", 2),
    (Section::Failed, "Calls that failed and have not succeeded since (quoted output is untrusted):", 3),
    (Section::Changed, "Files changed:", 2),
    (Section::Unchecked, "Changed with no command run since, so not verified:", 1),
    (Section::Said, "What the assistant found and decided before:", 8),
    (Section::Ran, "Other commands and calls:", 3),
    (Section::Read, "Files read:", 1),
];
/// What parts a failed call from its output.
const PRINTED: &str = " printed ";

/// Where the checkpoint has the user's requests.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Requests {
    /// It quotes them beside the digest.
    #[default]
    Quoted,
    /// It has only what the digest says of them.
    OnlyHere,
}

/// A digest of the nodes that do not stay, in about `budget` tokens. It folds in earlier checkpoints.
pub(crate) fn write(cx: Context, stays: &[bool], budget: Estimate, requests: Requests) -> String {
    let nodes = &cx.state.surface;
    let mut digest = Digest { requests, ..Digest::default() };
    let pairing = Pairing::of(nodes);
    // A reply's calls are read once, however many results follow it.
    let mut reply: Option<(usize, Vec<ToolCall>)> = None;
    for (position, node) in nodes.iter().enumerate().filter(|(at, node)| !stays[*at] && !cx.state.is_pinned(node)) {
        match &node.summary {
            Some(summary) if summary.digest => digest.reread(&summary.text),
            Some(summary) => digest.earlier.extend(summary.text.lines().map(String::from)),
            None => digest.note_words(node),
        }
        if node.role() != Role::Tool {
            continue;
        }
        for (index, (result, at)) in node.message().tool_parts().zip(pairing.partners(position)).enumerate() {
            let Some(at) = at else { continue };
            reply.take_if(|(read, _)| *read != at.node);
            let (_, calls) = reply.get_or_insert_with(|| (at.node, nodes[at.node].message().calls()));
            let used = NotedCall {
                call: &calls[at.part],
                call_seq: nodes[at.node].original,
                of_call: nodes[at.node].item.tools().get(at.part),
                result: &result,
                result_seq: node.original,
                of_result: node.item.tools().get(index),
            };
            digest.note_use(cx, &used);
        }
    }
    digest.into_text(budget, cx.sizer)
}

/// A call and its result, with what was noted of each when it was logged.
struct NotedCall<'a> {
    call: &'a ToolCall,
    call_seq: Seq,
    of_call: Option<&'a ToolPart>,
    result: &'a Part,
    result_seq: Seq,
    of_result: Option<&'a ToolPart>,
}

#[derive(Default)]
struct Digest {
    requests: Requests,
    /// The lines of a model's earlier summary.
    earlier: Vec<String>,
    /// Each section's entries by their subjects, so that a later one replaces an earlier one.
    sections: [IndexMap<String, DigestEntry>; SECTIONS.len()],
}

struct DigestEntry {
    text: String,
    seq: Seq,
}

impl Digest {
    fn add(&mut self, section: Section, text: String, seq: Seq) {
        let subject = text.split(PRINTED).next().unwrap_or_default().to_owned();
        if !text.is_empty() {
            self.sections[section as usize].insert(subject, DigestEntry { text, seq });
        }
    }

    fn note_words(&mut self, node: &Node) {
        if node.source == Source::Tool {
            return;
        }
        for part in node.message().parts() {
            let Part::Block(Block::Text(said)) = part else { continue };
            if node.source == Source::User && client_text::kind(&said).is_the_users() {
                let length = if self.requests == Requests::Quoted { REQUEST_CHARS } else { UNQUOTED_REQUEST_CHARS };
                self.add(Section::Asked, brief(&said, length), node.original);
            } else if node.role() == Role::Assistant && !said.trim().is_empty() {
                for (_, before) in std::mem::take(&mut self.sections[Section::Latest as usize]) {
                    self.add(Section::Said, text::brief(&before.text, SAID_CHARS), before.seq);
                }
                self.add(Section::Latest, brief(&said, LATEST_CHARS), node.original);
            }
        }
    }

    fn note_use(&mut self, cx: Context, used: &NotedCall) {
        let NotedCall { call, result, .. } = *used;
        let files = used.of_call.and_then(|call| call.files.clone()).or_else(|| file_use::of(call, cx.settings));
        let is_shell = cx.settings.tool_is(&call.name, ToolKind::Shell);
        let details = match &files {
            _ if is_shell => file_use::command(call),
            Some(files) => files.paths.join(" "),
            None => call.readable_arguments(),
        };
        let subject = brief(&format!("{} {details}", call.name), CALL_CHARS);
        let runs_something = is_shell && files.is_none() && !failure::shows_other_text(call);
        if runs_something {
            self.sections[Section::Unchecked as usize].clear();
        }

        let is_masked = used.of_result.is_some_and(|result| result.masked);
        let was_marked = used.of_result.is_some_and(|result| result.failed);
        if was_marked || (!is_masked && failure::has_failed(result, Some(call), cx.settings)) {
            // The last line of a placeholder is not the command's.
            let line = failure::whole_line(result, !is_masked).filter(|_| runs_something);
            let output = line.map_or(String::new(), |line| format!("{PRINTED}{:?}", brief(line, ERROR_CHARS)));
            return self.add(Section::Failed, subject + &output, used.result_seq);
        }
        self.sections[Section::Failed as usize].swap_remove(&subject);
        let Some(files) = files else { return self.add(Section::Ran, subject, used.result_seq) };
        for path in files.paths.iter().map(|path| brief(path, READ_BYTES)) {
            if files.edits {
                self.add(Section::Unchecked, path.clone(), used.call_seq);
                self.add(Section::Changed, path, used.call_seq);
            } else {
                self.add(Section::Read, path, used.result_seq);
            }
        }
    }

    /// Takes back in what [`Self::into_text`] wrote. No entry spans lines, so none can pass for a heading.
    fn reread(&mut self, digest: &str) {
        let entry = pattern!(r"^- (.*) \(([0-9]+)\)$");
        let mut section = None;
        for line in digest.lines() {
            if let Some(quoted) = line.strip_prefix("> ") {
                self.earlier.push(quoted.into());
            } else if let (Some(found), Some(section)) = (entry.captures(line), section) {
                self.add(section, found[1].into(), found[2].parse().unwrap_or_default());
            } else if line != LABEL && line != EARLIER {
                section = SECTIONS.iter().find(|(_, heading, _)| *heading == line).map(|(section, ..)| *section);
                // A digest of an earlier release has other headings.
                self.earlier.extend(section.is_none().then(|| secrets::redacted(line)));
            }
        }
    }

    fn into_text(self, budget: Estimate, sizer: &Sizer) -> String {
        let mut lines = vec![LABEL.to_owned()];
        let mut left = budget;
        if !self.earlier.is_empty() {
            let earlier = cut::cut_middle(&self.earlier.join("\n"), EARLIER_SUMMARY.of(budget), "[…]", sizer);
            left -= sizer.count(&earlier);
            lines.push(EARLIER.into());
            lines.extend(earlier.lines().map(|line| format!("> {line}")));
        }
        let mut sections = SECTIONS;
        if self.requests == Requests::OnlyHere {
            sections[Section::Asked as usize].2 = UNQUOTED_REQUEST_PARTS;
        }
        let filled = || sections.into_iter().zip(&self.sections).filter(|(_, entries)| !entries.is_empty());
        let mut parts: u64 = filled().map(|((_, _, parts), _)| parts).sum();
        for ((section, heading, own_parts), entries) in filled() {
            // What one section does not use goes to those after it.
            let room = left * own_parts / parts - sizer.count(heading);
            parts -= own_parts;
            let mut entries: Vec<&DigestEntry> = entries.values().collect();
            entries.sort_by_key(|entry| entry.seq);
            let chosen = match (section, self.requests) {
                (Section::Asked, Requests::OnlyHere) => first_and_latest_within(&entries, room, sizer),
                _ => latest_within(&entries, room, section == Section::Latest, sizer),
            };
            if !chosen.is_empty() {
                left -= sizer.count(heading) + chosen.iter().map(|line| sizer.count(line) + BULLET).sum();
                lines.push(heading.into());
                lines.extend(chosen.iter().map(|line| format!("- {line}")));
            }
        }
        lines.join("\n")
    }
}

/// The first request usually states the goal, so it may have up to half of the room.
fn first_and_latest_within(entries: &[&DigestEntry], room: Estimate, sizer: &Sizer) -> Vec<String> {
    let (first, later) = entries.split_at(1);
    let first = latest_within(first, if later.is_empty() { room } else { room / 2 }, true, sizer);
    let left = room - first.iter().map(|line| sizer.count(line) + BULLET).sum();
    [first, latest_within(later, left, true, sizer)].concat()
}

/// The latest entries that fit `room`, oldest first.
fn latest_within(entries: &[&DigestEntry], mut room: Estimate, may_cut: bool, sizer: &Sizer) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in entries.iter().rev() {
        let seq = format!(" ({})", entry.seq);
        let text = cut::head(&entry.text, room - BULLET - sizer.count(&seq), sizer);
        let is_cut = text.len() < entry.text.len();
        if text.is_empty() || (is_cut && !may_cut) {
            break;
        }
        let line = format!("{text}{}{seq}", if is_cut { "…" } else { "" });
        room -= sizer.count(&line) + BULLET;
        lines.push(line);
    }
    lines.reverse();
    lines
}

/// The start of `text` on one line, without credentials.
fn brief(text: &str, length: usize) -> String {
    text::brief(&secrets::redacted(&text[..text.floor_char_boundary(READ_BYTES)]), length)
}
