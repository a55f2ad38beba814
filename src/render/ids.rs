//! The ids under which calls are sent. Each depends only on the messages before it, so a request's start
//! stays the same as it grows.

use std::collections::HashSet;

use crate::wire::{Form, Message, is_portable_id};

#[derive(Default)]
pub(super) struct Ids {
    used: HashSet<Box<str>>,
}

impl Ids {
    /// An id for each call of a reply from another form: its own, unless some form would refuse that.
    pub(super) fn for_translated(&mut self, reply: &Message) -> Vec<String> {
        let ids = reply.call_ids().iter().enumerate();
        ids.map(|(index, own)| self.take(own, !reply.lacks_id(index) && is_portable_id(own))).collect()
    }

    /// A reply in its own form, with new ids for the calls whose own are empty, ill-formed or taken.
    pub(super) fn renamed(&mut self, reply: Message, form: &dyn Form) -> Message {
        let ids: Vec<_> = reply.call_ids().iter().map(|own| self.take(own, form.takes_id(own))).collect();
        let is_same = ids.iter().zip(reply.call_ids()).all(|(id, own)| **id == **own);
        if is_same { reply } else { form.with_ids(&reply, &ids) }
    }

    /// Made-up ids have nine letters and digits, which is all that Mistral takes.
    fn take(&mut self, own: &str, is_valid: bool) -> String {
        let mut id = own.to_owned();
        if !is_valid || self.used.contains(own) {
            let mut made_up = (self.used.len()..).map(|number| format!("call{number:05}"));
            id = made_up.find(|id| !self.used.contains(id.as_str())).unwrap_or_default();
        }
        self.used.insert(id.as_str().into());
        id
    }
}
