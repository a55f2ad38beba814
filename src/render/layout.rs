//! How a preset puts the messages of a request together.

use std::sync::Arc;

use crate::{
    log::{Node, State},
    wire::Message,
};

/// The messages of one request, as they are put together. Each preset has its own way.
pub(crate) trait Layout: Send + Sync {
    /// Adds `nodes`. Unless they are the `whole` list, it declines if one may answer an earlier call.
    fn extend(&mut self, state: &State, nodes: &[Node], whole: bool) -> bool;

    /// Adds a message that is not on the surface.
    fn push(&mut self, state: &State, message: Message);

    /// Says that a user message will be pushed after the nodes that are added next.
    fn expect_input(&mut self) {}

    fn messages(&self) -> Arc<Vec<Message>>;

    /// How many messages stand for the preface and the first `nodes` nodes, if it keeps track of that.
    fn messages_before(&self, _nodes: usize) -> Option<usize> {
        None
    }
}

/// Makes an empty layout.
pub(crate) type NewLayout = fn() -> Box<dyn Layout>;
