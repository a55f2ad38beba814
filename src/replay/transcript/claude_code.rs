//! Claude Code's session logs, which have a record for each block of a reply and for each result.

use serde_json::value::RawValue;

use super::{
    Form, Transcript, TranscriptError,
    source::{Cause, Source},
};
use crate::{
    model::{
        Api, MessageError, Role,
        json::{self, Object},
    },
    wire::Message,
};

/// The model named in replies that Claude Code wrote itself, such as the text of an API error.
const NO_MODEL: &str = "<synthetic>";

pub(super) fn read(source: Source) -> Result<Transcript, TranscriptError> {
    let (mut main, mut side) = (Chain::default(), Chain::default());
    source.records(|kind, record, place| match kind {
        "user" | "assistant" if is_set(record, "isSidechain") => side.add(record, place),
        "user" | "assistant" => main.add(record, place),
        _ => Ok(()),
    })?;
    // A subagent's own log is all side chain.
    let chain = if main.drafts.is_empty() { side } else { main };
    let mut transcript = Transcript { model: chain.model, ..Transcript::new(Form::Log, Some(Api::Anthropic)) };
    for draft in chain.drafts {
        transcript.push(merge(&draft.pieces).map_err(|error| source.fault(draft.place, error))?, draft.injected);
    }
    Ok(transcript)
}

#[derive(Default)]
struct Chain<'a> {
    drafts: Vec<Draft<'a>>,
    model: Option<String>,
    /// The latest reply's id and draft. Results can be logged between its blocks.
    reply: Option<(String, usize)>,
}

/// The records that make one message.
struct Draft<'a> {
    pieces: Vec<Message>,
    injected: bool,
    place: &'a RawValue,
}

impl<'a> Chain<'a> {
    fn add(&mut self, record: &Object, place: &'a RawValue) -> Result<(), Cause> {
        let logged = record.get("message").and_then(Object::parse).ok_or("the record needs a `message` object")?;
        let (model, is_summary) = (logged.string("model"), is_set(record, "isCompactSummary"));
        // A summary that opens the log is all there is of the history before it.
        if model.as_deref() == Some(NO_MODEL) || (is_summary && !self.drafts.is_empty()) {
            return Ok(());
        }
        // A logged reply also has the response's id and usage, which a request must not.
        let sent = Object::default().with("role", &logged.get("role")).with("content", &logged.get("content"));
        let piece = Message::parse(json::raw(&sent).get())?;
        if piece.api() == Some(Api::OpenAi) {
            return Err("the record's message is not in Anthropic form".into());
        }
        self.model = model.or(self.model.take());

        let continued = match piece.role() {
            Role::Assistant => {
                let id = logged.string("id");
                let earlier = self.reply.take().filter(|(latest, _)| Some(latest) == id.as_ref()).map(|(_, at)| at);
                self.reply = id.map(|id| (id, earlier.unwrap_or(self.drafts.len())));
                earlier
            }
            Role::Tool => {
                self.drafts.len().checked_sub(1).filter(|last| self.drafts[*last].pieces[0].role() == Role::Tool)
            }
            Role::User | Role::System => None,
        };
        let injected = piece.role() == Role::User && (is_summary || is_set(record, "isMeta"));
        match continued {
            Some(draft) => self.drafts[draft].pieces.push(piece),
            None => self.drafts.push(Draft { pieces: vec![piece], injected, place }),
        }
        Ok(())
    }
}

fn merge(pieces: &[Message]) -> Result<Message, MessageError> {
    if let [whole] = pieces {
        return Ok(whole.clone());
    }
    let role = if pieces[0].role() == Role::Assistant { "assistant" } else { "user" };
    let blocks: Vec<_> = pieces.iter().flat_map(Message::content_blocks).map(|(block, _)| block).collect();
    Message::parse(json::raw(&Object::default().with("role", role).with("content", &blocks)).get())
}

fn is_set(record: &Object, flag: &str) -> bool {
    record.get(flag).is_some_and(|value| value.get() == "true")
}
