//! Which version of the format an event needs. Each record carries the lowest that can hold it, and
//! a store is raised only when it first writes a higher one.
//!
//! Every variant is listed, so that a new one cannot be added without deciding. What an older release
//! passes over, such as a new optional field, needs no higher version.

use super::{EventKind, Remedy, Trigger, TurnOutcome};

/// The version of a store that has just been created.
pub(crate) const FIRST_VERSION: u8 = 1;
/// The newest version that this release reads and writes.
pub(crate) const NEWEST_VERSION: u8 = 2;

impl EventKind {
    /// The lowest version of the format that can hold it.
    pub(crate) fn version(&self) -> u8 {
        if self.needs_version_2() { 2 } else { FIRST_VERSION }
    }

    /// Whether a release that knows only version 1 would refuse or misread it.
    fn needs_version_2(&self) -> bool {
        match self {
            Self::Note { .. } | Self::Rewind(_) | Self::Revision { .. } | Self::Shown { .. } => true,
            Self::Spend(_) | Self::Redaction(_) => true,
            // A release that passed over the tenant would send its text to any summarizer.
            Self::Tenant { .. } => true,
            Self::TurnEnd { outcome } => outcome.needs_version_2(),
            Self::CompactionStart { trigger, .. } => trigger.needs_version_2(),
            Self::Remedy(remedy) => remedy.needs_version_2(),
            Self::Header { header, .. } => header.needs_version_2(),
            Self::Message { item, .. }
            | Self::Replacement { item, .. }
            | Self::Checkpoint { item, .. }
            | Self::Pin { item, .. } => item.message.needs_version_2(),
            Self::Undo { nodes, .. } => nodes.iter().any(|node| node.message().needs_version_2()),
            Self::Boundary
            | Self::TurnStart { .. }
            | Self::Prune { .. }
            | Self::CompactionSummary(_)
            | Self::CompactionEnd { .. }
            | Self::CommandRun { .. }
            | Self::CommandDone { .. }
            | Self::Notice { .. }
            | Self::Todos { .. }
            | Self::SafePoint
            | Self::Unpin { .. } => false,
        }
    }
}

impl TurnOutcome {
    fn needs_version_2(self) -> bool {
        match self {
            Self::Aborted | Self::Unknown => true,
            Self::Ended | Self::Interrupted => false,
        }
    }
}

impl Trigger {
    fn needs_version_2(self) -> bool {
        match self {
            Self::Unknown => true,
            Self::Pressure
            | Self::Overflow
            | Self::SafePoint
            | Self::Cost
            | Self::Manual
            | Self::Model
            | Self::Region => false,
        }
    }
}

impl Remedy {
    fn needs_version_2(&self) -> bool {
        match self {
            Self::Unknown(_)
            | Self::LimitLearnt { .. }
            | Self::MediaRefused { .. }
            | Self::ThinkingLearnt { .. }
            | Self::CallsRefused => true,
            Self::Rewrote { .. }
            | Self::Waited
            | Self::Pieces { .. }
            | Self::AskedShorter
            | Self::BackedOff { .. }
            | Self::Digest
            | Self::FoldedAll
            | Self::CannotHelp { .. }
            | Self::WindowLearnt { .. }
            | Self::Recounted { .. }
            | Self::Retry
            | Self::ServerTruncates { .. }
            | Self::Vetoed { .. }
            | Self::HookFailed { .. }
            | Self::TodosUnreadable => false,
        }
    }
}
