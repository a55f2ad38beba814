//! The providers' wire forms: messages, headers, requests and replies in their own JSON.
//!
//! Each form has a folder and implements [`Form`]. Nothing outside this module asks which form it is in.

mod anthropic;
mod blocks;
mod body;
mod cache;
mod chat;
mod dry_run;
mod edit;
mod fields;
mod fingerprint;
mod foreign;
mod form;
mod gemini;
mod header;
mod load;
mod media;
mod mend;
mod message;
mod model_tool;
mod opening;
mod part;
mod pass_reason;
mod relay;
mod reply;
mod request;
mod responses;
mod route;
mod schemas;
mod served;
mod splice;
mod stream;
mod tool;
mod translate;

pub(crate) use self::body::{BodyError, Pieces, hinted_api, join_replies, read_body};
pub(crate) use self::{
    blocks::text_block,
    cache::{Caching, Prefixes, has_mark},
    dry_run::DryRun,
    edit::{Change, Piece},
    form::{Answer, Endpoint, Form, FormRules, Neighbours, form, is_portable_id},
    load::Load,
    part::{Block, Part},
    relay::Relay,
    reply::{Ending, is_error},
    schemas::Schemas,
    served::{Asks, ToolChoice},
    splice::Splice,
    stream::{StreamFault, StreamReader},
    tool::function_definition,
};
#[cfg(feature = "proxy")]
pub(crate) use self::{
    body::{Joining, runs},
    cache::{ClientMarks, names_mark, without_marks},
    fingerprint::is_random,
    form::{all as forms, guess_form},
    splice::{Edit, Hidden, Stage},
    stream::{RawEvent, Splitter},
};
#[cfg(feature = "http")]
pub(crate) use self::{cache::mark_repeated_prefix, fields::is_credential};
pub use self::{
    fingerprint::Fingerprint, header::Header, message::Message, model_tool::ModelTool, pass_reason::PassReason,
    reply::Reply, request::Request, stream::Delta,
};
