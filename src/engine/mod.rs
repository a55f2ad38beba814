//! The engine: one session's state, and every decision about it.
//!
//! It has no clock, no task and no I/O. A method that decides returns the events to log and changes
//! nothing. The caller stores them, and then hands each to [`Engine::apply`]. The actors do that for a
//! live session, and [`Driver`](crate::Driver) for a replay.

mod abort;
mod batch;
mod carry;
mod compaction;
mod history;
mod intake;
mod pins;
mod revision;
mod rewind;
mod session;
mod sync;
mod todos;
mod undo;
mod view;

pub(crate) use self::{
    compaction::{Chosen, Committed},
    intake::{Arrival, SentRequest, Shown},
    pins::Pin,
    rewind::rewind,
    session::{Decided, Engine},
    sync::{Earlier, SyncPlan},
};
pub use self::{
    history::{History, Overlap},
    rewind::RewindTo,
    view::{SessionView, Snapshot},
};
