//! The engine: one session's state, and every decision about it.
//!
//! It has no clock, no task and no I/O. A method that decides returns the events to log and changes
//! nothing. The caller stores them, and then hands each to [`Engine::apply`]. The actors do that for a
//! live session, and [`Driver`](crate::Driver) for a replay.

mod compaction;
mod intake;
mod pins;
mod session;
mod todos;
mod undo;
mod view;

pub use self::view::{SessionView, Snapshot};
pub(crate) use self::{
    compaction::{Chosen, Committed},
    intake::{Arrival, SentRequest},
    pins::Pin,
    session::{Decided, Engine},
};
