//! What became of each message, so that any step can be shown as the model saw it.

use std::collections::{HashMap, HashSet};

use foldlog::{Event, EventKind, Item, Message, Node, Request, Rewrite, Seq, SessionView, Source, store::StoreError};

/// Steps are counted from 0 here. The step after the last is the request that would be sent now.
#[derive(Default)]
pub struct Timeline {
    /// In the order that they were logged.
    entries: Vec<Entry>,
    by_seq: HashMap<Seq, usize>,
    /// The entry that ends the conversation.
    last: Option<usize>,
    /// The entries on the surface, in its order.
    present: Vec<usize>,
    /// The latest header, as a request with no history.
    header: Option<Request>,
    pub openings: Vec<Opening>,
}

/// One message or checkpoint.
pub struct Entry {
    pub seq: Seq,
    pub source: Source,
    /// The first is the whole message.
    pub versions: Vec<Version>,
    /// The seq of the node that stands for it on the surface, if one does.
    node: Option<Seq>,
    /// The entry before it in the conversation. A checkpoint goes before what it stands for.
    previous: Option<usize>,
}

/// What the model has of a message, from one step on.
pub struct Version {
    pub step: usize,
    pub state: State,
    /// A message that has left the surface has none.
    pub item: Option<Item>,
    /// The seq of the edit that brought it about.
    pub edit: Option<Seq>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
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
pub struct Opening {
    pub step: usize,
    header: Option<Request>,
    pins: Vec<Message>,
}

impl State {
    /// In the order of the variants.
    pub const NAMES: [&str; 8] =
        ["whole", "masked", "pruned", "shortened", "annotated", "revised", "summarized", "dropped"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl Entry {
    pub fn whole(&self) -> &Item {
        self.versions[0].item.as_ref().expect("an entry begins with its message")
    }

    /// `None` if it came after this step.
    pub fn at(&self, step: usize) -> Option<&Version> {
        self.versions.iter().rfind(|version| version.step <= step)
    }

    pub fn is_checkpoint(&self) -> bool {
        matches!(self.source, Source::Checkpoint { .. })
    }

    /// Notes that `node` now stands for it.
    fn change(&mut self, node: &Node, step: usize, edit: Option<Seq>) {
        self.node = Some(node.seq);
        let latest = self.versions.last().and_then(|version| version.item.as_ref());
        if latest.is_some_and(|latest| latest.message == node.item.message) {
            return;
        }
        let revised = self.versions.iter().rfind(|version| version.state == State::Revised);
        let unedited = revised.and_then(|version| version.item.as_ref()).unwrap_or(self.whole());
        let state = match node.rewrite {
            None if node.seq == node.original => State::Whole,
            None => State::Revised,
            Some(_) if node.item.tokens >= unedited.tokens => State::Annotated,
            Some(Rewrite::Masked) => State::Masked,
            Some(Rewrite::Pruned) => State::Pruned,
            Some(_) => State::Shortened,
        };
        self.versions.push(Version { step, state, item: Some(node.item.clone()), edit });
    }
}

impl Opening {
    /// The name and the text of each part that is not empty.
    pub fn parts(&self) -> Vec<(&'static str, String)> {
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
    pub fn entries(&self) -> Vec<&Entry> {
        let backwards = std::iter::successors(self.last, |index| self.entries[*index].previous);
        let mut entries: Vec<_> = backwards.map(|index| &self.entries[index]).collect();
        entries.reverse();
        entries
    }

    /// Whose a node of the final surface is, and what was done to it: `tool, masked`.
    pub fn label(&self, node: &Node) -> String {
        let latest = self.by_seq.get(&node.original).and_then(|index| self.entries[*index].versions.last());
        match latest.filter(|version| version.state != State::Whole) {
            Some(version) => format!("{}, {}", node.source.name(), version.state.name()),
            None => node.source.name().into(),
        }
    }

    /// Adds the message that has just joined `surface`.
    pub fn add(&mut self, surface: &[Node], seq: Seq, step: usize) {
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
    pub fn follow(&mut self, surface: &[Node], step: usize, edit: Option<Seq>, gone: State) {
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
            self.entries[*index].versions.push(Version { step, state: gone, item: None, edit });
        }
        self.present = present;
    }

    /// Notes any change that `event`, which `view` includes, has made to the header or the pins.
    pub fn follow_opening(&mut self, event: &Event, view: &SessionView, step: usize) -> Result<(), StoreError> {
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
        self.openings.pop_if(|opening| opening.step == step);
        let pins = view.pins().map(|(_, pin)| pin.clone()).collect();
        self.openings.push(Opening { step, header: self.header.clone(), pins });
        Ok(())
    }

    /// Makes an entry, before the one that was at `position` on the surface.
    fn insert(&mut self, node: &Node, position: usize, step: usize, edit: Option<Seq>) -> usize {
        let index = self.entries.len();
        let previous = match self.present.get(position) {
            Some(next) => self.entries[*next].previous.replace(index),
            None => self.last.replace(index),
        };
        let versions = vec![Version { step, state: State::Whole, item: Some(node.item.clone()), edit }];
        self.entries.push(Entry { seq: node.original, source: node.source, versions, node: Some(node.seq), previous });
        self.by_seq.insert(node.original, index);
        index
    }
}
