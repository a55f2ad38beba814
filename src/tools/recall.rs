//! Finding and reading what has left the surface.

use std::{collections::HashSet, ops::ControlFlow};

use serde::Serialize;

use super::folding::{self, folded};
use crate::{
    limits,
    log::{Event, Source},
    model::{Error, Seq, ToolCall, tuning::recall::CONTEXT},
    wire::{Message, ModelTool, Part},
};

/// The messages that match a search, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Found {
    /// One hit for each message.
    pub hits: Vec<Hit>,
    /// The seq to go on from, if more messages match.
    pub next: Option<Seq>,
}

/// A message that matches a search.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hit {
    /// Its seq.
    pub seq: Seq,
    /// Whose it is.
    pub source: Source,
    /// Where the excerpt starts in [`Message::to_plain_text`], in code points.
    pub offset: usize,
    /// The first match, with some text on each side.
    pub excerpt: String,
}

/// A stretch of one message's plain text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Page {
    /// The text.
    pub text: String,
    /// The offset of the next page, unless this is the last.
    pub next: Option<usize>,
    /// The length of the whole, in code points.
    pub total: usize,
}

impl Page {
    pub(crate) fn of(text: &str, offset: usize, length: usize) -> Self {
        let (total, end) = (text.chars().count(), offset.saturating_add(length));
        Self { text: text.chars().skip(offset).take(length).collect(), next: (end < total).then_some(end), total }
    }
}

impl Hit {
    /// A match of `query` at this byte of `text` as it is folded.
    pub(super) fn at(seq: Seq, source: Source, text: &str, byte: usize, query: &str) -> Self {
        let offset = folding::code_points_before(text, byte).saturating_sub(CONTEXT);
        let excerpt = text.chars().skip(offset).take(2 * CONTEXT + query.chars().count().min(CONTEXT)).collect();
        Self { seq, source, offset, excerpt }
    }
}

/// Something that is shown a log's events in order, until it has seen enough.
pub(crate) trait Visitor: Send + 'static {
    fn visit(&mut self, event: &Event) -> ControlFlow<()>;
}

/// The host's search: literal text, and the oldest hits first.
pub(crate) struct Search {
    query: String,
    limit: usize,
    found: Found,
    /// The ids of the latest reply's calls of the recall tools.
    recalls: HashSet<String>,
}

impl Search {
    pub(crate) fn new(query: &str, limit: usize) -> Result<Self, Error> {
        limits::QUERY_BYTES.check(query.len())?;
        if query.trim().is_empty() {
            return Err(Error::EmptyText);
        }
        Ok(Self { query: folded(query), limit, found: Found::default(), recalls: HashSet::new() })
    }

    pub(crate) fn finish(self) -> Found {
        self.found
    }

    /// Where the query is in the folded text.
    fn find(&self, text: &str) -> Option<usize> {
        folded(text).find(&self.query)
    }

    /// Whether the match is only in calls of the recall tools or their answers, which repeat the log.
    fn is_echo(&self, message: &Message) -> bool {
        if self.recalls.is_empty() {
            return false;
        }
        let recalls = |part: &Part| match part {
            Part::Call(ToolCall { id, .. }) | Part::Result { id, .. } => self.recalls.contains(id),
            _ => false,
        };
        let (echoes, own): (Vec<_>, Vec<_>) = message.parts().into_iter().partition(recalls);
        !echoes.is_empty() && own.iter().all(|part| self.find(&part.to_plain_text()).is_none())
    }
}

impl Visitor for Search {
    fn visit(&mut self, event: &Event) -> ControlFlow<()> {
        let Some((source, message)) = event.message() else { return ControlFlow::Continue(()) };
        if source == Source::Model {
            self.recalls = message.calls().into_iter().filter(is_recall).map(|call| call.id).collect();
        }
        let text = message.to_plain_text();
        let Some(byte) = self.find(&text).filter(|_| !self.is_echo(message)) else { return ControlFlow::Continue(()) };
        if self.found.hits.len() == self.limit {
            self.found.next = Some(event.seq);
            return ControlFlow::Break(());
        }
        self.found.hits.push(Hit::at(event.seq, source, &text, byte, &self.query));
        ControlFlow::Continue(())
    }
}

pub(super) fn is_recall(call: &ToolCall) -> bool {
    ModelTool::RECALL.iter().any(|tool| tool.name() == call.name)
}
