//! Recorded conversations, in the forms that agents and their logs save them in.

mod body;
mod claude_code;
mod harness;
mod source;

use std::fmt;

use self::source::{Source, counted};
use crate::{
    limits::{self, Limit},
    model::{
        Api, Role, Route,
        json::{self, Object, Raw, Text},
    },
    wire::{Header, Message, Request},
};

/// A recorded conversation: an OpenAI chat or Anthropic messages request body, a bare array of
/// messages, a Claude Code log, or a DeepSeek Harness log.
///
/// ```
/// use foldlog::{Api, Transcript};
///
/// let body = br#"{"system": "Be brief.", "messages": [{"role": "user", "content": "Hello"}]}"#;
/// let transcript = Transcript::parse(body)?;
/// assert_eq!(transcript.api(), Some(Api::Anthropic));
/// assert_eq!(transcript.entries()[0].message.text(), "Hello");
/// # Ok::<(), foldlog::TranscriptError>(())
/// ```
#[derive(Clone)]
pub struct Transcript {
    api: Option<Api>,
    model: Option<String>,
    /// A body's `system` field.
    system_field: Option<Message>,
    tools: Vec<Text>,
    /// Every message, with the system messages that lead.
    messages: Vec<TranscriptEntry>,
    form: Form,
}

/// One message of a [`Transcript`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TranscriptEntry {
    /// Its place among the file's messages, from 0. Leading system messages count.
    pub index: usize,
    /// The message. One from a body or an array keeps its JSON text.
    pub message: Message,
    /// Whether it is context that the agent's harness added, and not the user's words.
    pub injected: bool,
}

#[derive(Clone)]
enum Form {
    /// With every field of the body, and null in place of the messages.
    Body(Raw),
    Array,
    Log,
}

/// Why some bytes are not a transcript. Lines and columns count from 1, and messages from 0.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TranscriptError {
    /// The file is too large, or has too many entries.
    #[error(transparent)]
    Limit(#[from] Limit),
    /// The file is empty, or is a transcript of nothing.
    #[error("not a transcript: it holds no messages")]
    Empty,
    /// Something is wrong at one place in the file.
    #[error("{}line {line}, column {column}: {cause}", .message.map_or(String::new(), |index| format!("message {index}, at ")))]
    #[non_exhaustive]
    Invalid {
        /// The line.
        line: usize,
        /// The column, in bytes.
        column: usize,
        /// The index of the message that starts there, if the fault is in one of a body or an array.
        message: Option<usize>,
        /// What is wrong.
        cause: String,
    },
}

impl Transcript {
    /// Reads UTF-8 text in any of the forms, which is told from the content.
    ///
    /// A log gives the conversation as it happened: its own checkpoints, rewrites and side chains
    /// are left out. Claude Code's is in Anthropic form, and DeepSeek Harness's in OpenAI form.
    pub fn parse(bytes: &[u8]) -> Result<Self, TranscriptError> {
        limits::TRANSCRIPT_BYTES.check(bytes.len())?;
        let source = Source::new(bytes)?;
        let mut values = source.values();
        let first = counted(values.next().ok_or(TranscriptError::Empty)??)?;
        let object = first.get().starts_with('{').then(|| Object::parse(first)).flatten();
        let record = object.as_ref().filter(|object| object.get("messages").is_none());
        let transcript = match record.and_then(|record| record.string("type")) {
            Some(kind) if harness::opens_log(&kind) => harness::read(source)?,
            Some(_) => claude_code::read(source)?,
            None => {
                let transcript = body::read(source, first, object)?;
                match values.next().transpose()? {
                    Some(more) => return Err(source.fault(more, "more JSON follows the end of the transcript")),
                    None => transcript,
                }
            }
        };
        if transcript.messages.is_empty() { Err(TranscriptError::Empty) } else { Ok(transcript) }
    }

    /// The wire form, unless nothing in the file belongs to only one.
    pub fn api(&self) -> Option<Api> {
        self.api
    }

    /// The model that the file names.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// A header with the transcript's system prompt and tools.
    pub fn header(&self, route: Route) -> Header {
        let system = self.system_field.iter().chain(self.leading()).cloned().collect();
        Header { system, tools: self.tools.clone(), ..Header::new(route) }
    }

    /// The messages after the system prompt.
    pub fn entries(&self) -> &[TranscriptEntry] {
        &self.messages[self.leading().count()..]
    }

    /// The transcript's JSON with the messages of `request` in place of its entries. A body keeps
    /// its other fields and an array stays an array. A log becomes the request's own body.
    pub fn to_json_with(&self, request: &Request) -> String {
        let messages: Vec<_> = self.leading().chain(request.messages()).collect();
        let json = match &self.form {
            Form::Body(fields) => json::raw(&Object::parse(fields).unwrap_or_default().with("messages", &messages)),
            Form::Array => json::raw(&messages),
            Form::Log => return request.to_json(),
        };
        Box::<str>::from(json).into()
    }

    fn new(form: Form, api: Option<Api>) -> Self {
        Self { api, model: None, system_field: None, tools: Vec::new(), messages: Vec::new(), form }
    }

    fn push(&mut self, message: Message, injected: bool) {
        let injected = injected || message.role() == Role::System;
        self.messages.push(TranscriptEntry { index: self.messages.len(), message, injected });
    }

    fn leading(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().map(|entry| &entry.message).take_while(|message| message.role() == Role::System)
    }
}

impl fmt::Debug for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Transcript")
            .field("api", &self.api)
            .field("messages", &self.messages.len())
            .finish_non_exhaustive()
    }
}
