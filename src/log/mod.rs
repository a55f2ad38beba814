//! A session's log: its events, their stored form, and the state that they fold into.

mod event;
mod record;
mod state;
mod surface;
mod view;

pub(crate) use self::{
    event::{Answered, HeaderSize, Rules},
    state::State,
    surface::{FileUse, ToolPart},
};
pub use self::{
    event::{Compaction, Event, EventKind, Remedy, Rewrite, Source, Summarized, Trigger, TurnOutcome},
    record::{RecordError, Snapshot},
    surface::{Item, Node},
    view::{SessionView, Status},
};
