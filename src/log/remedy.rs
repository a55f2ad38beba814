//! What the runtime did about a request that was too large, and what it found out.

use serde::{Deserialize, Serialize};

use super::Rewrite;
use crate::model::{Measure, Seq, ThinkingRule};

/// A remedy that was used, or a finding about the provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Remedy {
    /// The replacements that follow were made in one batch.
    #[non_exhaustive]
    Rewrote {
        /// How.
        rewrite: Rewrite,
        /// How many messages.
        messages: usize,
        /// The tokens that it freed.
        freed: u64,
    },
    /// A step waits for a summary, because its request does not fit.
    Waited,
    /// A span was too long for the summarizer, and was summarized a piece at a time.
    #[non_exhaustive]
    Pieces {
        /// How many.
        count: usize,
    },
    /// A summary was cut off by the cap, and a shorter one was asked for.
    AskedShorter,
    /// The summarizer failed, and automatic compactions leave it alone for a while.
    #[non_exhaustive]
    BackedOff {
        /// For how long.
        millis: u64,
    },
    /// A digest stands in for the model's summary.
    Digest,
    /// The newest messages did not fit even when shortened, and were summarized too.
    FoldedAll,
    /// No compaction can get under the threshold. This is said once, until one has helped.
    #[non_exhaustive]
    CannotHelp {
        /// The request's size.
        tokens: u64,
        /// The threshold.
        threshold: u64,
    },
    /// An overflow error showed the window to be smaller than the route says.
    #[non_exhaustive]
    WindowLearnt {
        /// The window now in use.
        window: u64,
        /// Whether the error stated it. A guess expires after some replies, and is then tested again.
        stated: bool,
    },
    /// An overflow error showed that the provider counts more tokens than the meter did.
    #[non_exhaustive]
    Recounted {
        /// The meter's own count.
        estimate: u64,
        /// The provider's.
        reported: u64,
    },
    /// A refusal showed a limit on something other than tokens.
    #[non_exhaustive]
    LimitLearnt {
        /// On what.
        measure: Measure,
        /// The limit now in use.
        limit: u64,
        /// Whether the error stated it. A guess expires after some replies, and is then tested again.
        stated: bool,
    },
    /// An image or a file was refused, and no limit tells which. The latest ones are left out.
    #[non_exhaustive]
    MediaRefused {
        /// The first message that loses them.
        from: Seq,
    },
    /// A refusal showed the provider's rule for thinking. If that is [`ThinkingRule::Bound`], all
    /// thinking so far is left out, and otherwise all is sent.
    #[non_exhaustive]
    ThinkingLearnt {
        /// The rule now in use.
        rule: ThinkingRule,
    },
    /// The calls so far were refused with their thinking and without it, and are to be summarized.
    CallsRefused,
    /// A request that was refused is to be sent again.
    Retry,
    /// Usage says that the server read far less than was sent: it is probably dropping history.
    #[non_exhaustive]
    ServerTruncates {
        /// The meter's count.
        sent: u64,
        /// The server's.
        reported: u64,
    },
    /// A hook vetoed a compaction.
    #[non_exhaustive]
    Vetoed {
        /// Whether it ran all the same, because the request did not fit.
        overruled: bool,
    },
    /// A hook failed, panicked or hung, and was passed over.
    #[non_exhaustive]
    HookFailed {
        /// What happened.
        reason: String,
    },
    /// A call of a todo tool held no list that could be read. The list is as it was.
    TodosUnreadable,
    /// A remedy that a later release logged, as it was written.
    #[serde(untagged)]
    Unknown(serde_json::Value),
}
