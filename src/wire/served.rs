//! The side of a wire form that a server sees: how clients ask, and how they are answered.

use serde_json::Value;

use super::{Message, PassReason, Pieces, Splice};
use crate::model::{
    Route,
    json::{Object, Raw},
};

/// What a request with a conversation in it asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Asks {
    /// The model's next reply.
    Step,
    /// The conversation's size.
    Count,
    /// The provider's own compaction of it.
    Compaction,
}

/// Which tools a request lets the model call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ToolChoice {
    Any,
    /// It must call the one that is named.
    One,
    /// Only those that are listed, which may be none.
    Listed,
}

/// Tools that are offered from a point in the conversation on.
pub(crate) struct LateTools {
    /// What the request's list of tools needs for that.
    pub(crate) listed: Vec<Raw>,
    pub(crate) message: Message,
}

/// The part of [`Form`](super::Form) that a proxy needs.
pub(crate) trait Served: Sync {
    /// Where the vendor serves it.
    fn origin(&self) -> &'static str;

    /// `None` unless this is a path of this form that takes a conversation.
    fn asks(&self, path: &str) -> Option<Asks>;

    fn model(&self, _path: &str, fields: &Object) -> Option<String> {
        fields.string("model")
    }

    /// The field in which a count may wrap a whole request.
    fn wrapper(&self) -> Option<&'static str> {
        None
    }

    /// Why a request cannot be folded, if it leans on state that the provider keeps or asks for more than one reply.
    fn must_pass(&self, body: &Pieces) -> Option<PassReason>;

    /// Whether the client offers tools that it runs itself.
    fn has_functions(&self, body: &Pieces) -> bool;

    fn tool_choice(&self, fields: &Object) -> ToolChoice {
        let choice = fields.value("tool_choice");
        let kind = choice.get("type").unwrap_or(&choice);
        if ["/name", "/function/name", "/custom/name"].iter().any(|name| choice.pointer(name).is_some()) {
            ToolChoice::One
        } else if kind.is_null() || matches!(kind.as_str(), Some("auto" | "any" | "required")) {
            ToolChoice::Any
        } else {
            ToolChoice::Listed
        }
    }

    /// Whether the reply's text must have a format, such as JSON of some schema.
    fn has_output_format(&self, fields: &Object) -> bool;

    /// Whether a field or an entry asks the provider for a summary in place of a reply.
    fn asks_for_summary(&self, _body: &Pieces) -> bool {
        false
    }

    /// Adds to a route what these fields show of its model and its server.
    fn adapt(&self, _route: &mut Route, _fields: &Object) {}

    /// These fields with a lower cap on the reply, in the field that has it.
    fn with_cap<'a>(&self, fields: Object<'a>, cap: u64) -> Object<'a>;

    /// The cap's field, if some servers refuse every request that has it.
    fn refusable_cap(&self) -> Option<&'static str> {
        None
    }

    /// Whether the request shows that its provider takes tools among the messages. `betas` are the features that
    /// its headers ask for.
    fn takes_late_tools(&self, _body: &Pieces, _betas: &str) -> bool {
        false
    }

    fn late_tools(&self, _definitions: &[Raw]) -> Option<LateTools> {
        None
    }

    fn splice(&self) -> Box<dyn Splice>;

    /// Where a reply, or an event of its ending, has a count that includes the output.
    fn output_counts(&self) -> &'static [&'static str];

    /// The body of an error that is the proxy's own.
    fn error(&self, status: u16, message: &str) -> Value;
}

pub(super) fn is_server_error(status: u16) -> bool {
    (500..600).contains(&status)
}
