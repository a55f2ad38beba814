//! Plain values that every layer uses: ids, roles, routes, usage and errors.

mod api;
mod bill;
pub(crate) mod catalogue;
pub(crate) mod client_text;
mod error;
pub(crate) mod files;
pub(crate) mod hash;
mod id;
mod input_error;
pub(crate) mod job;
pub(crate) mod json;
pub(crate) mod known;
pub(crate) mod names;
pub(crate) mod notice;
mod objection;
mod provider_error;
mod route;
pub(crate) mod secrets;
mod store_error;
mod summary;
mod tariff;
pub(crate) mod text;
pub(crate) mod todo;
pub(crate) mod tuning;
mod units;
mod usage;

pub use self::{
    api::{Api, Role, ToolCall},
    bill::{Bill, Charge, Purpose},
    error::{Cause, Error, FailureCode, RangeError, Result},
    id::{Seq, SessionId},
    input_error::{MessageError, SettingsError},
    objection::{Measure, ThinkingRule},
    provider_error::ProviderError,
    route::{CapField, Route},
    store_error::StoreError,
    summary::{Summary, SummaryError},
    tariff::{LongPrompt, Tariff},
    todo::Todo,
    usage::Usage,
};
pub(crate) use self::{
    objection::Objection,
    units::{Estimate, Share, Tokens},
};
