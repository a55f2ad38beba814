//! What a log holds. Serialized names are the stored format: fields and variants may be added,
//! never renamed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Item, Node, Redaction, Remedy, Rewound};
use crate::{
    model::{Charge, Estimate, FailureCode, Purpose, Route, Seq, SessionId, Todo, Usage},
    settings::Rules,
    wire::{Fingerprint, Header, Message},
};

/// One entry of a log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Its place in the log.
    pub seq: Seq,
    /// When it was logged, in milliseconds since the Unix epoch.
    pub time_ms: u64,
    /// What happened.
    pub kind: EventKind,
    /// Set on the last of the events that a fork began with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Box<Fork>>,
}

/// Where a session came from. The calls up to here are on its parent's bill.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fork {
    /// The session that it was forked from.
    pub parent: SessionId,
    /// When, in milliseconds since the Unix epoch.
    pub time_ms: u64,
}

impl Event {
    pub(crate) fn new(seq: Seq, time_ms: u64, kind: EventKind) -> Self {
        Self { seq, time_ms, kind, fork: None }
    }

    /// The message that it first brought into the conversation, and whose that is. Rewritten copies
    /// and pins only repeat another event's.
    pub fn message(&self) -> Option<(Source, &Message)> {
        match self.kind {
            EventKind::Message { source, ref item, .. } => Some((source, &item.message)),
            EventKind::Checkpoint { compaction, command, ref item } => {
                Some((Source::Checkpoint { compaction, command }, &item.message))
            }
            EventKind::Revision { revised: Some((source, ref item)), .. } => Some((source, &item.message)),
            _ => None,
        }
    }
}

/// What can happen to a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum EventKind {
    /// A stored session was opened. A compaction begun before this boundary holds no lock.
    #[serde(rename = "session/boundary")]
    Boundary,
    /// The session was given to a tenant, for good.
    #[serde(rename = "session/tenant")]
    #[non_exhaustive]
    Tenant {
        /// The tenant's name.
        name: Arc<str>,
    },
    /// The header changed.
    #[serde(rename = "request/header")]
    #[non_exhaustive]
    Header {
        /// The new header.
        header: Arc<Header>,
        /// Its size and the rules in force.
        lead: HeaderSize,
    },
    /// A turn began.
    #[serde(rename = "turn/start")]
    #[non_exhaustive]
    TurnStart {
        /// Whether it goes on with the request of the turn before.
        resumed: bool,
    },
    /// The open turn ended.
    #[serde(rename = "turn/end")]
    #[non_exhaustive]
    TurnEnd {
        /// How it ended.
        outcome: TurnOutcome,
    },
    /// A message joined the surface.
    #[serde(rename = "message")]
    #[non_exhaustive]
    Message {
        /// Whose it is.
        source: Source,
        /// The message and its size.
        item: Item,
        /// For a reply, what the provider reported.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        usage: Option<Box<Usage>>,
        /// For a reply, the request that it answered.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        answered: Option<Answered>,
    },
    /// The pruner chose a result. Its replacement is the next event.
    #[serde(rename = "compaction/prune")]
    #[non_exhaustive]
    Prune {
        /// The message.
        original: Seq,
        /// Its size before.
        tokens: u64,
    },
    /// A smaller copy took a message's place on the surface.
    #[serde(rename = "replacement")]
    #[non_exhaustive]
    Replacement {
        /// The event that has the whole message.
        original: Seq,
        /// Its position on the surface.
        position: usize,
        /// How it was made smaller.
        rewrite: Rewrite,
        /// The copy.
        item: Item,
    },
    /// A compaction took the lock. This event's seq is its id.
    #[serde(rename = "compaction/start")]
    #[non_exhaustive]
    CompactionStart {
        /// Why it runs.
        trigger: Trigger,
        /// The command that asked for it.
        command: Option<Seq>,
    },
    /// A summary was made.
    #[serde(rename = "compaction/summary")]
    CompactionSummary(Arc<Summarized>),
    /// A checkpoint took the place of the nodes that the summary before it shadows.
    #[serde(rename = "checkpoint")]
    #[non_exhaustive]
    Checkpoint {
        /// The compaction's id.
        compaction: Seq,
        /// The command that asked for it.
        command: Option<Seq>,
        /// The checkpoint.
        item: Item,
    },
    /// A compaction released the lock.
    #[serde(rename = "compaction/end")]
    #[non_exhaustive]
    CompactionEnd {
        /// The compaction's id.
        compaction: Seq,
        /// Why it failed, if it did.
        error: Option<String>,
        /// What its calls used, if it failed. Otherwise its summary says so.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        charge: Option<Box<Charge>>,
    },
    /// A compaction was undone.
    #[serde(rename = "compaction/undo")]
    #[non_exhaustive]
    Undo {
        /// The compaction's id.
        compaction: Seq,
        /// The nodes that take the place of its checkpoint.
        nodes: Vec<Node>,
    },
    /// The conversation went back to an earlier point.
    #[serde(rename = "rewind")]
    Rewind(Arc<Rewound>),
    /// A client changed a message, or left it out, and kept what followed.
    #[serde(rename = "message/revision")]
    #[non_exhaustive]
    Revision {
        /// The event that first had the message.
        original: Seq,
        /// What it is now and whose, unless it was left out.
        revised: Option<(Source, Item)>,
        /// Whether the sync made sure that nothing made from the old text is harmed by the change. Format
        /// version 2 has revisions of any kind, so no history is taken to match one of those.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        checked: bool,
    },
    /// A client was shown something other than the message that was logged.
    #[serde(rename = "message/shown")]
    #[non_exhaustive]
    Shown {
        /// That message.
        message: Seq,
        /// What the client has in its place. See [`EventKind::hidden_message`] for one that it never had.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        shown: Option<Fingerprint>,
        /// The same in format version 2, whose hash is too loose to match a history by.
        #[serde(rename = "fingerprint")]
        loosely_shown: Option<u64>,
    },
    /// `/compact` was invoked. This event's seq is the command's id.
    #[serde(rename = "command/run")]
    #[non_exhaustive]
    CommandRun {
        /// What followed the command's name.
        arguments: String,
    },
    /// `/compact` answered.
    #[serde(rename = "command/done")]
    #[non_exhaustive]
    CommandDone {
        /// The command's id.
        command: Seq,
        /// The seq of the summary event, on success.
        summary: Option<Seq>,
        /// The code of a failure.
        failure: Option<FailureCode>,
    },
    /// The system's aside to whoever watches the chat. It is nobody's words, and no model is sent it.
    #[serde(rename = "notice")]
    #[non_exhaustive]
    Notice {
        /// One line.
        text: String,
    },
    /// The model wrote its todo list, in the message before this event.
    #[serde(rename = "todos")]
    #[non_exhaustive]
    Todos {
        /// That message.
        message: Seq,
        /// The whole list.
        items: Vec<Todo>,
    },
    /// The next step is a good moment to compact.
    #[serde(rename = "safe-point")]
    SafePoint,
    /// Something was pinned. This event's seq is the pin's id.
    #[serde(rename = "pin")]
    #[non_exhaustive]
    Pin {
        /// The pinned message, unless it is a text.
        message: Option<Seq>,
        /// What is sent whenever that message is not whole on the surface.
        item: Item,
    },
    /// A pin was removed.
    #[serde(rename = "unpin")]
    #[non_exhaustive]
    Unpin {
        /// The pin's id.
        pin: Seq,
    },
    /// The runtime used a remedy, or noticed something that the host should know.
    #[serde(rename = "remedy")]
    Remedy(Remedy),
    /// A call was paid for that no other event accounts for.
    #[serde(rename = "spend")]
    Spend(Box<Charge>),
    /// A text was removed from earlier events.
    #[serde(rename = "redaction")]
    Redaction(Redaction),
    /// A record that changes no request, so that a reader that does not know its name may pass over it.
    /// A later release can add one without raising the format's version.
    #[serde(rename = "note")]
    #[non_exhaustive]
    Note {
        /// What it is about.
        name: String,
        /// What it says.
        data: serde_json::Value,
    },
}

impl EventKind {
    /// The name under which it is serialized, such as `compaction/start`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Boundary => "session/boundary",
            Self::Tenant { .. } => "session/tenant",
            Self::Header { .. } => "request/header",
            Self::TurnStart { .. } => "turn/start",
            Self::TurnEnd { .. } => "turn/end",
            Self::Message { .. } => "message",
            Self::Prune { .. } => "compaction/prune",
            Self::Replacement { .. } => "replacement",
            Self::CompactionStart { .. } => "compaction/start",
            Self::CompactionSummary(_) => "compaction/summary",
            Self::Checkpoint { .. } => "checkpoint",
            Self::CompactionEnd { .. } => "compaction/end",
            Self::Undo { .. } => "compaction/undo",
            Self::Rewind(_) => "rewind",
            Self::Revision { .. } => "message/revision",
            Self::Shown { .. } => "message/shown",
            Self::CommandRun { .. } => "command/run",
            Self::CommandDone { .. } => "command/done",
            Self::Notice { .. } => "notice",
            Self::Todos { .. } => "todos",
            Self::SafePoint => "safe-point",
            Self::Pin { .. } => "pin",
            Self::Unpin { .. } => "unpin",
            Self::Remedy(_) => "remedy",
            Self::Spend(_) => "spend",
            Self::Redaction(_) => "redaction",
            Self::Note { .. } => "note",
        }
    }

    /// The seq of the message that this event says the client never had.
    pub fn hidden_message(&self) -> Option<Seq> {
        match self {
            Self::Shown { message, shown: None, loosely_shown: None } => Some(*message),
            _ => None,
        }
    }

    /// What it adds to the bill of a session on this route.
    pub(crate) fn charge(&self, route: Option<&Route>) -> Option<Charge> {
        match self {
            Self::Message { usage: Some(usage), .. } => Some(Charge::new(Purpose::Step, route, **usage)),
            Self::CompactionSummary(summary) => summary.usage.map(|usage| Charge {
                purpose: Purpose::Compaction,
                provider: summary.provider.clone(),
                model: summary.model.clone(),
                usage,
            }),
            Self::CompactionEnd { charge: Some(charge), .. } | Self::Spend(charge) => Some(Charge::clone(charge)),
            _ => None,
        }
    }

    /// Whether it changes messages that are already on the surface. Every kind is listed, so that a new
    /// one cannot be stored without having been tried first.
    pub(crate) fn edits(&self) -> bool {
        match self {
            Self::Replacement { .. }
            | Self::Checkpoint { .. }
            | Self::Undo { .. }
            | Self::Rewind(_)
            | Self::Revision { .. } => true,
            Self::Boundary
            | Self::Tenant { .. }
            | Self::Shown { .. }
            | Self::Header { .. }
            | Self::TurnStart { .. }
            | Self::TurnEnd { .. }
            | Self::Message { .. }
            | Self::Prune { .. }
            | Self::CompactionStart { .. }
            | Self::CompactionSummary(_)
            | Self::CompactionEnd { .. }
            | Self::CommandRun { .. }
            | Self::CommandDone { .. }
            | Self::Notice { .. }
            | Self::Todos { .. }
            | Self::SafePoint
            | Self::Pin { .. }
            | Self::Unpin { .. }
            | Self::Spend(_)
            | Self::Redaction(_)
            | Self::Note { .. }
            | Self::Remedy(_) => false,
        }
    }
}

/// The size of a header, and the settings that a reader of the log needs to measure and render it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeaderSize {
    #[serde(rename = "tokens")]
    pub(crate) size: Estimate,
    pub(crate) rules: Rules,
}

/// What was sent for a reply, which the surface may have moved on from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answered {
    /// The request's size before calibration.
    pub(crate) estimate: Estimate,
    /// Whether what goes before the reply is no longer what the request had.
    pub(crate) stale: bool,
    /// How many messages came in while the model was answering. The reply goes before them.
    pub(crate) overtaken: usize,
}

/// Whose a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    /// The user's own words.
    User,
    /// The model's reply.
    Model,
    /// A tool's result.
    Tool,
    /// Context that the host added.
    Injected,
    /// A summary of earlier history.
    #[non_exhaustive]
    Checkpoint {
        /// The id of the compaction that made it.
        compaction: Seq,
        /// The command that asked for it.
        command: Option<Seq>,
    },
}

impl Source {
    /// One word for it, such as `user` or `checkpoint`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TurnOutcome {
    /// The host ended or dropped it.
    Ended,
    /// It was found open with nobody running it, as after a crash.
    Interrupted,
    /// The user stopped it, so their request is no longer the current one.
    Aborted,
    /// An outcome that a later release logged.
    #[serde(other)]
    Unknown,
}

/// How a message was made smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rewrite {
    /// The pruner removed the middle of a long result.
    Pruned,
    /// Results or long arguments that the model is done with gave way to placeholders.
    Masked,
    /// It was cut because the request would not fit otherwise.
    Shortened,
}

/// Why a compaction runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trigger {
    /// The request reached the threshold.
    Pressure,
    /// The provider refused a request as too long.
    Overflow,
    /// A todo was completed, or the host marked a safe point.
    SafePoint,
    /// Sending what is left of old tool use has cost more than a summary of it will.
    Cost,
    /// The host or the user asked.
    Manual,
    /// The model called `compact_now`.
    Model,
    /// The host named a range.
    Region,
    /// The conversation went back, and an earlier summary still holds. No model was called.
    Carried,
    /// A reason that a later release logged.
    #[serde(other)]
    Unknown,
}

impl Trigger {
    /// The name under which it is serialized, such as `safe_point`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(crate) fn is_automatic(self) -> bool {
        matches!(self, Self::Pressure | Self::Overflow | Self::SafePoint | Self::Cost)
    }
}

/// A summary and what it stands for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summarized {
    /// The compaction's id.
    pub compaction: Seq,
    /// The summary, as it was written.
    pub text: String,
    /// The seqs of the first and last node of the range, by position: the first may be the higher.
    pub range: (Seq, Seq),
    /// The nodes that left the surface, in its order. Those of the range that are not listed stayed.
    pub shadowed: Vec<Seq>,
    /// Their size.
    pub shadowed_tokens: u64,
    /// The provider that was called, or `foldlog` for a digest and `host` for a supplied summary.
    pub provider: String,
    /// The model that was called.
    pub model: String,
    /// Whether it is a digest built by code.
    pub digest: bool,
    /// What the summary calls used together, if they said.
    pub usage: Option<Usage>,
    /// The latest message that it or its checkpoint was made from. Format version 2 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reach: Option<Seq>,
}

impl Summarized {
    /// The provider that is named for a summary which the host has written.
    pub(crate) const HOST: &str = "host";

    pub(crate) fn is_supplied(&self) -> bool {
        self.provider == Self::HOST
    }
}

impl std::fmt::Debug for Summarized {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { compaction, range, shadowed_tokens, model, .. } = self;
        write!(f, "Summarized(#{compaction}, {range:?}, {shadowed_tokens} tokens, by {model})")
    }
}

/// The result of a successful compaction.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Compaction {
    /// Its id, which is the seq of its start event.
    pub id: Seq,
    /// The command that asked for it.
    pub command: Option<Seq>,
    /// Why it ran.
    pub trigger: Trigger,
    /// The seq of its summary event. The checkpoint is the next.
    pub summary_seq: Seq,
    /// The seq of its end event.
    pub end_seq: Seq,
    /// The summary, the range and what was shadowed.
    pub summary: Arc<Summarized>,
}

impl Compaction {
    pub(crate) fn checkpoint_seq(&self) -> Seq {
        self.summary_seq + 1
    }
}
