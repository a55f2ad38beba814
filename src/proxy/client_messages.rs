//! From a request's list to a history. Most of a request is the last one again, and is only hashed.

use std::{mem, ops::Range, sync::Mutex};

use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

use super::tuning::REMEMBERED_MESSAGES;
use crate::{
    engine::History,
    lock::lock,
    model::{MessageError, Role, hash::FastMap},
    wire::{Fingerprint, Joining, Message, Pieces, runs},
};

/// What was read of one tenant's recent messages, by the hash of their bytes.
#[derive(Default)]
pub(super) struct FingerprintCache(Mutex<Generations>);

/// When `recent` is full it becomes `older`, so what is no longer sent is forgotten.
#[derive(Default)]
struct Generations {
    recent: FastMap<u128, (Fingerprint, Joining)>,
    older: FastMap<u128, (Fingerprint, Joining)>,
}

/// What was read of one message.
#[derive(Clone)]
struct ReadMessage {
    fingerprint: Fingerprint,
    joining: Joining,
    /// The message itself, if this request is the first to have it.
    parsed: Option<Message>,
}

impl FingerprintCache {
    fn read(&self, entries: &[&RawValue]) -> Result<ReadMessage, MessageError> {
        let key = key_of(entries);
        let remembered = |&(fingerprint, joining): &_| ReadMessage { fingerprint, joining, parsed: None };
        let older = {
            let known = lock(&self.0);
            if let Some(recent) = known.recent.get(&key) {
                return Ok(remembered(recent));
            }
            known.older.get(&key).map(remembered)
        };
        let read = match older {
            Some(read) => read,
            None => {
                let message = parse(entries)?;
                ReadMessage {
                    fingerprint: message.fingerprint(),
                    joining: Joining::of(&message),
                    parsed: Some(message),
                }
            }
        };
        let mut known = lock(&self.0);
        if known.recent.len() >= REMEMBERED_MESSAGES {
            known.older = mem::take(&mut known.recent);
        }
        known.recent.insert(key, (read.fingerprint, read.joining));
        Ok(read)
    }
}

fn key_of(entries: &[&RawValue]) -> u128 {
    let hash = |entry: &RawValue| xxh3_128(entry.get().as_bytes());
    match entries {
        [only] => hash(only),
        items => xxh3_128(&items.iter().flat_map(|item| hash(item).to_le_bytes()).collect::<Vec<_>>()),
    }
}

/// The messages that a request lists.
pub(super) struct ClientMessages<'a> {
    /// The system messages that open the list, which belong to the header.
    pub(super) leading: &'a [&'a RawValue],
    /// The entries of each later message.
    pub(super) messages: Vec<&'a [&'a RawValue]>,
    /// Those messages, as fingerprints alone.
    pub(super) outline: History,
    /// Each of those messages that had to be parsed for its fingerprint, so that it is not parsed again.
    parsed: Vec<Option<Message>>,
}

impl<'a> ClientMessages<'a> {
    pub(super) fn read(body: &'a Pieces<'a>, fingerprint_cache: &FingerprintCache) -> Result<Self, MessageError> {
        let each = body.entries.chunks(1).map(|entry| fingerprint_cache.read(entry)).collect::<Result<Vec<_>, _>>()?;
        let opening = each.iter().take_while(|entry| entry.fingerprint.role() == Role::System).count();
        let ((leading, rest), each) = (body.entries.split_at(opening), &each[opening..]);
        let runs = runs(&each.iter().map(|entry| entry.joining).collect::<Vec<_>>());
        let read_run = |run: &Range<usize>| {
            let read =
                if run.len() == 1 { each[run.start].clone() } else { fingerprint_cache.read(&rest[run.clone()])? };
            Ok((read.fingerprint, read.parsed))
        };
        let (fingerprints, parsed): (Vec<_>, _) = runs.iter().map(read_run).collect::<Result<_, MessageError>>()?;
        let messages = runs.into_iter().map(|run| &rest[run]).collect();
        Ok(Self { leading, messages, outline: History::continuing(&fingerprints, Vec::new()), parsed })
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
        let message = |index: usize| self.parsed[index].clone().map_or_else(|| parse(self.messages[index]), Ok);
        let rest = (from..self.messages.len()).map(message).collect::<Result<_, _>>()?;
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
