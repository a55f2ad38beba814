//! Finds a marker of this session's in a new call, where it would be taken for real content.

use std::{collections::HashMap, ops::ControlFlow};

use super::recall::{Visitor, is_recall};
use crate::{
    log::{Event, EventKind},
    model::{Seq, ToolCall},
    render::markers,
};

/// Looks through a log for the markers that a call holds. Text that only has a marker's form is not one.
pub(crate) struct CopiedMarker {
    /// Each with the seq that it names.
    suspects: HashMap<String, Seq>,
    issued: Option<String>,
}

impl CopiedMarker {
    /// `None` if nothing in the call has the form of a marker, which is so for nearly all calls.
    pub(crate) fn suspected_in(call: &ToolCall) -> Option<Self> {
        let suspects: HashMap<_, _> =
            markers::found_in(&call.arguments).map(|(seq, text)| (text.into(), seq)).collect();
        (!suspects.is_empty() && !is_recall(call)).then_some(Self { suspects, issued: None })
    }

    /// A marker is logged after the message that it names.
    pub(crate) fn first_seq(&self) -> Seq {
        self.suspects.values().copied().min().unwrap_or_default()
    }

    /// What to tell the model, if the session has issued one of the markers.
    pub(crate) fn complaint(&self) -> Option<String> {
        let seq = self.suspects.get(self.issued.as_ref()?)?;
        Some(format!(
            "This call was not run. Its arguments hold a marker that the system put in place of removed text \
             (seq {seq}), and not the text itself. Get the real text first, then make the call again with it."
        ))
    }
}

impl Visitor for CopiedMarker {
    fn visit(&mut self, event: &Event) -> ControlFlow<()> {
        let (EventKind::Replacement { item, .. } | EventKind::Checkpoint { item, .. }) = &event.kind else {
            return ControlFlow::Continue(());
        };
        // A marker has no character that JSON would escape.
        let issued = markers::found_in(item.message.json()).find(|(_, text)| self.suspects.contains_key(*text));
        self.issued = issued.map(|(_, text)| text.into());
        if self.issued.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}
