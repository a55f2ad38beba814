//! Keeps long AI-agent conversations inside the model's context window.
//!
//! ```
#![doc = include_str!("../examples/host.rs")]
//! ```
//!
//! Each [`Session`] is an append-only log of [`Event`]s. What the model is sent, the *surface*, is
//! derived from that log: old tool results are masked and old history is folded into a summary, and
//! the originals stay in the log. The host owns the agent loop and its own calls to the model.
//!
//! | To | See |
//! |---|---|
//! | start a runtime | [`Runtime::builder`], [`Settings`] |
//! | run a conversation | [`Session`], [`Turn`], [`Header`], [`Message`], [`Request`] |
//! | keep logs in SQLite or PostgreSQL | [`store`] |
//! | summarize with a model, and read its errors | [`provider`] |
//! | let the model compact and recall | [`ModelTool`], [`Turn::dispatch`] |
//! | have a say in compaction | [`Hooks`], [`Backend`], [`Session::pin_text`], [`Session::undo`] |
//! | edit, regenerate or stop | [`Session::rewind`], [`Turn::abort`] |
//! | serve a client that resends its history | [`Session::sync`], [`History`] |
//! | replay a recorded conversation | [`replay`] |
//! | price calls, and estimate a bill | [`cost`], [`Forecaster`] |
//! | watch | [`Session::subscribe`], [`Session::status`], [`SessionView`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `http` | A client and a summarizer for each wire form. |
//! | `postgres` | The PostgreSQL store. |
//! | `proxy` | The proxy, to mount in a server or to wrap round an HTTP client, and `http`. |
//! | `report` | A session's report, as text, as JSON and as a page. |
//! | `cli` (default) | The `foldlog` command, and all of the above. |
//! | `rig` | The proxy as an HTTP client for rig, in `proxy::adapters`, and `proxy`. |
//! | `async-openai` | The proxy as a tower service for async-openai, in `proxy::adapters`, and `proxy`. |

#[path = "../actors/mod.rs"]
mod actors;
pub mod cost;
mod engine;
pub mod limits;
mod lock;
mod log;
mod meter;
mod model;
#[cfg(any(feature = "http", feature = "postgres"))]
mod net;
mod policy;
pub mod provider;
#[cfg(feature = "proxy")]
pub mod proxy;
mod render;
pub mod replay;
#[cfg(feature = "report")]
pub mod report;
pub mod settings;
pub mod store;
mod summary;
mod tools;
#[cfg_attr(not(feature = "proxy"), allow(dead_code, reason = "a form also has its rules for HTTP and for serving"))]
mod wire;

pub use async_trait::async_trait;
pub use ractor;
pub use tokio_util::sync::CancellationToken;

pub use self::{
    actors::{
        Agent, Backend, Builder, Compactor, HookError, Hooks, Runtime, RuntimeMessage, Session, SessionRequest,
        StandardBackend, Stats, Tenant, Tool, Turn, Upcoming, Update, Verdict,
    },
    engine::{History, RewindTo, SessionView},
    log::{Compaction, Event, EventKind, Redaction},
    meter::{Status, TokenCounter},
    model::{
        Api, Error, MessageError, ProviderError, Purpose, Result, Role, Route, Seq, SessionId, Summary, SummaryError,
        ToolCall, Usage,
    },
    provider::summarizer::{Summarizer, SummaryCall},
    replay::{forecast::Forecaster, transcript::Transcript},
    settings::values::{Preset, Pruner, Settings},
    wire::{Header, Message, ModelTool, Request},
};

/// A turn that [`Session::run`] has started.
pub mod agent {
    pub use crate::actors::{Controls, Run, RunError};
}

/// What a session takes and gives when it is asked to compact.
pub mod compaction {
    pub use crate::{
        actors::{CommandReply, Need, Recovery},
        policy::span::Preview,
    };
}

/// The parts of an [`Error`].
pub mod error {
    pub use crate::model::{Cause, FailureCode, RangeError};
}

/// The parts of an [`Event`], and the subscription that delivers events.
pub mod event {
    pub use crate::{
        actors::Subscription,
        log::{Fork, Item, Node, Remedy, Rewound, Rewrite, Source, Summarized, Trigger, TurnOutcome},
        model::Todo,
    };
}

/// What a search or a read of the log gives.
pub mod recall {
    pub use crate::tools::recall::{Found, Hit, Page};
}

/// How [`Session::sync`] compares a client's history with a log.
pub mod sync {
    pub use crate::{actors::Synced, engine::Overlap, wire::Fingerprint};
}

/// Has the examples in the manual compiled and run.
#[cfg(all(doctest, feature = "http"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/providers.md")]
struct Manual;

/// Has the adapters' examples compiled.
#[cfg(all(doctest, feature = "_adapter-tests"))]
#[doc = include_str!("../docs/adapters.md")]
struct AdaptersManual;
