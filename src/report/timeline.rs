//! What became of each message, so that any step can be shown as the model saw it.

use std::collections::{HashMap, HashSet};

use crate::{
    engine::SessionView,
    log::{Event, EventKind, Item, Node, Rewrite, Source},
    model::{Seq, StoreError},
    wire::{Message, Request},
};

/// Steps are counted from 0 here. The step after the last is the request that would be sent now.
#[derive(Default)]
pub(super) struct Timeline {
    /// In the order that they were logged.
    entries: Vec<TimelineEntry>,
    by_seq: HashMap<Seq, usize>,
    /// The entry that ends the conversation.
    last: Option<usize>,
    /// The entries on the surface, in its order.
    present: Vec<usize>,
    /// The latest header, as a request with no history.
    header: Option<Request>,
    pub(super) prefaces: Vec<Preface>,
}

/// One message or checkpoint.
pub(super) struct TimelineEntry {
    pub(super) seq: Seq,
    pub(super) source: Source,
    /// The first is the whole message.
    pub(super) versions: Vec<Version>,
    /// The seq of the node that stands for it on the surface, if one does.
    node: Option<Seq>,
    /// The entry before it in the conversation. A checkpoint goes before what it stands for.
    previous: Option<usize>,
}

/// What the model has of a message, from one step on.
pub(super) struct Version {
    pub(super) step: usize,
    pub(super) fate: Fate,
    /// A message that has left the surface has none.
    pub(super) item: Option<Item>,
    /// The seq of the edit that brought it about.
    pub(super) edit: Option<Seq>,
}

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Fate {
    Whole,
    Masked,
    Pruned,
    Shortened,
    /// It was rewritten and is no smaller, as when it gains a note about another message.
    Annotated,
    /// The client changed it.
    Revised,
    Summarized,
    /// The client left it out, or it is a checkpoint that was undone.
    Dropped,
}

/// What goes before the messages, from one step on.
pub(super) struct Preface {
    pub(super) step: usize,
    header: Option<Request>,
    pins: Vec<Message>,
}

impl Fate {
    pub(super) fn name(self) -> &'static str {
        self.into()
    }
}

impl TimelineEntry {
    pub(super) fn whole(&self) -> &Item {
        self.versions[0].item.as_ref().expect("an entry begins with its message")
    }

    pub(super) fn is_checkpoint(&self) -> bool {
        matches!(self.source, Source::Checkpoint { .. })
    }

    /// Notes that `node` now stands for it.
    fn change(&mut self, node: &Node, step: usize, edit: Option<Seq>) {
        self.node = Some(node.seq);
        let latest = self.versions.last().and_then(|version| version.item.as_ref());
        if latest.is_some_and(|latest| latest.message == node.item.message) {
            return;
        }
        let revised = self.versions.iter().rfind(|version| version.fate == Fate::Revised);
        let unedited = revised.and_then(|version| version.item.as_ref()).unwrap_or(self.whole());
        let fate = match node.rewrite {
            None if node.seq == node.original => Fate::Whole,
            None => Fate::Revised,
            Some(_) if node.item.tokens >= unedited.tokens => Fate::Annotated,
            Some(Rewrite::Masked) => Fate::Masked,
            Some(Rewrite::Pruned) => Fate::Pruned,
            Some(_) => Fate::Shortened,
        };
        self.versions.push(Version { step, fate, item: Some(node.item.clone()), edit });
    }
}

impl Preface {
    /// The name and the text of each part that is not empty.
    pub(super) fn parts(&self) -> Vec<(&'static str, String)> {
        let text = |messages: &[Message]| messages.iter().map(Message::to_plain_text).collect::<Vec<_>>().join("\n");
        let mut parts = Vec::new();
        if let Some(header) = &self.header {
            parts.push(("system prompt", text(header.system())));
            parts.push(("tools", header.tools().collect::<Vec<_>>().join("\n")));
            parts.push(("instructions", text(header.messages())));
        }
        parts.push(("pins", text(&self.pins)));
        parts.retain(|(_, text)| !text.is_empty());
        parts
    }
}

impl Timeline {
    /// In the order of the conversation.
    pub(super) fn entries(&self) -> Vec<&TimelineEntry> {
        let backwards = std::iter::successors(self.last, |index| self.entries[*index].previous);
        let mut entries: Vec<_> = backwards.map(|index| &self.entries[index]).collect();
        entries.reverse();
        entries
    }

    /// Whose a node of the final surface is, and what was done to it: `tool, masked`.
    pub(super) fn label(&self, node: &Node) -> String {
        let latest = self.by_seq.get(&node.original).and_then(|index| self.entries[*index].versions.last());
        match latest.filter(|version| version.fate != Fate::Whole) {
            Some(version) => format!("{}, {}", node.source.name(), version.fate.name()),
            None => node.source.name().into(),
        }
    }

    /// Adds the message that has just joined `surface`.
    pub(super) fn add(&mut self, surface: &[Node], seq: Seq, step: usize) {
        let Some(position) = surface.iter().rposition(|node| node.seq == seq) else { return };
        let position = position.min(self.present.len());
        // A reply goes before the messages that came in while it was being written. Its request lacked them.
        for late in &self.present[position..] {
            self.entries[*late].versions.iter_mut().for_each(|version| version.step = step);
        }
        let index = self.insert(&surface[position], position, step, None);
        self.present.insert(position, index);
    }

    /// Notes how an edit, or else a client, has changed `surface`. What has left it is now `gone`.
    pub(super) fn follow(&mut self, surface: &[Node], step: usize, edit: Option<Seq>, gone: Fate) {
        let mut present = Vec::with_capacity(surface.len());
        for (position, node) in surface.iter().enumerate() {
            let known = self.by_seq.get(&node.original).copied();
            let index = known.unwrap_or_else(|| self.insert(node, position, step, edit));
            if self.entries[index].node != Some(node.seq) {
                self.entries[index].change(node, step, edit);
            }
            present.push(index);
        }
        if present == self.present {
            return;
        }
        let staying: HashSet<_> = present.iter().collect();
        for index in self.present.iter().filter(|index| !staying.contains(index)) {
            self.entries[*index].node = None;
            self.entries[*index].versions.push(Version { step, fate: gone, item: None, edit });
        }
        self.present = present;
    }

    /// Notes any change that `event`, which `view` includes, has made to the header or the pins.
    pub(super) fn follow_preface(&mut self, event: &Event, view: &SessionView, step: usize) -> Result<(), StoreError> {
        match event.kind {
            EventKind::Header { .. } => {
                let (mut first, mut empty) = (event.clone(), SessionView::default());
                first.seq = 0;
                empty.apply(&first)?;
                self.header = empty.request().ok();
            }
            EventKind::Pin { .. } | EventKind::Unpin { .. } | EventKind::Rewind(_) => {}
            _ => return Ok(()),
        }
        self.prefaces.pop_if(|preface| preface.step == step);
        let pins = view.pins().map(|(_, pin)| pin.clone()).collect();
        self.prefaces.push(Preface { step, header: self.header.clone(), pins });
        Ok(())
    }

    /// Makes an entry, before the one that was at `position` on the surface.
    fn insert(&mut self, node: &Node, position: usize, step: usize, edit: Option<Seq>) -> usize {
        let index = self.entries.len();
        let previous = match self.present.get(position) {
            Some(next) => self.entries[*next].previous.replace(index),
            None => self.last.replace(index),
        };
        let versions = vec![Version { step, fate: Fate::Whole, item: Some(node.item.clone()), edit }];
        self.entries.push(TimelineEntry {
            seq: node.original,
            source: node.source,
            versions,
            node: Some(node.seq),
            previous,
        });
        self.by_seq.insert(node.original, index);
        index
    }
}
