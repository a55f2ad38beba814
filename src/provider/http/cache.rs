//! Anthropic's cache marks. Without one, a request reads nothing from the prompt cache.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    model::json::{self, Object},
    wire::{Header, Message, Part, Request},
};

const FIELD: &str = "cache_control";
/// Anthropic refuses a request with more.
const MOST_MARKS: usize = 4;
/// From a mark, Anthropic looks back this many blocks for an entry that an earlier request wrote.
const LOOKBACK: usize = 20;

/// Marks the end of the repeated prefix, and if there is room, places to fall back on.
///
/// `automatic` is the request's own top-level `cache_control`, which takes up one mark.
pub(super) fn marked(request: &Request, automatic: Option<&Value>) -> Request {
    // In JSON text, a quote that is not escaped cannot be inside a string.
    let marks = |json: &str| json.matches(r#""cache_control":{"#).count();
    let all = request.system().iter().chain(request.messages()).map(Message::json);
    let hosts = all.chain(request.tools()).map(marks).sum::<usize>();
    let mut free = MOST_MARKS.saturating_sub(hosts + usize::from(automatic.is_some()));
    // A mark may not outlive one before it, so ours have the lifetime of the one that follows them.
    let mark = automatic.cloned().unwrap_or_else(|| json!({ "type": "ephemeral" }));

    let mut messages = request.messages().to_vec();
    let prefix = messages.split_last_mut().map_or(&mut [][..], |(_instruction, prefix)| prefix);
    let mut header = Arc::clone(&request.header);
    let keep_for_system = usize::from(hosts == 0 && !header.system.is_empty());
    let mut unmarked = LOOKBACK;
    // For the same reason, none goes before a mark of the host's.
    for message in prefix.iter_mut().rev().take_while(|message| marks(message.json()) == 0) {
        if free <= keep_for_system {
            break;
        }
        if unmarked >= LOOKBACK && add_mark(message, &mark) {
            (free, unmarked) = (free - 1, 0);
        }
        unmarked += message.parts().len();
    }
    if keep_for_system > 0 {
        let Header { system, .. } = Arc::make_mut(&mut header);
        system.last_mut().map(|message| add_mark(message, &mark));
    }
    Request { header, messages: messages.into(), ..request.clone() }
}

/// Marks the message's last block, unless that is thinking or empty text, which cannot bear a mark.
fn add_mark(message: &mut Message, mark: &Value) -> bool {
    let (mut blocks, parts): (Vec<_>, Vec<_>) = message.content_blocks().into_iter().unzip();
    let bears_mark = parts.last().is_some_and(|part| match part {
        Part::Reasoning { .. } => false,
        Part::Block(block) => block.text().is_none_or(|text| !text.trim().is_empty()),
        _ => true,
    });
    let (Some(last), true) = (blocks.last_mut(), bears_mark) else { return false };
    *last = json::raw(&Object::parse(last).unwrap_or_default().with(FIELD, mark));
    *message = Message::built(&Object::parse(message.raw()).unwrap_or_default().with("content", &blocks));
    true
}
