//! The Summarizer actors, and the queue in front of them.

mod actor;
mod breaker;
mod lane;
mod queue;

pub(super) use self::{actor::SummarizerActor, breaker::Breaker, lane::Lane, queue::Urgency};
