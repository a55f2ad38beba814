//! From a request's list to a history. Most of a request is the last one again, and is only hashed.

use std::{collections::HashMap, mem};

use foldlog::{Fingerprint, History, Message, MessageError, Role, limits};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::Xxh3Default;

use super::{forms::Form, lock, tuning::REMEMBERED_MESSAGES};

/// The fingerprints of one tenant's recent messages, by the hash of their bytes.
#[derive(Default)]
pub struct Memo(std::sync::Mutex<Generations>);

/// When `recent` is full it becomes `older`, so what is no longer sent is forgotten.
#[derive(Default)]
struct Generations {
    recent: HashMap<u128, Fingerprint>,
    older: HashMap<u128, Fingerprint>,
}

impl Memo {
    fn fingerprint(&self, entries: &[&RawValue]) -> Result<Fingerprint, MessageError> {
        let mut hash = Xxh3Default::new();
        entries.iter().for_each(|entry| hash.update(entry.get().as_bytes()));
        let key = hash.digest128();
        let older = {
            let known = lock(&self.0);
            if let Some(fingerprint) = known.recent.get(&key) {
                return Ok(*fingerprint);
            }
            known.older.get(&key).copied()
        };
        let fingerprint = match older {
            Some(fingerprint) => fingerprint,
            None => parse(entries)?.fingerprint(),
        };
        let mut known = lock(&self.0);
        if known.recent.len() >= REMEMBERED_MESSAGES {
            known.older = mem::take(&mut known.recent);
        }
        known.recent.insert(key, fingerprint);
        Ok(fingerprint)
    }
}

/// The messages that a request lists.
pub struct Listed<'a> {
    /// The system messages that open the list, which belong to the header.
    pub leading: &'a [&'a RawValue],
    /// The entries of each later message.
    messages: Vec<&'a [&'a RawValue]>,
    /// Those messages, as fingerprints alone.
    pub outline: History,
}

impl<'a> Listed<'a> {
    pub fn read(form: &dyn Form, entries: &'a [&'a RawValue], memo: &Memo) -> Result<Self, MessageError> {
        limits::TRANSCRIPT_ENTRIES.check(entries.len())?;
        let each = entries.chunks(1).map(|entry| memo.fingerprint(entry)).collect::<Result<Vec<_>, _>>()?;
        let opening = each.iter().take_while(|entry| entry.role() == Role::System).count();
        let (leading, mut rest) = entries.split_at(opening);

        // What the provider compacted comes first among the replies, and the next reply may follow it directly.
        let first_reply = each.iter().position(is_reply);
        let compacted = first_reply.filter(|first| form.is_compaction(entries[*first])).map(|first| each[first]);
        let joins = |one: &Fingerprint, next: &Fingerprint| {
            form.rules().splits_replies && is_reply(one) && is_reply(next) && Some(*one) != compacted
        };
        let mut messages = Vec::new();
        let mut fingerprints = Vec::new();
        for run in each[opening..].chunk_by(joins) {
            let (message, later) = rest.split_at(run.len());
            fingerprints.push(if let [only] = run { *only } else { memo.fingerprint(message)? });
            messages.push(message);
            rest = later;
        }
        Ok(Self { leading, messages, outline: History::continuing(&fingerprints, Vec::new()) })
    }

    /// The messages from this index on.
    pub fn messages(&self, from: usize) -> Result<Vec<Message>, MessageError> {
        self.messages[from..].iter().map(|entries| parse(entries)).collect()
    }

    /// The length of their JSON.
    pub fn bytes(&self, from: usize) -> usize {
        self.messages[from..].iter().copied().flatten().map(|entry| entry.get().len()).sum()
    }

    /// The history, with the messages from this index on given in full.
    pub fn history(&self, from: usize) -> Result<History, MessageError> {
        Ok(History::continuing(&self.outline.fingerprints()[..from], self.messages(from)?))
    }

    pub fn has_reply(&self) -> bool {
        self.outline.fingerprints().iter().any(is_reply)
    }
}

pub fn is_reply(message: &Fingerprint) -> bool {
    message.role() == Role::Assistant
}

fn parse(entries: &[&RawValue]) -> Result<Message, MessageError> {
    match entries {
        [only] => Message::parse(only.get()),
        items => Message::parse(&serde_json::to_string(items)?),
    }
}
