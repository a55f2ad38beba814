//! A message with what was counted and found in it when it was logged.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{Caveat, Guidance, Quotes};
use crate::{
    model::{
        Estimate,
        files::{self, FileUse, Line},
        json,
    },
    wire::{Message, Part, Piece},
};

/// A message with its size, which is counted once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item {
    /// The message.
    pub message: Message,
    /// Its size in tokens, before calibration.
    pub tokens: u64,
    /// What is known of its pieces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<Arc<Detail>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Detail {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) reasoning: Estimate,
    /// One for each call or result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) tools: Vec<ToolPart>,
    /// The whole paths that a ledger in the message lists, the most useful first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) ledger: Vec<String>,
    /// Whether its own text is guidance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) guidance: Option<Guidance>,
    /// For a checkpoint, what it quotes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) quotes: Option<Box<Quotes>>,
    /// For a checkpoint, what is to be said of the messages that stayed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) notes: Vec<Caveat>,
    #[serde(skip)]
    lines: Cache<Box<[Line]>>,
    #[serde(skip)]
    shapes: Cache<Option<CallShape>>,
    #[serde(skip)]
    runs: Cache<Run>,
}

/// What a call or a result shows of a command.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Run {
    /// A checksum of the command that a call runs.
    pub(crate) command: Option<u32>,
    /// Whether that prints text which is not its own, as a search does.
    pub(crate) shows_other_text: bool,
    /// Whether the exit code that a result states is not zero.
    pub(crate) exited_badly: Option<bool>,
    /// Whether a line of the result reads as an error.
    pub(crate) has_error: bool,
    /// Whether it says that the command goes on in the background.
    pub(crate) starts_job: bool,
}

/// A call's tool, and the name and length in bytes of each of its arguments.
#[derive(Clone, Debug)]
pub(crate) struct CallShape {
    pub(crate) tool: String,
    pub(crate) fields: Vec<(String, usize)>,
}

/// Something for each call or result, found when it is first needed. It is no part of the state.
#[derive(Clone, Debug, Default)]
struct Cache<T>(OnceLock<Vec<T>>);

impl<T> PartialEq for Cache<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// One call or result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolPart {
    #[serde(rename = "tokens")]
    pub(crate) size: Estimate,
    /// Whether masking has nothing more to take from it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) masked: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) files: Option<FileUse>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) guidance: Option<Guidance>,
    /// Whether a result has the mark of a failure, or told of one before it was masked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failed: bool,
    /// Whether a result only says that an earlier view of its file still holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) points_back: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Item {
    pub(crate) fn new(message: Message, size: Estimate) -> Self {
        Self { message, tokens: size.0, detail: None }
    }

    pub(crate) fn size(&self) -> Estimate {
        Estimate(self.tokens)
    }

    pub(crate) fn piece_size(&self, piece: Piece) -> Estimate {
        let reasoning = self.detail.as_ref().map_or(Estimate::ZERO, |detail| detail.reasoning);
        match piece {
            Piece::Reasoning => reasoning,
            Piece::Tool(index) => self.tools().get(index).map_or(Estimate::ZERO, |part| part.size),
            Piece::Body => self.size() - reasoning - self.tools_size(),
        }
    }

    pub(crate) fn tools(&self) -> &[ToolPart] {
        self.detail.as_ref().map_or(&[], |detail| &detail.tools)
    }

    pub(crate) fn tools_size(&self) -> Estimate {
        self.tools().iter().map(|part| part.size).sum()
    }

    /// The lines of one call or result. A masked one has none.
    pub(crate) fn lines(&self, part: usize) -> &[Line] {
        let is_whole = |detail: &&Detail| detail.tools.get(part).is_some_and(|part| !part.masked);
        let Some(detail) = self.detail.as_deref().filter(is_whole) else { return &[] };
        let find = || self.message.tool_parts().map(|part: Part| files::lines_in(&part.into_plain_text())).collect();
        detail.lines.0.get_or_init(find).get(part).map_or(&[], |lines| lines)
    }

    /// The shape of one call, unless its arguments are free text.
    pub(crate) fn call_shape(&self, part: usize) -> Option<&CallShape> {
        let shape = |part: Part| {
            let Part::Call(call) = part else { return None };
            let fields = json::fields(&call.arguments).filter(|_| !call.free_text)?;
            let fields = fields.into_iter().map(|(name, value)| (name, value.get().len())).collect();
            Some(CallShape { tool: call.name, fields })
        };
        let shapes = self.detail.as_ref()?.shapes.0.get_or_init(|| self.message.tool_parts().map(shape).collect());
        shapes.get(part)?.as_ref()
    }

    /// What `read` finds in one call or result. Each is read once.
    pub(crate) fn run(&self, part: usize, read: impl Fn(&Part) -> Run) -> Run {
        let find = || self.message.tool_parts().map(|part| read(&part)).collect();
        self.detail.as_ref().and_then(|detail| detail.runs.0.get_or_init(find).get(part).copied()).unwrap_or_default()
    }

    pub(crate) fn guidance(&self) -> Option<Guidance> {
        self.detail.as_ref()?.guidance
    }

    pub(crate) fn quotes(&self) -> Option<&Quotes> {
        self.detail.as_ref()?.quotes.as_deref()
    }

    pub(crate) fn notes(&self) -> &[Caveat] {
        self.detail.as_ref().map_or(&[], |detail| &detail.notes)
    }

    pub(crate) fn ledger(&self) -> &[String] {
        self.detail.as_ref().map_or(&[], |detail| &detail.ledger)
    }

    /// Gives an item that was sized only as a whole the sizes of its calls, results and reasoning, each
    /// by its share of the text. Without them it could not be masked or shortened.
    pub(super) fn divide_size(&mut self) {
        if self.detail.is_some() {
            return;
        }
        let parts = self.message.parts();
        let lengths: Vec<usize> = parts.iter().map(|part| part.to_plain_text().len() + 1).collect();
        let per_byte = self.tokens as f64 / lengths.iter().sum::<usize>() as f64;
        for (part, length) in parts.iter().zip(lengths) {
            let size = Estimate((length as f64 * per_byte) as u64);
            if part.is_tool() {
                self.detail_mut().tools.push(ToolPart { size, ..ToolPart::default() });
            } else if matches!(part, Part::Reasoning { .. }) {
                self.detail_mut().reasoning += size;
            }
        }
    }

    pub(crate) fn detail_mut(&mut self) -> &mut Detail {
        Arc::make_mut(self.detail.get_or_insert_default())
    }
}
