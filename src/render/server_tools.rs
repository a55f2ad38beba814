//! A call that the server runs can get its result in a later reply. Until then only the client's own results
//! may come between, and neither half is valid without the other.

use std::{borrow::Cow, collections::HashSet};

use super::pairing::Pairing;
use crate::{log::Node, model::Role};

/// The nodes of a request without the halves that a provider would refuse.
pub(super) struct Sendable<'a> {
    pub(super) nodes: Cow<'a, [Node]>,
    /// Whether a call is still open at the end, so that what is appended decides whether it can be sent.
    pub(super) ends_open: bool,
}

/// A call gives way to input that came before its result, since the user's words must be sent.
/// `input_follows` says that the request has a user message after `nodes`.
pub(super) fn sendable<'a>(nodes: &'a [Node], pairing: &Pairing, input_follows: bool) -> Sendable<'a> {
    let mut open: HashSet<&str> = HashSet::new();
    let mut dropped: HashSet<&str> = HashSet::new();
    for (position, node) in nodes.iter().enumerate() {
        let message = node.message();
        let is_input = match node.role() {
            Role::Assistant => false,
            Role::Tool => message.has_text() || pairing.partners(position).contains(&None),
            Role::User | Role::System => true,
        };
        if is_input {
            dropped.extend(open.drain());
            continue;
        }
        if node.role() == Role::Assistant {
            // A reply that neither answers an open call nor makes a call for it has left it behind.
            dropped.extend(open.extract_if(|id| !message.json().contains(*id)));
        }
        if let Some(bonds) = message.bonds() {
            dropped.extend(bonds.server_results.iter().map(String::as_str).filter(|id| !open.remove(id)));
            open.extend(bonds.server_calls.iter().map(String::as_str));
        }
    }
    if input_follows {
        dropped.extend(open.drain());
    }

    let mut sent = Cow::Borrowed(nodes);
    for (position, node) in nodes.iter().enumerate() {
        if node.role() == Role::Assistant && dropped.iter().any(|id| node.message().json().contains(id)) {
            sent.to_mut()[position].item.message = node.message().without_server_tools(|id| dropped.contains(id));
        }
    }
    Sendable { nodes: sent, ends_open: !open.is_empty() }
}
