//! This preset's digest. Its checkpoints quote nothing, so the user's requests are in here.

use indexmap::IndexSet;

use crate::{
    log::{Node, Source},
    meter::{Context, Sizer, cut, file_use},
    model::{
        Estimate, Role,
        text::{self, pattern},
        tuning::summary::EARLIER_SUMMARY,
    },
    render::pairing::Pairing,
    wire::{Block, Part},
};

const LABEL: &str = "This is a digest built by code, not a model's summary.";
const EARLIER: &str = "Earlier summary:";
/// Each section's heading and its share of the digest in twentieths, the most important first.
const SECTIONS: [(&str, u64); 6] = [
    ("The user asked:", 7),
    ("Files changed:", 2),
    ("Errors:", 3),
    ("The assistant said:", 4),
    ("Commands and calls:", 3),
    ("Files read:", 1),
];
/// The dash and the line break of an entry.
const BULLET: Estimate = Estimate(2);
const ASKED: usize = 0;
const CHANGED: usize = 1;
const ERRORS: usize = 2;
const SAID: usize = 3;
const RAN: usize = 4;
const READ: usize = 5;

/// The line that tells how a result failed: by its mark or, if `by_text`, by its words.
fn failure(result: &Part, by_text: bool) -> Option<String> {
    let Part::Result { blocks, failed, .. } = result else { return None };
    let failure = pattern!(
        r"(?m-u)^(?:[A-Za-z]*Error\b|error\b|ERROR\b|fatal:|panic:|FAIL",
        r"|(?:Process exited with|Command exited with|Exit) code:? [1-9])",
    );
    let mut texts = blocks.iter().filter_map(Block::text);
    let worded = texts
        .clone()
        .filter(|_| by_text || *failed)
        .find_map(|text| Some(&text[failure.find_iter(text).last()?.start()..]));
    let line = match worded {
        Some(from_failure) => from_failure.lines().next(),
        None => texts.next().filter(|_| *failed)?.lines().last(),
    }?;
    Some(text::brief(line, 100))
}

/// A digest of the nodes that do not stay, in about `budget` tokens. It folds in earlier checkpoints.
pub(super) fn write(cx: Context, stays: &[bool], budget: Estimate) -> String {
    let state = cx.state;
    let mut digest = Digest::default();
    let pairing = Pairing::of(&state.surface);
    for (position, node) in
        state.surface.iter().enumerate().filter(|(position, node)| !stays[*position] && !state.is_pinned(node))
    {
        match &node.summary {
            Some(summary) if summary.digest => digest.reread(&summary.text),
            Some(summary) => digest.earlier.extend(summary.text.lines().map(String::from)),
            None => digest.note(node, position, &state.surface, &pairing),
        }
    }
    digest.into_text(budget, cx.sizer)
}

#[derive(Default)]
struct Digest {
    /// The lines of a model's earlier summary.
    earlier: Vec<String>,
    /// One-line entries, oldest first.
    sections: [IndexSet<String>; SECTIONS.len()],
}

impl Digest {
    fn add(&mut self, section: usize, entry: String) {
        if !entry.is_empty() {
            let end = self.sections[section].len();
            self.sections[section].insert_before(end, entry);
        }
    }

    fn note(&mut self, node: &Node, position: usize, nodes: &[Node], pairing: &Pairing) {
        let mut tools = node.item.tools().iter();
        let mut partners = pairing.partners(position).iter();
        for part in node.message().parts() {
            match &part {
                Part::Block(Block::Text(said)) if node.source == Source::User => {
                    self.add(ASKED, text::brief(said, 600))
                }
                Part::Block(Block::Text(said)) if node.role() == Role::Assistant => {
                    self.add(SAID, text::brief(said, 240))
                }
                Part::Call(call) => match tools
                    .next()
                    .and_then(|tool| tool.files.clone())
                    .or_else(|| file_use::of(call, &Default::default()))
                {
                    Some(used) => used
                        .paths
                        .iter()
                        .for_each(|path| self.add(if used.edits { CHANGED } else { READ }, text::one_line(path))),
                    None => self.add(RAN, text::brief(&format!("{} {}", call.name, call.readable_arguments()), 120)),
                },
                Part::Result { .. } => {
                    let call = partners.next().copied().flatten();
                    let shows_file = call
                        .and_then(|call| nodes[call.node].item.tools().get(call.part))
                        .is_some_and(|call| call.files.is_some());
                    let Some(line) = failure(&part, !shows_file) else { continue };
                    let call = call.and_then(|call| nodes[call.node].message().calls().into_iter().nth(call.part));
                    let cause = call.map_or(String::new(), |call| {
                        text::brief(&format!("{} {}", call.name, call.readable_arguments()), 80)
                    });
                    self.add(ERRORS, format!("{cause} -> {line}"));
                }
                _ => {}
            }
        }
    }

    /// Takes back in what [`Self::into_text`] wrote. No entry spans lines, so none can pass for a heading.
    fn reread(&mut self, digest: &str) {
        let mut section = None;
        for line in digest.lines() {
            match (line.strip_prefix("> "), line.strip_prefix("- "), section) {
                (Some(quoted), ..) => self.earlier.push(quoted.into()),
                (_, Some(entry), Some(section)) => self.add(section, entry.into()),
                (_, Some(_), None) => {}
                _ => section = SECTIONS.iter().position(|(heading, _)| *heading == line),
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
        let mut shares: u64 = SECTIONS.iter().map(|(_, share)| share).sum();
        for (section, ((heading, share), entries)) in SECTIONS.into_iter().zip(&self.sections).enumerate() {
            // What one section does not use goes to those after it.
            let mut room = left * share / shares;
            shares -= share;
            // The latest entries matter most, except that the first request usually states the goal.
            let first = (section == ASKED && !entries.is_empty()).then_some(0);
            let mut chosen = Vec::new();
            for index in first.into_iter().chain((usize::from(first.is_some())..entries.len()).rev()) {
                let most = if Some(index) == first && entries.len() > 1 { room / 2 } else { room };
                let entry = cut::head(&entries[index], most - BULLET, sizer);
                if entry.len() < entries[index].len() && (section != ASKED || entry.len() < 20) {
                    break;
                }
                let tokens = (sizer.count(entry) + BULLET).min(room);
                room -= tokens;
                left -= tokens;
                chosen.push((index, format!("- {entry}")));
            }
            chosen.sort_unstable();
            lines.extend((!chosen.is_empty()).then(|| heading.to_owned()));
            lines.extend(chosen.into_iter().map(|(_, line)| line));
        }
        lines.join("\n")
    }
}
