//! Keeps long AI-agent conversations inside the model's context window.

#[path = "../actors/mod.rs"]
mod actors;
mod count;
mod error;
mod files;
mod header;
mod intake;
mod json;
pub mod limits;
mod log;
mod message;
mod meter;
mod pairing;
mod policy;
pub mod provider;
mod prune;
mod recall;
mod render;
mod request;
mod settings;
mod steering;
pub mod store;
mod summary;
mod text;
mod todo;
mod tools;
mod transcript;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use async_trait::async_trait;
pub use ractor;
pub use tokio_util::sync::CancellationToken;

pub use self::{
    actors::{
        Backend, Builder, CommandReply, Compactor, HookError, Hooks, Recovery, Runtime, RuntimeMessage, Session,
        SessionRequest, StandardBackend, Stats, Subscription, Turn, Upcoming, Verdict,
    },
    count::TokenCounter,
    error::{Error, FailureCode, RangeError},
    header::{CapField, Header, Route},
    log::{
        Compaction, Event, EventKind, Item, Node, Remedy, Rewrite, Seq, SessionView, Source, Status, Summarized,
        Trigger, TurnOutcome,
    },
    message::{Api, Message, MessageError, Role, ToolCall},
    policy::span::Preview,
    recall::{Found, Hit, Page},
    request::Request,
    settings::{ModelPolicy, Preset, Prices, Pruner, Settings, SettingsError},
    todo::Todo,
    tools::ModelTool,
    transcript::{Transcript, TranscriptEntry, TranscriptError},
};
#[doc(no_inline)]
pub use self::{
    provider::{ProviderError, Summarizer, Summary, SummaryCall, SummaryError, Usage},
    store::SessionId,
};

/// Locks a mutex whose holders leave it consistent at every step, so that poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
