//! The Summarizer actors, and the queue in front of them.

mod actor;
mod breaker;
mod lane;
mod pool;
mod queue;
mod tally;

pub(super) use self::{
    actor::Summarize,
    breaker::Breaker,
    lane::Lane,
    pool::{Pool, PoolOptions},
    queue::Urgency,
    tally::UsageTally,
};
