//! Carries out what the engine decides: rewrites through the pruner, and summaries through a lane.

mod backend;
mod background;
mod backlog;
mod bracket;
mod coordinator;
mod follow_up;
mod hooks;
mod host_backend;
mod job;
mod moves;
mod outcome;
mod waiting;
mod writer;

pub use self::{
    backend::{Backend, Compactor, StandardBackend},
    hooks::{HookError, Hooks, Upcoming, Verdict},
};
pub(super) use self::{
    coordinator::{Coordinator, Scope, Services},
    host_backend::HostBackend,
};
