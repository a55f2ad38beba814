//! Carries out what the engine decides: rewrites through the pruner, and summaries through a lane.

mod backend;
mod background;
mod bracket;
mod coordinator;
mod hooks;
mod job;
mod moves;
mod writer;

pub(super) use self::coordinator::{Coordinator, Scope, Services};
pub use self::{
    backend::{Backend, Compactor, StandardBackend},
    hooks::{HookError, Hooks, Upcoming, Verdict},
};
