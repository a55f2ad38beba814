//! Anthropic's cache marks. Without one, a request reads nothing from the prompt cache.

use serde_json::{Map, Value, json};

use crate::{
    model::json::{self, Object},
    wire::{Header, Message, Part, Request},
};

const FIELD: &str = "cache_control";
/// Anthropic refuses a request with more.
const MOST_MARKS: usize = 4;
/// From a mark, Anthropic looks back this many blocks for an entry that an earlier request wrote.
const LOOKBACK: usize = 20;

pub(in crate::wire) fn has_mark(message: &Message) -> bool {
    marks_in(message.json()) > 0
}

fn marks_in(json: &str) -> usize {
    // In JSON text, a quote that is not escaped cannot be inside a string.
    json.matches(r#""cache_control":{"#).count()
}

/// Marks the end of a summary call's repeated prefix, and if there is room, places to fall back on.
pub(super) fn marked(request: &Request, client_fields: &Map<String, Value>) -> Request {
    // A top-level `cache_control` takes up one mark.
    let of_header = || request.fields().find(|(name, _)| *name == FIELD).and_then(|(_, mark)| mark.parse().ok());
    let automatic = client_fields.get(FIELD).cloned().or_else(of_header).filter(|mark| !mark.is_null());
    let all = request.system().iter().chain(request.messages()).map(Message::json);
    let hosts = all.chain(request.tools()).map(marks_in).sum::<usize>();
    let mut free = MOST_MARKS.saturating_sub(hosts + usize::from(automatic.is_some()));
    // A mark may not outlive one before it, so ours have the lifetime of the one that follows them.
    let mark = automatic.unwrap_or_else(|| json!({ "type": "ephemeral" }));

    let mut messages = request.messages().to_vec();
    let prefix = messages.split_last_mut().map_or(&mut [][..], |(_instruction, prefix)| prefix);
    let marks_system = hosts == 0 && !request.system().is_empty();
    let mut unmarked = LOOKBACK;
    // For the same reason, none goes before a mark of the host's.
    for message in prefix.iter_mut().rev().take_while(|message| !has_mark(message)) {
        if free <= usize::from(marks_system) {
            break;
        }
        if unmarked >= LOOKBACK && add_mark(message, &mark) {
            free -= 1;
            unmarked = 0;
        }
        unmarked += message.parts().len();
    }
    let mut header = request.header.clone();
    if marks_system {
        let mut opening = Header::as_sent(request);
        opening.system.last_mut().map(|message| add_mark(message, &mark));
        header = opening.into();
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
    *message = Message::built(&message.object().with("content", &blocks));
    true
}
