//! What happened to a session's surface, found by stepping a view through its log.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
};

use futures_util::TryStreamExt;

use super::{
    overview::{Overview, OverviewReader},
    steps::{StepMeter, StepSize},
    timeline::{Fate, Timeline},
};
use crate::{
    engine::SessionView,
    log::{Event, EventKind, FailedStep, Item, Node, Note, Remedy, Rewrite, Summarized, Trigger},
    model::{Seq, SessionId, StoreError},
    store::{self, Store},
};

#[derive(Default)]
pub(super) struct SessionHistory {
    reader: OverviewReader,
    /// How many messages came in.
    pub(super) messages: u64,
    pub(super) steps: Vec<StepSize>,
    pub(super) edits: Vec<SurfaceEdit>,
    /// Remedies that are not edits, each with the number of steps before it.
    pub(super) remedies: Vec<(usize, Remedy)>,
    pub(super) failures: Vec<StepFailure>,
    pub(super) rewinds: Vec<DiscardedRun>,
    pub(super) timeline: Timeline,
    /// The messages that have been passed over since the last rewind.
    discarded: DiscardedRun,
    meter: StepMeter,
    /// The edit that further replacements would join.
    batch: Option<usize>,
    /// The edit of the compaction that is running, and when it began.
    running: Option<(usize, u64)>,
}

/// A request that could not be made, or got no reply.
pub(super) struct StepFailure {
    /// How many steps came before it.
    pub(super) step: usize,
    pub(super) cause: String,
}

/// A rewind, and the messages that it took out of the conversation for good.
#[derive(Default)]
pub(super) struct DiscardedRun {
    /// How many steps of the conversation came before it.
    pub(super) step: usize,
    pub(super) messages: u64,
    pub(super) first: Option<Item>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Rewrite(Rewrite),
    Compaction(Trigger),
    Undo(Seq),
}

/// One change of the surface, or a compaction that failed to make one.
pub(super) struct SurfaceEdit {
    /// The seq of its first event.
    pub(super) seq: Seq,
    pub(super) action: Action,
    /// How many steps came before it.
    pub(super) step: usize,
    /// The request's size and the threshold when it began. A summary may land some steps later.
    pub(super) began: (u64, Option<u64>),
    pub(super) before: u64,
    pub(super) after: u64,
    /// The tokens from the first changed message on, which a provider's cache no longer holds.
    pub(super) uncached: u64,
    /// How many messages left the surface, or gave way to smaller copies.
    pub(super) messages: u64,
    pub(super) summary: Option<Arc<Summarized>>,
    /// Why a compaction has no checkpoint.
    pub(super) error: Option<String>,
    /// How long a compaction took.
    pub(super) millis: Option<u64>,
    /// The position of the first changed message.
    position: usize,
}

impl SurfaceEdit {
    /// Whether it is a compaction that has not ended.
    pub(super) fn is_under_way(&self) -> bool {
        self.action.trigger().is_some() && self.summary.is_none() && self.error.is_none()
    }
}

impl Action {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Rewrite(Rewrite::Masked) => "masking",
            Self::Rewrite(Rewrite::Pruned) => "pruning",
            Self::Rewrite(_) => "shortening",
            Self::Compaction(_) => "compaction",
            Self::Undo(_) => "undo",
        }
    }

    pub(super) fn trigger(self) -> Option<Trigger> {
        match self {
            Self::Compaction(trigger) => Some(trigger),
            _ => None,
        }
    }
}

impl SessionHistory {
    pub(super) async fn read(store: &dyn Store, id: &SessionId) -> Result<Self, StoreError> {
        let mut history = Self::default();
        let end = store::load(store, id).await?;
        let mut events = pin!(store::events(store, id, 0));
        while let Some(event) = events.try_next().await? {
            if end.is_discarded(event.seq) {
                history.pass_over(&event)?;
            } else {
                history.apply(&event)?;
            }
        }
        history.close_batch();
        let calls = history.reader.costs.calls_with_inherited();
        let priced: HashMap<_, _> = calls.map(|call| (call.seq, call.costs.sent)).collect();
        history.steps.iter_mut().for_each(|step| step.set_priced(priced.get(&step.seq).copied()));
        Ok(history)
    }

    /// The session after its last event.
    pub(super) fn view(&self) -> &SessionView {
        self.reader.costs.view()
    }

    pub(super) fn overview(&self) -> Overview {
        self.reader.overview()
    }

    pub(super) fn largest_prompt(&self) -> u64 {
        self.steps.iter().map(|step| step.tokens).max().unwrap_or(0)
    }

    /// Steps through an event of a discarded branch, and notes only the rewind that ends the branch.
    fn pass_over(&mut self, event: &Event) -> Result<(), StoreError> {
        self.close_batch();
        self.end_unfinished("a rewind went back to before its end");
        self.meter.forget_sizes();
        match &event.kind {
            EventKind::Message { item, .. } => {
                self.discarded.messages += 1;
                self.discarded.first.get_or_insert_with(|| item.clone());
            }
            EventKind::Rewind(_) => {
                self.rewinds.push(DiscardedRun { step: self.steps.len(), ..std::mem::take(&mut self.discarded) });
            }
            _ => {}
        }
        self.reader.apply(event)?;
        self.timeline.follow_preface(event, self.reader.costs.view(), self.steps.len())
    }

    fn apply(&mut self, event: &Event) -> Result<(), StoreError> {
        if !matches!(event.kind, EventKind::Prune { .. } | EventKind::Replacement { .. }) {
            self.close_batch();
        }
        match &event.kind {
            EventKind::Message { source, item, .. } => {
                let has_failed = self.failures.last().is_some_and(|failure| failure.step == self.steps.len());
                self.steps.extend(self.meter.measure(self.reader.costs.view(), event, has_failed));
                self.meter.add(self.reader.costs.view(), *source, item);
                self.messages += 1;
            }
            EventKind::Replacement { position, rewrite, item, .. } => {
                self.note_copy(event.seq, *position, *rewrite, item);
            }
            EventKind::CompactionStart { trigger, .. } => {
                let edit = self.begin(event.seq, Action::Compaction(*trigger));
                self.running = Some((edit, event.time_ms));
            }
            EventKind::CompactionSummary(summary) => self.note_summary(summary),
            EventKind::Checkpoint { .. } => self.batch = self.running.map(|(edit, _)| edit),
            EventKind::Boundary => self.end_unfinished("the process stopped before its end"),
            note @ EventKind::Note { .. } => {
                let step = self.steps.len();
                self.failures.extend(FailedStep::read(note).map(|FailedStep { cause }| StepFailure { step, cause }));
            }
            EventKind::CompactionEnd { error, .. } => {
                if let Some((edit, began)) = self.running.take() {
                    self.edits[edit].error.clone_from(error);
                    self.edits[edit].millis = Some(event.time_ms.saturating_sub(began));
                }
            }
            EventKind::Undo { compaction, .. } => self.note_undo(event.seq, *compaction),
            EventKind::Revision { .. } => self.meter.forget_sizes(),
            EventKind::Remedy(Remedy::Rewrote { .. }) => {}
            EventKind::Remedy(remedy) => self.remedies.push((self.steps.len(), remedy.clone())),
            _ => {}
        }
        self.reader.apply(event)?;
        let (surface, step) = (self.reader.costs.view().surface(), self.steps.len());
        match event.kind {
            EventKind::Message { .. } => self.timeline.add(surface, event.seq, step),
            EventKind::Revision { .. } => self.timeline.follow(surface, step, None, Fate::Dropped),
            _ => self.timeline.follow_preface(event, self.reader.costs.view(), step)?,
        }
        Ok(())
    }

    fn note_copy(&mut self, seq: Seq, position: usize, rewrite: Rewrite, copy: &Item) {
        let action = Action::Rewrite(rewrite);
        let edit = self.batch.filter(|edit| self.edits[*edit].action == action).unwrap_or_else(|| {
            self.close_batch();
            self.begin(seq, action)
        });
        self.batch = Some(edit);
        // A copy is no smaller if it only gained a note, or a mark that its message has been dealt with.
        let is_smaller =
            self.reader.costs.view().surface().get(position).is_some_and(|node| copy.tokens < node.item.tokens);
        let edit = &mut self.edits[edit];
        edit.messages += u64::from(is_smaller);
        edit.position = edit.position.min(position);
    }

    fn note_summary(&mut self, summary: &Arc<Summarized>) {
        let Some((index, began)) = self.running else { return };
        // Edits are listed in the order that they changed the surface, and others may have come meanwhile.
        let mut edit = self.edits.remove(index);
        let (surface, shadowed) = (self.reader.costs.view().surface(), summary.shadowed.iter().collect::<HashSet<_>>());
        edit.messages = surface.iter().filter(|node| shadowed.contains(&node.seq)).count() as u64;
        edit.position = surface.iter().position(|node| node.seq == summary.range.0).unwrap_or(0);
        (edit.step, edit.before, edit.summary) =
            (self.steps.len(), self.reader.costs.view().status().tokens, Some(summary.clone()));
        self.running = Some((self.edits.len(), began));
        self.edits.push(edit);
    }

    fn note_undo(&mut self, seq: Seq, undone: Seq) {
        let edit = self.begin(seq, Action::Undo(undone));
        let is_checkpoint = |node: &Node| node.summary.as_ref().is_some_and(|summary| summary.compaction == undone);
        if let Some(position) = self.reader.costs.view().surface().iter().position(is_checkpoint) {
            self.edits[edit].position = position;
            self.edits[edit].messages = 1;
        }
        self.batch = Some(edit);
    }

    fn begin(&mut self, seq: Seq, action: Action) -> usize {
        let status = self.reader.costs.view().status();
        self.edits.push(SurfaceEdit {
            seq,
            action,
            step: self.steps.len(),
            began: (status.tokens, status.threshold),
            before: status.tokens,
            after: status.tokens,
            uncached: 0,
            messages: 0,
            summary: None,
            error: None,
            millis: None,
            position: usize::MAX,
        });
        self.edits.len() - 1
    }

    /// Measures an edit once all of its events have been applied.
    fn close_batch(&mut self) {
        let Some(edit) = self.batch.take() else { return };
        let edit = &mut self.edits[edit];
        edit.after = self.reader.costs.view().status().tokens;
        edit.uncached =
            self.reader.costs.view().surface().iter().skip(edit.position).map(|node| node.item.tokens).sum();
        self.meter.forget_sizes();
        let gone = if edit.summary.is_some() { Fate::Summarized } else { Fate::Dropped };
        self.timeline.follow(self.reader.costs.view().surface(), self.steps.len(), Some(edit.seq), gone);
    }

    fn end_unfinished(&mut self, cause: &str) {
        if let Some((edit, _)) = self.running.take() {
            let edit = &mut self.edits[edit];
            edit.error = edit.summary.is_none().then(|| cause.into());
        }
    }
}
