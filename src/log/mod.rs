//! A session's log: its events, their stored form, and the state that they fold into.

mod event;
mod item;
pub(crate) mod record;
mod remedy;
mod state;
mod surface;
pub(crate) mod version;

pub(crate) use self::{
    event::{Answered, HeaderSize},
    item::ToolPart,
    state::{Inconsistency, State},
};
pub use self::{
    event::{Compaction, Event, EventKind, Rewrite, Source, Summarized, Trigger, TurnOutcome},
    item::Item,
    record::RecordError,
    remedy::Remedy,
    surface::Node,
};
