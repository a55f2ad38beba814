//! Removing a text from a log's events, and from all that arrives later.

mod content;
mod fragments;
mod hash;
mod places;
mod scrubber;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::HashSet, slice, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::{
    content::TextEditor,
    fragments::{Fragments, Marking},
    places::MARK,
    scrubber::Scan,
};
pub(crate) use self::{
    hash::{Salt, TextHash},
    scrubber::Scrubber,
};
use super::{Event, EventKind, Node};
use crate::{
    limits,
    model::{Error, Seq, json},
    wire::{Message, ModelTool, Part},
};

/// What a redaction did. It never holds the text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Redaction {
    /// The events that were changed.
    pub events: Vec<Seq>,
    /// How often the text, or a part of it, was replaced in them.
    pub replaced: u64,
    /// How often it was left, in an id, a name, a signature or encoded data that a request needs as it is.
    pub left: u64,
    /// What the session knows the text by from now on, unless it knew it already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hash: Option<Box<TextHash>>,
}

/// A text to redact. It has no `Debug`, which would show it.
#[derive(Clone)]
pub(crate) struct Redactor {
    text: Arc<str>,
    hash: Arc<TextHash>,
    fragments: Arc<Fragments>,
}

impl Redactor {
    /// White space round `text` is no part of it, and either kind of line ending matches the other.
    pub(crate) fn new(text: &str, salt: Salt) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
        limits::REDACTED_BYTES.check(text.len())?;
        if text.is_empty() {
            return Err(Error::EmptyText);
        }
        Ok(Self { hash: TextHash::new(&text, salt).into(), fragments: Fragments::of(&text).into(), text: text.into() })
    }

    /// What `scrubber` needs in order to know the text, unless it does.
    pub(crate) fn hash_for(&self, scrubber: &Scrubber) -> Option<TextHash> {
        (!scrubber.knows(&self.text)).then(|| TextHash::clone(&self.hash))
    }
}

/// One redaction's way through one log, from its first event on.
pub(crate) struct Pass {
    redactor: Redactor,
    pub(crate) done: Redaction,
    /// Whether an event so far has the mark. Until one does, no copy can have been made of the text.
    seen: bool,
    /// The ids of the model's calls of the recall tools.
    recalls: HashSet<String>,
}

impl Pass {
    pub(crate) fn new(redactor: Redactor) -> Self {
        Self { redactor, done: Redaction::default(), seen: false, recalls: HashSet::new() }
    }

    /// The next event without the text, unless that changes nothing.
    pub(crate) fn event(&mut self, event: &Event) -> Result<Option<Event>, Error> {
        let kind = self.kind(&event.kind).map_err(|_| Error::CannotRedact(event.seq))?;
        if kind == event.kind {
            return Ok(None);
        }
        self.done.events.push(event.seq);
        Ok(Some(Event { kind, ..event.clone() }))
    }

    fn kind(&mut self, kind: &EventKind) -> serde_json::Result<EventKind> {
        let mut kind = kind.clone();
        let json = json::raw(&kind);
        // A kind with no fields is only its name.
        if !json.get().starts_with('{') {
            return Ok(kind);
        }
        let mut whole = Whole { scan: Scan::new(slice::from_ref(&self.redactor.hash)), done: &mut self.done };
        let json = content::edit(json.get(), &mut whole);
        self.seen |= json.contains(MARK);
        if let Cow::Owned(json) = json {
            kind = serde_json::from_str(&json)?;
        }
        if self.seen {
            self.remove_fragments(&mut kind)?;
        }
        Ok(kind)
    }

    /// Only from what foldlog made. A client's own message must stay as the [`Scrubber`] gives it, or it
    /// would not be known when the client sends it again.
    fn remove_fragments(&mut self, kind: &mut EventKind) -> serde_json::Result<()> {
        match kind {
            EventKind::Message { item, .. } => {
                self.note_recalls(&item.message);
                if self.is_recalled(&item.message) { self.mark_fragments(item) } else { Ok(()) }
            }
            EventKind::Undo { nodes, .. } => self.remove_from_copies(nodes),
            EventKind::Rewind(rewound) => self.remove_from_copies(&mut Arc::make_mut(rewound).nodes),
            EventKind::Replacement { .. }
            | EventKind::CompactionSummary(_)
            | EventKind::Checkpoint { .. }
            | EventKind::CompactionEnd { .. }
            | EventKind::Notice { .. }
            | EventKind::Remedy(_)
            | EventKind::Note { .. } => self.mark_fragments(kind),
            _ => Ok(()),
        }
    }

    fn remove_from_copies(&mut self, nodes: &mut [Node]) -> serde_json::Result<()> {
        for node in nodes {
            if node.rewrite.is_some() || node.is_checkpoint() || self.is_recalled(node.message()) {
                self.mark_fragments(node)?;
            }
        }
        Ok(())
    }

    fn mark_fragments<T: Serialize + DeserializeOwned>(&mut self, value: &mut T) -> serde_json::Result<()> {
        let mut marking = Marking { fragments: &self.redactor.fragments, marks: &mut self.done.replaced };
        if let Cow::Owned(json) = content::edit(json::raw(value).get(), &mut marking) {
            *value = serde_json::from_str(&json)?;
        }
        Ok(())
    }

    fn note_recalls(&mut self, message: &Message) {
        for part in message.tool_parts() {
            let Part::Call(call) = part else { continue };
            // Some servers give every call the same id.
            match ModelTool::RECALL.iter().any(|tool| tool.name() == call.name) {
                true => self.recalls.insert(call.id),
                false => self.recalls.remove(&call.id),
            };
        }
    }

    /// Whether it has nothing but the answers of the recall tools, which cut what they quote.
    fn is_recalled(&self, message: &Message) -> bool {
        let ids = message.result_ids();
        !ids.is_empty() && !message.has_text() && ids.iter().all(|id| self.recalls.contains(&**id))
    }
}

/// Marks the whole text in some JSON, and counts where it was.
struct Whole<'a> {
    scan: Scan<'a>,
    done: &'a mut Redaction,
}

impl TextEditor for Whole<'_> {
    fn edit(&mut self, text: &str) -> Option<String> {
        let (text, marks) = self.scan.mark(text)?;
        self.done.replaced += marks;
        Some(text)
    }

    fn pass_over(&mut self, text: &str) {
        self.done.left += self.scan.mark(text).map_or(0, |(_, marks)| marks);
    }
}
