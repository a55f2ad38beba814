//! What happened to a session's surface, found by stepping a view through its log.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
};

use foldlog::{
    Event, EventKind, Item, Message, Node, Remedy, Rewrite, Seq, SessionId, SessionView, Source, Summarized, Trigger,
    store::{self, Store, StoreError},
};
use futures_util::TryStreamExt;

/// The parts that a request's size is split into.
pub const KINDS: [&str; 6] = ["fixed", "checkpoint", "user", "injected", "model", "tool"];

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
    /// The tools that each original message calls or answers.
    tools: HashMap<Seq, Vec<Arc<str>>>,
    /// The tool that the latest call with each id named.
    calls: HashMap<String, Arc<str>>,
    /// The surface's size by kind, until it is next edited.
    sizes: Option<[u64; KINDS.len()]>,
    /// The edit that further replacements would join.
    batch: Option<usize>,
    /// The edit of the compaction that is running, and when it began.
    running: Option<(usize, u64)>,
}

/// The request that one reply answered.
pub struct Step {
    pub tokens: u64,
    /// `tokens`, split as [`KINDS`] are.
    pub kinds: [u64; KINDS.len()],
    pub threshold: Option<u64>,
    pub window: Option<u64>,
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
    pub checkpoint: Option<Item>,
    /// Why a compaction has no checkpoint.
    pub error: Option<String>,
    /// How long a compaction took.
    pub millis: Option<u64>,
    /// The position of the first changed message.
    position: usize,
}

/// A message that left the surface, and any smaller copy that took its place.
pub struct Left {
    pub node: Node,
    pub copy: Option<Item>,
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

    pub fn tools_of(&self, node: &Node) -> &[Arc<str>] {
        self.tools.get(&node.original).map_or(&[], Vec::as_slice)
    }

    /// Steps through an event of a discarded branch, and notes nothing of it.
    fn pass_over(&mut self, event: &Event) -> Result<(), StoreError> {
        self.close_batch();
        self.sizes = None;
        self.view.apply(event)
    }

    fn apply(&mut self, event: &Event) -> Result<(), StoreError> {
        if !matches!(event.kind, EventKind::Prune { .. } | EventKind::Replacement { .. }) {
            self.close_batch();
        }
        match &event.kind {
            EventKind::Message { source, item, .. } => self.note_message(event.seq, *source, item),
            EventKind::Replacement { position, rewrite, item, .. } => {
                self.note_copy(event.seq, *position, *rewrite, item);
            }
            EventKind::CompactionStart { trigger, .. } => {
                let edit = self.begin(event.seq, Action::Compaction(*trigger));
                self.edits[edit].error = Some("it has not ended".into());
                self.running = Some((edit, event.time_ms));
            }
            EventKind::CompactionSummary(summary) => self.note_summary(summary),
            EventKind::Checkpoint { item, .. } => {
                self.batch = self.running.map(|(edit, _)| edit);
                self.batch.into_iter().for_each(|edit| self.edits[edit].checkpoint = Some(item.clone()));
            }
            EventKind::CompactionEnd { error, .. } => {
                if let Some((edit, began)) = self.running.take() {
                    self.edits[edit].error.clone_from(error);
                    self.edits[edit].millis = Some(event.time_ms.saturating_sub(began));
                }
            }
            EventKind::Undo { compaction, .. } => self.note_undo(event.seq, *compaction),
            EventKind::Revision { .. } => self.sizes = None,
            EventKind::Remedy(Remedy::Rewrote { .. }) => {}
            EventKind::Remedy(remedy) => self.remedies.push((self.steps.len(), remedy.clone())),
            _ => {}
        }
        self.view.apply(event)
    }

    fn note_message(&mut self, seq: Seq, source: Source, item: &Item) {
        let mut sizes = self.sizes.unwrap_or_else(|| {
            self.view.surface().iter().fold([0; KINDS.len()], |sizes, node| added(sizes, node.source, &node.item))
        });
        self.sizes = Some(added(sizes, source, item));
        self.messages += 1;
        self.name_tools(seq, &item.message);
        if source == Source::Model {
            // The meter is calibrated and the messages' own counts are not, so they give only the shares.
            let status = self.view.status();
            let scale = (status.tokens - status.fixed_tokens) as f64 / sizes.iter().sum::<u64>().max(1) as f64;
            sizes = sizes.map(|size| (size as f64 * scale).round() as u64);
            sizes[0] = status.fixed_tokens;
            self.steps.push(Step {
                tokens: status.tokens,
                kinds: sizes,
                threshold: status.threshold,
                window: status.window,
            });
        }
    }

    fn name_tools(&mut self, seq: Seq, message: &Message) {
        let mut names: Vec<_> = message.answers().filter_map(|id| self.calls.get(id).cloned()).collect();
        for call in message.calls() {
            let name = Arc::<str>::from(call.name);
            self.calls.insert(call.id, name.clone());
            names.push(name);
        }
        names.dedup();
        self.tools.insert(seq, names);
    }

    fn note_copy(&mut self, seq: Seq, position: usize, rewrite: Rewrite, copy: &Item) {
        let action = Action::Rewrite(rewrite);
        let edit = self.batch.filter(|edit| self.edits[*edit].action == action).unwrap_or_else(|| {
            self.close_batch();
            self.begin(seq, action)
        });
        self.batch = Some(edit);
        let (edit, node) = (&mut self.edits[edit], self.view.surface().get(position));
        edit.left.extend(node.map(|node| Left { node: node.clone(), copy: Some(copy.clone()) }));
        edit.position = edit.position.min(position);
    }

    fn note_summary(&mut self, summary: &Arc<Summarized>) {
        let Some((index, began)) = self.running else { return };
        // Edits are listed in the order that they changed the surface, and others may have come meanwhile.
        let mut edit = self.edits.remove(index);
        let (surface, shadowed) = (self.view.surface(), summary.shadowed.iter().collect::<HashSet<_>>());
        let left = surface.iter().filter(|node| shadowed.contains(&node.seq));
        edit.left = left.map(|node| Left { node: node.clone(), copy: None }).collect();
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
            self.edits[edit].left.push(Left { node: self.view.surface()[position].clone(), copy: None });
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
            checkpoint: None,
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
        edit.uncached = self.view.surface().iter().skip(edit.position).map(|node| node.item.tokens).sum();
        self.sizes = None;
    }
}

fn added(mut sizes: [u64; KINDS.len()], source: Source, item: &Item) -> [u64; KINDS.len()] {
    sizes[KINDS.iter().position(|kind| *kind == source.name()).unwrap_or(0)] += item.tokens;
    sizes
}
