//! Makes one reply for a client out of the replies to several calls, without the tool calls that a proxy answers.

use std::collections::BTreeSet;

use serde_json::Value;

/// The tool calls that the client is not to get.
#[derive(Clone, Default)]
pub(crate) struct Hidden {
    pub(crate) names: Vec<&'static str>,
    pub(crate) all: bool,
}

impl Hidden {
    pub(super) fn has(&self, name: &Value) -> bool {
        name.as_str().is_some_and(|name| self.all || self.names.contains(&name))
    }
}

/// One form's way to do so. It is given only what the client will get, in order.
pub(crate) trait Splice: Send + Sync {
    /// Edits an event of a stream.
    fn edit(&mut self, event: &mut Value, hidden: &Hidden) -> Edit;

    /// Edits a reply that was not streamed. If another call follows, it is kept to go before that one's.
    fn edit_whole(&mut self, reply: &mut Value, hidden: &Hidden) -> Edit;

    fn stage(&self, event: &Value) -> Stage;

    /// Takes the ending out of an event that also has a part of the reply. Says whether it has one.
    fn remove_ending(&self, _event: &mut Value) -> bool {
        false
    }

    /// What a client passes over in a stream, and takes for a sign of life.
    fn keep_alive(&self) -> &'static str {
        ":\n\n"
    }

    /// The event that ends the stream with this error.
    fn error_event(&self, error: &Value) -> String {
        format!("data: {error}\n\n")
    }

    /// What it is given from now on is of another call.
    fn next_call(&mut self);
}

/// How far an event shows a reply to have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// It has none of the reply.
    Preamble,
    Content,
    /// It begins a tool call.
    Call,
    Ending,
}

/// What became of an event or a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Edit {
    Kept,
    Changed,
    Dropped,
}

impl Edit {
    pub(super) fn changed_if(is_changed: bool) -> Self {
        if is_changed { Self::Changed } else { Self::Kept }
    }
}

/// Removes the entries of the array at `pointer` that `unwanted` picks, and says whether there were any.
pub(super) fn remove_from(value: &mut Value, pointer: &str, unwanted: impl Fn(&Value) -> bool) -> bool {
    let Some(Value::Array(entries)) = value.pointer_mut(pointer) else { return false };
    let before = entries.len();
    entries.retain(|entry| !unwanted(entry));
    entries.len() < before
}

/// Puts `earlier` at the start of the array at `pointer`, and keeps the whole in its place. Says whether it had any.
pub(super) fn put_first(earlier: &mut Vec<Value>, value: &mut Value, pointer: &str) -> bool {
    let Some(Value::Array(entries)) = value.pointer_mut(pointer) else { return false };
    let had_any = !earlier.is_empty();
    earlier.append(entries);
    entries.clone_from(earlier);
    had_any
}

/// Numbers the parts of the client's reply without gaps, across calls.
#[derive(Default)]
pub(super) struct Numbering {
    /// How many parts the client got from earlier calls.
    earlier: u64,
    /// How many it has got in all.
    total: u64,
    /// The upstream's numbers of this call's hidden parts.
    pub(super) hidden: BTreeSet<u64>,
}

impl Numbering {
    pub(super) fn hide(&mut self, part: &Value, key: &str) {
        self.hidden.insert(part[key].as_u64().unwrap_or_default());
    }

    /// Gives `part` the client's number in its field `key`.
    pub(super) fn renumber(&mut self, part: &mut Value, key: &str) -> Edit {
        let Some(theirs) = part[key].as_u64() else { return Edit::Kept };
        if self.hidden.contains(&theirs) {
            return Edit::Dropped;
        }
        let ours = (theirs - self.hidden.range(..theirs).count() as u64).saturating_add(self.earlier);
        self.total = self.total.max(ours.saturating_add(1));
        part[key] = ours.into();
        Edit::changed_if(ours != theirs)
    }

    pub(super) fn next_call(&mut self) {
        self.earlier = self.total;
        self.hidden.clear();
    }
}
