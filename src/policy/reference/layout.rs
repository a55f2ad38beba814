//! The reference repairs nothing. Its agent loop holds back input until open calls are answered.

use std::sync::Arc;

use crate::{
    log::{Node, State},
    model::Role,
    render::Layout,
    wire::Message,
};

#[derive(Default)]
pub(crate) struct Unrepaired {
    messages: Arc<Vec<Message>>,
    /// Whether a call is still open, so that later input must wait for its result.
    call_open: bool,
}

impl Layout for Unrepaired {
    fn messages(&self) -> Arc<Vec<Message>> {
        self.messages.clone()
    }

    fn extend(&mut self, _: &State, nodes: &[Node], whole: bool) -> bool {
        let messages = Arc::make_mut(&mut self.messages);
        let (mut open, mut held) = (0usize, Vec::new());
        if !whole && self.call_open {
            return false;
        }
        for node in nodes.iter().filter(|node| node.item.tokens > 0) {
            let message = node.message();
            open = (open + message.call_ids().len()).saturating_sub(message.result_ids().len());
            match node.role() {
                Role::User | Role::System if open > 0 => held.push(message.clone()),
                Role::Assistant => messages.extend(held.drain(..).chain([message.clone()])),
                _ => messages.push(message.clone()),
            }
            if open == 0 {
                messages.append(&mut held);
            }
        }
        self.call_open = open > 0;
        messages.append(&mut held);
        true
    }

    fn push(&mut self, _: &State, message: Message) {
        Arc::make_mut(&mut self.messages).push(message);
    }
}
