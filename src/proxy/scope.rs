//! The requests that may share a session, and the ids by which such sessions are found in a store.
//!
//! An id is `VENDOR-FAMILY-ORDER`. The family is a hash of the scope and of how the history began, and the order
//! puts a family's newest sessions first.

use std::hash::{BuildHasher, RandomState};

use http::HeaderMap;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{tenancy::digest, tuning::AGENT_ID_BYTES};
use crate::{
    model::{Error, SessionId},
    store::now_ms,
    wire::{Fingerprint, Pieces, is_random},
};

/// The headers in which clients name a conversation. A subagent may share some with its parent.
const CONVERSATION_HEADERS: [&str; 7] = [
    "thread-id",
    "session-id",
    "session_id",
    "x-session-id",
    "x-conversation-id",
    "x-claude-code-session-id",
    SUBAGENT_HEADER,
];
const SUBAGENT_HEADER: &str = "x-claude-code-agent-id";
/// Session ids count down to this time, in the year 2527, in milliseconds.
const END_OF_TIME: u64 = (1 << 44) - 1;

/// The client's own id for a conversation. A subagent's is its own, and not its parent's.
pub(super) fn agent_id(headers: &HeaderMap) -> Option<String> {
    let mut ids = [SUBAGENT_HEADER].into_iter().chain(CONVERSATION_HEADERS).filter_map(|name| headers.get(name));
    ids.find_map(|id| id.to_str().ok().filter(|id| (1..=AGENT_ID_BYTES).contains(&id.len()))).map(String::from)
}

/// One tenant's requests in one wire form that name the same conversation and the same user, or none.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub(super) key: u128,
    vendor: &'static str,
    /// Whether the client names the conversation by an id that no other can have.
    pub(super) is_unique: bool,
}

impl Scope {
    pub(super) fn of(tenant: &str, headers: &HeaderMap, body: &Pieces, is_shadow: bool) -> Self {
        let ids = CONVERSATION_HEADERS.map(|name| headers.get(name).map_or(&[][..], |id| id.as_bytes()));
        let fields = &body.fields;
        let metadata = fields.object("metadata").unwrap_or_default();
        let user = [fields.value("user"), fields.value("safety_identifier"), metadata.value("user_id")];
        let rules = body.form.rules();
        // A session in shadow mode has digests where summaries would be, and must never be sent.
        let rest = json!([tenant, rules.api, user]).to_string() + if is_shadow { "shadow" } else { "" };
        Self {
            key: digest(ids.into_iter().chain([rest.as_bytes()])),
            vendor: rules.vendor,
            is_unique: ids.into_iter().any(|id| str::from_utf8(id).is_ok_and(is_random)),
        }
    }

    /// For each message, a hash of the scope and of the gist of all up to it. It only finds sessions to compare.
    pub(super) fn chain<'a>(self, history: impl IntoIterator<Item = &'a Fingerprint>) -> Vec<u64> {
        let link = |hash: &mut u64, message: &Fingerprint| {
            *hash = xxh3_64_with_seed(&message.gist().to_le_bytes(), *hash);
            Some(*hash)
        };
        history.into_iter().scan(self.key as u64, link).collect()
    }

    /// How the ids begin of the sessions that `history` may have grown from, the latest start first.
    ///
    /// A family goes by the first 1, 2, 4 … messages, so there are few to list. It takes none after the last reply,
    /// where a client may put a reminder that it later leaves out.
    pub(super) fn families(self, history: &[Fingerprint]) -> impl Iterator<Item = String> + use<> {
        let chain = self.chain(history);
        let settled = history.iter().rposition(Fingerprint::is_reply).unwrap_or(0) + 1;
        (0..=settled.ilog2()).rev().filter_map(move |power| {
            let start = chain.get((1 << power) - 1)?;
            let family = digest([&self.key.to_le_bytes()[..], &start.to_le_bytes()]) as u64;
            Some(format!("{}-{family:016x}-", self.vendor))
        })
    }

    /// The id of a new session for `history`.
    pub(super) fn new_id(self, history: &[Fingerprint]) -> Result<SessionId, Error> {
        let family = self.families(history).next().unwrap_or_default();
        let random = RandomState::new().hash_one(self.key) as u32;
        SessionId::new(format!("{family}{:011x}{random:08x}", END_OF_TIME.saturating_sub(now_ms())))
    }
}
