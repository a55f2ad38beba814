//! A session's log: its events, their stored form, and the state that they fold into.

mod branch;
mod cache_use;
mod carried;
mod client_copy;
mod compression;
mod event;
mod item;
mod note;
pub(crate) mod record;
mod redact;
mod remedy;
mod state;
mod surface;

pub use self::{
    branch::Rewound,
    event::{Compaction, Event, EventKind, Fork, Rewrite, Source, Summarized, Trigger, TurnOutcome},
    item::Item,
    note::SessionOrigin,
    record::RecordError,
    redact::Redaction,
    remedy::Remedy,
    surface::Node,
};
pub(crate) use self::{
    carried::{About, Caveat, Guidance, Quote, Quotes, Speaker},
    client_copy::ClientCopy,
    event::{Answered, HeaderSize},
    item::{Run, ToolPart},
    note::{FailedStep, Lacks, Note, Replayed},
    redact::{Pass, Redactor, Salt, Scrubber, TextHash},
    state::{Inconsistency, State},
    surface::Surface,
};
