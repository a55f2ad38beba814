//! What happened to a session's surface, found by stepping a view through its log.

use std::{collections::HashSet, pin::pin, sync::Arc};

use foldlog::{
    Event, EventKind, Item, Node, Remedy, Rewrite, Seq, SessionId, SessionView, Summarized, Trigger, Usage,
    store::{self, Store, StoreError},
};
use futures_util::TryStreamExt;

use crate::{
    steps::{Step, StepMeter},
    timeline::{State, Timeline},
};

/// The name of the note that `Session::note_failed_step` logs.
const FAILED_STEP: &str = "step/failed";

#[derive(Default)]
pub struct History {
    /// The session after its last event.
    pub view: SessionView,
    /// How many messages came in.
    pub messages: u64,
    pub steps: Vec<Step>,
    pub edits: Vec<Edit>,
    /// Remedies that are not edits, each with the number of steps before it.
    pub remedies: Vec<(usize, Remedy)>,
    /// What summaries used, and calls that left no reply.
    pub other_calls: Vec<Usage>,
    pub failures: Vec<Failure>,
    pub rewinds: Vec<Rewind>,
    pub timeline: Timeline,
    /// The messages that have been passed over since the last rewind.
    discarded: Rewind,
    meter: StepMeter,
    /// The edit that further replacements would join.
    batch: Option<usize>,
    /// The edit of the compaction that is running, and when it began.
    running: Option<(usize, u64)>,
}

/// A request that could not be made, or got no reply.
pub struct Failure {
    /// How many steps came before it.
    pub step: usize,
    pub cause: String,
}

/// A rewind, and the messages that it took out of the conversation for good.
#[derive(Default)]
pub struct Rewind {
    /// How many steps of the conversation came before it.
    pub step: usize,
    pub messages: u64,
    pub first: Option<Item>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Rewrite(Rewrite),
    Compaction(Trigger),
    Undo(Seq),
}

/// One change of the surface, or a compaction that failed to make one.
pub struct Edit {
    /// The seq of its first event.
    pub seq: Seq,
    pub action: Action,
    /// How many steps came before it.
    pub step: usize,
    /// The request's size and the threshold when it began. A summary may land some steps later.
    pub began: (u64, Option<u64>),
    pub before: u64,
    pub after: u64,
    /// The tokens from the first changed message on, which a provider's cache no longer holds.
    pub uncached: u64,
    pub left: Vec<Left>,
    pub summary: Option<Arc<Summarized>>,
    /// Why a compaction has no checkpoint.
    pub error: Option<String>,
    /// How long a compaction took.
    pub millis: Option<u64>,
    /// The position of the first changed message.
    position: usize,
}

/// A message that left the surface, or gave way to a smaller copy.
pub struct Left {
    pub node: Node,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rewrite(Rewrite::Masked) => "masking",
            Self::Rewrite(Rewrite::Pruned) => "pruning",
            Self::Rewrite(_) => "shortening",
            Self::Compaction(_) => "compaction",
            Self::Undo(_) => "undo",
        }
    }

    pub fn trigger(self) -> Option<Trigger> {
        match self {
            Self::Compaction(trigger) => Some(trigger),
            _ => None,
        }
    }
}

impl History {
    pub async fn read(store: &dyn Store, id: &SessionId) -> Result<Self, StoreError> {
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
        Ok(history)
    }

    /// How many edits are of this action.
    pub fn count(&self, action: Action) -> u64 {
        self.edits.iter().filter(|edit| edit.action == action).count() as u64
    }

    pub fn largest_prompt(&self) -> u64 {
        self.steps.iter().map(|step| step.tokens).max().unwrap_or(0)
    }

    /// The prompts of all steps together.
    pub fn tokens_sent(&self) -> u64 {
        self.steps.iter().map(|step| step.tokens).fold(0, u64::saturating_add)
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
                self.rewinds.push(Rewind { step: self.steps.len(), ..std::mem::take(&mut self.discarded) });
            }
            _ => {}
        }
        self.view.apply(event)?;
        self.timeline.follow_opening(event, &self.view, self.steps.len())
    }

    fn apply(&mut self, event: &Event) -> Result<(), StoreError> {
        if !matches!(event.kind, EventKind::Prune { .. } | EventKind::Replacement { .. }) {
            self.close_batch();
        }
        match &event.kind {
            EventKind::Message { source, item, .. } => {
                let has_failed = self.failures.last().is_some_and(|failure| failure.step == self.steps.len());
                self.steps.extend(self.meter.measure(&self.view, event, has_failed));
                self.meter.add(&self.view, *source, item);
                self.messages += 1;
            }
            EventKind::Replacement { position, rewrite, item, .. } => {
                self.note_copy(event.seq, *position, *rewrite, item);
            }
            EventKind::CompactionStart { trigger, .. } => {
                let edit = self.begin(event.seq, Action::Compaction(*trigger));
                self.edits[edit].error = Some("it has not ended".into());
                self.running = Some((edit, event.time_ms));
            }
            EventKind::CompactionSummary(summary) => self.note_summary(summary),
            EventKind::Checkpoint { .. } => self.batch = self.running.map(|(edit, _)| edit),
            EventKind::Boundary => self.end_unfinished("the process stopped before its end"),
            EventKind::Note { name, data, .. } if name == FAILED_STEP => {
                let cause = data["cause"].as_str().unwrap_or_default().into();
                self.failures.push(Failure { step: self.steps.len(), cause });
            }
            EventKind::CompactionEnd { error, charge, .. } => {
                self.other_calls.extend(charge.as_ref().map(|charge| charge.usage));
                if let Some((edit, began)) = self.running.take() {
                    self.edits[edit].error.clone_from(error);
                    self.edits[edit].millis = Some(event.time_ms.saturating_sub(began));
                }
            }
            EventKind::Undo { compaction, .. } => self.note_undo(event.seq, *compaction),
            EventKind::Revision { .. } => self.meter.forget_sizes(),
            EventKind::Shown { message, .. } if event.kind.hidden_message().is_some() => {
                self.meter.hide_latest();
                self.steps.last_mut().into_iter().for_each(|step| step.is_hidden |= step.seq == *message);
            }
            EventKind::Spend(charge) => self.other_calls.push(charge.usage),
            EventKind::Remedy(Remedy::Rewrote { .. }) => {}
            EventKind::Remedy(remedy) => self.remedies.push((self.steps.len(), remedy.clone())),
            _ => {}
        }
        self.view.apply(event)?;
        let (surface, step) = (self.view.surface(), self.steps.len());
        match event.kind {
            EventKind::Message { .. } => self.timeline.add(surface, event.seq, step),
            EventKind::Revision { .. } => self.timeline.follow(surface, step, None, State::Dropped),
            _ => self.timeline.follow_opening(event, &self.view, step)?,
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
        let node = self.view.surface().get(position).filter(|node| copy.tokens < node.item.tokens);
        let edit = &mut self.edits[edit];
        edit.left.extend(node.map(|node| Left { node: node.clone() }));
        edit.position = edit.position.min(position);
    }

    fn note_summary(&mut self, summary: &Arc<Summarized>) {
        self.other_calls.extend(summary.usage);
        let Some((index, began)) = self.running else { return };
        // Edits are listed in the order that they changed the surface, and others may have come meanwhile.
        let mut edit = self.edits.remove(index);
        let (surface, shadowed) = (self.view.surface(), summary.shadowed.iter().collect::<HashSet<_>>());
        let left = surface.iter().filter(|node| shadowed.contains(&node.seq));
        edit.left = left.map(|node| Left { node: node.clone() }).collect();
        edit.position = surface.iter().position(|node| node.seq == summary.range.0).unwrap_or(0);
        (edit.step, edit.before, edit.summary) = (self.steps.len(), self.view.status().tokens, Some(summary.clone()));
        self.running = Some((self.edits.len(), began));
        self.edits.push(edit);
    }

    fn note_undo(&mut self, seq: Seq, undone: Seq) {
        let edit = self.begin(seq, Action::Undo(undone));
        let is_checkpoint = |node: &Node| node.summary.as_ref().is_some_and(|summary| summary.compaction == undone);
        if let Some(position) = self.view.surface().iter().position(is_checkpoint) {
            self.edits[edit].position = position;
            self.edits[edit].left.push(Left { node: self.view.surface()[position].clone() });
        }
        self.batch = Some(edit);
    }

    fn begin(&mut self, seq: Seq, action: Action) -> usize {
        let status = self.view.status();
        self.edits.push(Edit {
            seq,
            action,
            step: self.steps.len(),
            began: (status.tokens, status.threshold),
            before: status.tokens,
            after: status.tokens,
            uncached: 0,
            left: Vec::new(),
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
        edit.after = self.view.status().tokens;
        let (before, changed) = self.view.surface().split_at(edit.position.min(self.view.surface().len()));
        edit.uncached = changed.iter().map(|node| node.item.tokens).sum();
        self.meter.note_edit(before);
        let gone = if edit.summary.is_some() { State::Summarized } else { State::Dropped };
        self.timeline.follow(self.view.surface(), self.steps.len(), Some(edit.seq), gone);
    }

    fn end_unfinished(&mut self, cause: &str) {
        if let Some((edit, _)) = self.running.take() {
            let edit = &mut self.edits[edit];
            edit.error = edit.summary.is_none().then(|| cause.into());
        }
    }
}
