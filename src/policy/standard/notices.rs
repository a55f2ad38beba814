//! What governs the agent: system messages, and the client's notices of a mode, an environment or a list.
//!
//! Each stays where it is, in the role that it has, until a later one replaces it.

use std::collections::HashSet;

use super::{outline::Outline, speakers};
use crate::{
    log::{Node, Source},
    model::{
        Estimate, Role, Seq,
        client_text::{self, Kind},
        notice::{self, Effect, Topic},
    },
    wire::{Block, Part},
};

struct Notice {
    text: String,
    topics: Vec<(Topic, Effect)>,
    /// A page or a file can imitate a notice in a result, so that one replaces only its like.
    in_result: bool,
}

/// A node that has a notice in force.
struct NoticeInForce {
    position: usize,
    /// The topics on which it is in force.
    governs: Vec<Topic>,
    /// Those, and the topics on which it is out of date.
    mentions: Vec<Topic>,
}

/// Makes the notices in force stay, as far as `budget` goes, and gives the size that this adds.
///
/// Modes and permissions come first, then the other known topics, and of each the newest. If there is no room
/// for a mode, no message that tells of an earlier one stays either.
pub(super) fn keep(outline: &Outline, budget: Estimate, stays: &mut [bool]) -> Estimate {
    let is_mode = |topic: &Topic| matches!(topic, Topic::PlanMode | Topic::AutoMode | Topic::Permissions);
    let is_known = |topic: &Topic| !matches!(topic, Topic::Other | Topic::Event);
    let mut holders = in_force(outline.nodes());
    holders.sort_by_key(|holder| (!holder.governs.iter().any(is_mode), !holder.governs.iter().any(is_known)));

    let mut spent = Estimate::ZERO;
    let mut lost_modes = HashSet::new();
    for NoticeInForce { position, governs, mentions } in holders {
        let size = outline.size_to_keep(position, stays);
        if spent + size <= budget && !mentions.iter().any(|topic| lost_modes.contains(topic)) {
            spent += size;
            stays[outline.group(position)].fill(true);
        } else if !stays[position] {
            lost_modes.extend(governs.into_iter().filter(is_mode));
        }
    }
    spent
}

/// A test of whether a text that the client sent at some seq is a notice which later ones have wholly replaced.
pub(super) fn replaced_since(nodes: &[Node]) -> impl Fn(Seq, &str) -> bool + use<> {
    let of_node = |node: &Node| {
        let topics = notices(node).into_iter().flat_map(|notice| notice.topics);
        let replaced = topics.filter(|(_, effect)| *effect == Effect::Replaces).map(|(topic, _)| topic);
        replaced.map(|topic| (node.original, topic)).collect::<Vec<_>>()
    };
    let replacements: Vec<_> = nodes.iter().flat_map(of_node).filter(|(_, topic)| *topic != Topic::Event).collect();
    move |seq, text| {
        let topics = notice::topics(text);
        let is_replaced = |topic: Topic| replacements.iter().any(|later| later.0 > seq && later.1 == topic);
        !topics.is_empty() && topics.into_iter().all(|(topic, _)| is_replaced(topic))
    }
}

/// Newest first.
fn in_force(nodes: &[Node]) -> Vec<NoticeInForce> {
    // Each with whether it was in a result.
    let mut replaced: HashSet<(Topic, bool)> = HashSet::new();
    let mut repeated: HashSet<(String, bool)> = HashSet::new();
    let mut holders = Vec::new();
    for (position, node) in nodes.iter().enumerate().rev() {
        let mut holder = NoticeInForce { position, governs: Vec::new(), mentions: Vec::new() };
        for Notice { text, topics, in_result } in notices(node).into_iter().rev() {
            let is_repeated = !repeated.insert((text, in_result));
            let is_replaced = |topic| replaced.contains(&(topic, false)) || replaced.contains(&(topic, in_result));
            let mentions = topics.iter().map(|(topic, _)| *topic);
            holder.governs.extend(mentions.clone().filter(|topic| !is_repeated && !is_replaced(*topic)));
            holder.mentions.extend(mentions);
            let replacing = topics.iter().filter(|(_, effect)| *effect == Effect::Replaces);
            replaced.extend(replacing.map(|(topic, _)| (*topic, in_result)));
        }
        // An event is history, unless it has the system's role. The checkpoint quotes rules that came with a request.
        holder.governs.retain(|topic| match topic {
            Topic::Event => node.role() == Role::System,
            Topic::Rules => !speakers::has_own_words(node),
            _ => true,
        });
        holders.extend((!holder.governs.is_empty()).then_some(holder));
    }
    holders
}

fn notices(node: &Node) -> Vec<Notice> {
    let message = node.message();
    let is_bare_result = node.source == Source::Tool && !message.json().contains("<system-reminder>");
    if node.role() == Role::Assistant || node.is_checkpoint() || is_bare_result {
        return Vec::new();
    }
    let mut notices = Vec::new();
    for part in message.parts() {
        let in_result = part.is_result();
        let mut add = |text: &str, topics| notices.push(Notice { text: text.into(), topics, in_result });
        for text in part.blocks().iter().map(Block::to_plain_text) {
            if node.role() == Role::System {
                // One with no text may still change the effort or the tools.
                add(if text.is_empty() { message.json() } else { text }, notice::topics_of_system(text));
            } else if matches!(part, Part::Block(_)) && is_the_clients(node, text) {
                add(text, notice::topics(text));
            } else {
                notice::reminders(text).for_each(|text| add(text, notice::topics(text)));
            }
        }
    }
    if node.role() == Role::System && notices.is_empty() {
        notices.push(Notice { text: message.json().into(), topics: notice::topics_of_system(""), in_result: false });
    }
    notices
}

/// A command's output is the client's too, but may say anything.
fn is_the_clients(node: &Node, text: &str) -> bool {
    match client_text::kind(text) {
        Kind::Rules => true,
        Kind::Aside => ["<system-reminder>", "<environment_context>"].iter().any(|tag| text.trim().starts_with(tag)),
        Kind::Words => node.source == Source::Injected && !text.contains("<system-reminder>"),
        Kind::CommandWithWords | Kind::Skill => false,
    }
}
