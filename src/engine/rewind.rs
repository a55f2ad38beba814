//! Going back to an earlier point of the conversation.

use std::sync::Arc;

use crate::{
    log::{EventKind, Rewound, State},
    model::{Error, Seq},
};

/// Where a rewind goes. The seq is that of a message, on the current branch or a discarded one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RewindTo {
    /// The conversation ends with this message.
    After(Seq),
    /// The conversation ends just before this message.
    Before(Seq),
}

/// The event that brings back the conversation of `then`, which is an earlier state of the same log.
/// There is none if the conversation already ends there.
pub(crate) fn rewind(now: &State, then: &State) -> Result<(Vec<EventKind>, Arc<Rewound>), Error> {
    let mut surface = then.surface.clone();
    // The header and the pins stay as they are now, and thinking is signed over them.
    if now.header != then.header || !now.preface().eq(then.preface()) {
        surface.invalidate_thinking(0);
    }
    let kept = now.surface.iter().zip(surface.iter()).take_while(|(now, then)| now == then).count();
    let rewound = Arc::new(Rewound {
        before: then.next,
        last_message: then.branch.last_message,
        left: now.branch.last_message,
        kept,
        nodes: surface[kept..].to_vec(),
        user_request: then.user_request.clone(),
        awaits_reply: then.awaits_reply,
        todos: then.todos.clone(),
    });
    if now.turn.is_some() {
        return Err(Error::Busy);
    }
    if rewound.last_message == rewound.left {
        return Ok((Vec::new(), rewound));
    }
    if now.lock.is_some() {
        return Err(Error::Busy);
    }
    Ok((vec![EventKind::Rewind(rewound.clone())], rewound))
}
