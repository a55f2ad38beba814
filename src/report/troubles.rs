//! What went wrong in a session: failed steps, failed compactions and rewinds.

use serde::Serialize;

use super::{
    history::{DiscardedRun, SessionHistory},
    text::{brief, counted},
};
use crate::model::Seq;

/// Code points of a cause, and of a discarded message.
const CAUSE: usize = 500;
const PREVIEW: usize = 80;

#[derive(Serialize)]
pub(super) struct Trouble {
    /// The step that was due, from 1.
    pub(super) step: usize,
    pub(super) what: &'static str,
    pub(super) detail: String,
    /// The seq of a compaction.
    pub(super) edit: Option<Seq>,
}

/// In the order of their steps.
pub(super) fn of(history: &SessionHistory) -> Vec<Trouble> {
    let trouble = |before: usize, what, detail: &str, edit| Trouble {
        step: before + 1,
        what,
        detail: brief(detail, CAUSE),
        edit,
    };
    let rewinds = history.rewinds.iter().map(|rewind| trouble(rewind.step, "rewind", &discarded(rewind), None));
    let compactions = history
        .edits
        .iter()
        .filter_map(|edit| Some(trouble(edit.step, "failed compaction", edit.error.as_ref()?, Some(edit.seq))));
    let steps = history.failures.iter().map(|failure| trouble(failure.step, "failed step", &failure.cause, None));
    let mut troubles: Vec<_> = rewinds.chain(compactions).chain(steps).collect();
    troubles.sort_by_key(|trouble| trouble.step);
    troubles
}

fn discarded(rewind: &DiscardedRun) -> String {
    let Some(first) = &rewind.first else { return "no message stays discarded".into() };
    let first = brief(&first.message.to_plain_text(), PREVIEW);
    format!("it discarded {}, from “{first}” on", counted(rewind.messages, "message"))
}
