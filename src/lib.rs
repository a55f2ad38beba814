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
mod settings;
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
        Agent, Backend, Builder, CommandReply, Compactor, Controls, HookError, Hooks, Recovery, Run, RunError, Runtime,
        RuntimeMessage, Session, SessionRequest, StandardBackend, Stats, Subscription, Synced, Tenant, Tool, Turn,
        Upcoming, Update, Verdict,
    },
    engine::{History, Overlap, RewindTo, SessionView},
    log::{
        Compaction, Event, EventKind, Fork, Item, Node, Redaction, Remedy, Rewound, Rewrite, Source, Summarized,
        Trigger, TurnOutcome,
    },
    meter::{Status, TokenCounter},
    model::{
        Api, Bill, CapField, Cause, Charge, Error, FailureCode, MessageError, Purpose, RangeError, Result, Role, Route,
        Seq, SettingsError, Todo, ToolCall,
    },
    model::{LongPrompt, Measure, Tariff, ThinkingRule},
    policy::span::Preview,
    replay::{Forecaster, Transcript},
    settings::{ModelFacts, ModelPolicy, Preset, Prices, Pruner, Settings},
    tools::recall::{Found, Hit, Page},
    wire::{Fingerprint, Header, Message, ModelTool, Request},
};
#[doc(no_inline)]
pub use self::{
    provider::{ProviderError, Summarizer, Summary, SummaryCall, SummaryError, Usage},
    store::SessionId,
};

/// Has the examples in the manual compiled and run.
#[cfg(all(doctest, feature = "http"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/forms.md")]
#[doc = include_str!("../docs/model-tools.md")]
#[doc = include_str!("../docs/tenants.md")]
struct Manual;

/// Has the adapters' examples compiled.
#[cfg(all(doctest, feature = "_adapter-tests"))]
#[doc = include_str!("../docs/adapters.md")]
struct AdaptersManual;
