//! From a request's list to a history. Most of a request is the last one again, and is only hashed.

use std::{collections::HashMap, mem, ops::Range, sync::Mutex};

use serde_json::value::RawValue;
use xxhash_rust::xxh3::Xxh3Default;

use super::tuning::REMEMBERED_MESSAGES;
use crate::{
    engine::History,
    lock::lock,
    model::{MessageError, Role},
    wire::{Fingerprint, Joining, Message, Pieces, runs},
};

/// What was read of one tenant's recent messages, by the hash of their bytes.
#[derive(Default)]
pub(super) struct Memo(Mutex<Generations>);

/// When `recent` is full it becomes `older`, so what is no longer sent is forgotten.
#[derive(Default)]
struct Generations {
    recent: HashMap<u128, Read>,
    older: HashMap<u128, Read>,
}

type Read = (Fingerprint, Joining);

impl Memo {
    fn read(&self, entries: &[&RawValue]) -> Result<Read, MessageError> {
        let mut hash = Xxh3Default::new();
        entries.iter().for_each(|entry| hash.update(entry.get().as_bytes()));
        let key = hash.digest128();
        let older = {
            let known = lock(&self.0);
            if let Some(read) = known.recent.get(&key) {
                return Ok(*read);
            }
            known.older.get(&key).copied()
        };
        let read = match older {
            Some(read) => read,
            None => parse(entries).map(|message| (message.fingerprint(), Joining::of(&message)))?,
        };
        let mut known = lock(&self.0);
        if known.recent.len() >= REMEMBERED_MESSAGES {
            known.older = mem::take(&mut known.recent);
        }
        known.recent.insert(key, read);
        Ok(read)
    }
}

/// The messages that a request lists.
pub(super) struct Listed<'a> {
    /// The system messages that open the list, which belong to the header.
    pub(super) leading: &'a [&'a RawValue],
    /// The entries of each later message.
    pub(super) messages: Vec<&'a [&'a RawValue]>,
    /// Those messages, as fingerprints alone.
    pub(super) outline: History,
}

impl<'a> Listed<'a> {
    pub(super) fn read(body: &'a Pieces<'a>, memo: &Memo) -> Result<Self, MessageError> {
        let each = body.entries.chunks(1).map(|entry| memo.read(entry)).collect::<Result<Vec<_>, _>>()?;
        let opening = each.iter().take_while(|(entry, _)| entry.role() == Role::System).count();
        let ((leading, rest), each) = (body.entries.split_at(opening), &each[opening..]);
        let runs = runs(&each.iter().map(|(_, joining)| *joining).collect::<Vec<_>>());
        let fingerprint = |run: &Range<usize>| match run.len() {
            1 => Ok(each[run.start].0),
            _ => memo.read(&rest[run.clone()]).map(|(fingerprint, _)| fingerprint),
        };
        let fingerprints = runs.iter().map(fingerprint).collect::<Result<Vec<_>, _>>()?;
        let messages = runs.into_iter().map(|run| &rest[run]).collect();
        Ok(Self { leading, messages, outline: History::continuing(&fingerprints, Vec::new()) })
    }

    pub(super) fn fingerprints(&self) -> &[Fingerprint] {
        self.outline.fingerprints()
    }

    /// The length of the JSON of the messages from this index on.
    pub(super) fn bytes(&self, from: usize) -> usize {
        self.messages[from..].iter().copied().flatten().map(|entry| entry.get().len()).sum()
    }

    /// The history, with the messages from this index on given in full.
    pub(super) fn history(&self, from: usize) -> Result<History, MessageError> {
        let rest = self.messages[from..].iter().map(|entries| parse(entries)).collect::<Result<_, _>>()?;
        Ok(History::continuing(&self.fingerprints()[..from], rest))
    }

    /// Whether any message from this index on is a reply.
    pub(super) fn has_reply(&self, from: usize) -> bool {
        self.fingerprints()[from..].iter().any(Fingerprint::is_reply)
    }
}

/// The message that these entries make.
pub(super) fn parse(entries: &[&RawValue]) -> Result<Message, MessageError> {
    match entries {
        [only] => Message::parse(only.get()),
        items => Message::parse(&serde_json::to_string(items)?),
    }
}
