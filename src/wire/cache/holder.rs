//! Finds, removes and adds the cache marks of one tool definition or message.

use serde_json::{Value, value::RawValue};

use super::{FIELD, MarkPlace};
use crate::{
    model::json::{self, Object, Raw},
    wire::{Message, Part},
};

/// The longer of the two lifetimes. A mark that names none has five minutes.
const LONG_LIFE: &str = "1h";
/// The fields under which a block holds further blocks. A call's arguments and a tool's schema are the
/// host's data, whatever their keys.
const NESTING: [&str; 2] = ["content", "source"];

/// The value of a `cache_control` field.
#[derive(Clone)]
pub(super) struct Mark(Raw);

impl Default for Mark {
    fn default() -> Self {
        Self(json::raw(&Object::default().with("type", "ephemeral")))
    }
}

impl Mark {
    pub(super) fn new(json: &RawValue) -> Self {
        Self(json.to_owned())
    }

    pub(super) fn from_value(value: &Value) -> Self {
        Self(json::raw(value))
    }

    pub(super) fn is_long_lived(&self) -> bool {
        Object::parse(&self.0).and_then(|mark| mark.string("ttl")).as_deref() == Some(LONG_LIFE)
    }

    pub(super) fn make_long_lived(&mut self) {
        self.0 = json::raw(&Object::parse(&self.0).unwrap_or_default().with("ttl", LONG_LIFE));
    }

    /// A mark with this one's lifetime and none of its other options.
    pub(super) fn same_lifetime(&self) -> Self {
        let mut mark = Self::default();
        if self.is_long_lived() {
            mark.make_long_lived();
        }
        mark
    }
}

/// What can have marks.
pub(super) enum MarkHolder<'a> {
    Tool(&'a RawValue),
    Message(&'a Message),
}

/// In JSON text a quote that is not escaped cannot be inside a string, so this passes over users' words.
pub(super) fn may_have_mark(json: &str) -> bool {
    json.contains(r#""cache_control":{"#)
}

impl MarkHolder<'_> {
    /// The host's marks, in the order in which the provider reads them.
    pub(super) fn marks(&self) -> Vec<Mark> {
        let mut marks = Vec::new();
        replace_marks(self.json(), &mut |mark| {
            marks.push(Mark::new(mark));
            None
        });
        marks
    }

    pub(super) fn can_bear_mark(&self) -> bool {
        match self {
            Self::Tool(tool) => Object::parse(tool).is_some_and(|tool| !tool.is_true("defer_loading")),
            // The provider may stop showing such a message, and the entry would go with it.
            Self::Message(message) if message.bonds().is_some_and(|bonds| bonds.needs_system_role) => false,
            Self::Message(message) => message.parts().iter().any(bears_mark),
        }
    }

    /// At least the number of its blocks, those in results included.
    pub(super) fn most_blocks(&self) -> usize {
        self.json().get().matches(r#""type":"#).count().max(1)
    }

    /// Its JSON with the mark that `at` gives for each of the host's and for [`MarkPlace::END`], and no other.
    /// It is `None` if there is nothing to change.
    pub(super) fn with_marks<'m>(&self, at: impl Fn(usize) -> Option<&'m Mark>) -> Option<Raw> {
        let mut numbers = 0..;
        let kept = replace_marks(self.json(), &mut |_| at(numbers.next()?).map(|mark| mark.0.clone()));
        let Some(Mark(last)) = at(MarkPlace::END) else { return kept };
        let json = kept.as_deref().unwrap_or(self.json());
        match self {
            Self::Tool(_) => Some(json::raw(&Object::parse(json)?.with(FIELD, last))),
            Self::Message(_) => with_last_mark(&Message::built(&json), last),
        }
    }

    fn json(&self) -> &RawValue {
        match self {
            Self::Tool(tool) => tool,
            Self::Message(message) => message.raw(),
        }
    }
}

/// `json` with each mark replaced by what `replace` gives, or left out. It is `None` if there is no mark.
fn replace_marks(json: &RawValue, replace: &mut dyn FnMut(&RawValue) -> Option<Raw>) -> Option<Raw> {
    if !may_have_mark(json.get()) {
        return None;
    }
    if let Some(blocks) = json::array(json) {
        let blocks = blocks.into_iter().map(|block| replace_marks(block, replace).unwrap_or_else(|| block.to_owned()));
        return Some(json::raw(&blocks.collect::<Vec<_>>()));
    }
    let mut object = Object::parse(json)?;
    for key in NESTING {
        let inner = object.get(key).and_then(|inner| replace_marks(inner, replace));
        object = object.with_some(key, inner);
    }
    match object.get(FIELD).map(replace) {
        Some(Some(mark)) => object = object.with(FIELD, &mark),
        Some(None) => object = object.without(FIELD),
        None => {}
    }
    Some(json::raw(&object))
}

/// The JSON of `message` with `mark` on the last of its blocks that can bear one.
pub(super) fn with_last_mark(message: &Message, mark: &RawValue) -> Option<Raw> {
    let (mut blocks, parts): (Vec<_>, Vec<_>) = message.content_blocks().into_iter().unzip();
    let last = &mut blocks[parts.iter().rposition(bears_mark)?];
    *last = json::raw(&Object::parse(last)?.with(FIELD, mark));
    Some(json::raw(&message.object().with("content", &blocks)))
}

/// Thinking and empty text cannot have a mark.
pub(super) fn bears_mark(part: &Part) -> bool {
    match part {
        Part::Reasoning { .. } => false,
        Part::Block(block) => block.text().is_none_or(|text| !text.trim().is_empty()),
        Part::Call(_) | Part::Result { .. } => true,
    }
}
