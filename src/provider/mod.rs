//! What model providers say, and the summarizers that call them.

mod error;
mod summarizer;
mod usage;

pub use self::{
    error::ProviderError,
    summarizer::{Profile, Summarizer, Summary, SummaryCall, SummaryError},
    usage::Usage,
};
