//! The Summarizer actors, and the queue in front of them.

mod actor;
mod breaker;
mod lane;
mod queue;
mod tally;

pub(super) use self::{actor::SummarizerActor, breaker::Breaker, lane::Lane, queue::Urgency, tally::Tally};
