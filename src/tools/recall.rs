//! Finding and reading what has left the surface.

use std::ops::ControlFlow;

use serde::Serialize;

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

pub(crate) struct Search {
    query: String,
    limit: usize,
    found: Found,
    /// The ids of the latest reply's calls of the recall tools.
    recalls: Vec<String>,
}

impl Search {
    pub(crate) fn new(query: &str, limit: usize) -> Result<Self, Error> {
        limits::QUERY_BYTES.check(query.len())?;
        if query.trim().is_empty() {
            return Err(Error::EmptyText);
        }
        Ok(Self { query: query.chars().flat_map(fold).collect(), limit, found: Found::default(), recalls: Vec::new() })
    }

    pub(crate) fn visit(&mut self, event: &Event) -> ControlFlow<()> {
        let Some((source, message)) = event.message() else { return ControlFlow::Continue(()) };
        if source == Source::Model {
            let is_recall = |call: &ToolCall| ModelTool::RECALL.iter().any(|tool| tool.name() == call.name);
            self.recalls = message.calls().into_iter().filter(is_recall).map(|call| call.id).collect();
        }
        let text = message.to_plain_text();
        let Some(byte) = self.find(&text).filter(|_| !self.is_echo(message)) else { return ControlFlow::Continue(()) };
        if self.found.hits.len() == self.limit {
            self.found.next = Some(event.seq);
            return ControlFlow::Break(());
        }
        // Folding changes lengths, so the match's place in the original is found by folding up to it.
        let ends = text.chars().scan(0, |end, letter| {
            *end += fold(letter).map(char::len_utf8).sum::<usize>();
            Some(*end)
        });
        let offset = ends.take_while(|end| *end <= byte).count().saturating_sub(CONTEXT);
        let excerpt = text.chars().skip(offset).take(2 * CONTEXT + self.query.chars().count().min(CONTEXT)).collect();
        self.found.hits.push(Hit { seq: event.seq, source, offset, excerpt });
        ControlFlow::Continue(())
    }

    /// Where the query is in the folded text.
    fn find(&self, text: &str) -> Option<usize> {
        let folded = if text.is_ascii() { text.to_ascii_lowercase() } else { text.chars().flat_map(fold).collect() };
        folded.find(&self.query)
    }

    /// Whether the match is only in calls of the recall tools or their answers, which repeat the log.
    fn is_echo(&self, message: &Message) -> bool {
        let recalls = |part: &Part| matches!(part, Part::Call(ToolCall { id, .. }) | Part::Result { id, .. } if self.recalls.contains(id));
        let (echoes, own): (Vec<_>, Vec<_>) = message.parts().into_iter().partition(recalls);
        !echoes.is_empty() && own.iter().all(|part| self.find(&part.to_plain_text()).is_none())
    }

    pub(crate) fn finish(self) -> Found {
        self.found
    }
}

/// Case folding by way of upper case, which makes ẞ, ß and ss alike, and σ and ς. The dot that İ
/// leaves behind is dropped, so that the Turkish letters match i.
fn fold(letter: char) -> impl Iterator<Item = char> {
    letter
        .to_lowercase()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .filter(|letter| *letter != '\u{307}')
}
