//! Recorded conversations, in the forms that agents and their logs save them in.

mod billed;
mod blocks;
mod body;
mod claude_code;
mod codex;
mod fields;
mod foreign;
mod form;
mod gemini_cli;
mod harness;
mod left_out;
mod opencode;
mod packed;
mod pi;
mod source;
mod torn;
mod tree;

use std::fmt;

pub use self::billed::BilledCalls;
use self::{left_out::LeftOut, source::SourceText};
use crate::{
    limits::Limit,
    log::Replayed,
    model::{
        Api, Role, Route, Usage,
        json::{self, Object, Raw, Text},
    },
    wire::{Header, Message, Request},
};

/// A recorded conversation: a request body or a bare array of messages in any wire form, or a session of
/// Claude Code, Codex, DeepSeek Harness, Gemini CLI, opencode or pi.
///
/// ```
/// use foldlog::{Api, Transcript};
///
/// let body = br#"{"system": "Be brief.", "messages": [{"role": "user", "content": "Hello"}]}"#;
/// let transcript = Transcript::parse(body)?;
/// assert_eq!(transcript.api(), Some(Api::Anthropic));
/// assert_eq!(transcript.entries()[0].message.text(), "Hello");
/// # Ok::<(), foldlog::replay::TranscriptError>(())
/// ```
#[derive(Clone)]
pub struct Transcript {
    api: Option<Api>,
    model: Option<String>,
    /// The part of the system prompt that the file keeps apart from the messages.
    system: Vec<Message>,
    tools: Vec<Text>,
    /// A body's fields that foldlog does not write itself.
    fields: Vec<(String, Raw)>,
    /// Every message, with the system messages that lead.
    messages: Vec<TranscriptEntry>,
    form: LogForm,
    left_out: LeftOut,
    /// Whether it is a fork's log whose copies of its parent's calls may have the time of the fork.
    has_retimed_copies: bool,
}

/// One message of a [`Transcript`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TranscriptEntry {
    /// Its place among the file's messages, from 0. Leading system messages count, and in a body
    /// so does each item of a Responses reply.
    pub index: usize,
    /// The message. One from a body or an array keeps its JSON text.
    pub message: Message,
    /// Whether it is context that the agent's harness added, and not the user's words.
    pub injected: bool,
    /// When it was logged, in milliseconds since 1970. For a reply, that is when its first part came.
    pub time_ms: Option<u64>,
    /// For a reply, what its provider reported when it was recorded.
    pub usage: Option<Usage>,
    /// Whether another log has the same call, so that a bill for both must leave this one out. See [`BilledCalls`].
    pub is_billed_elsewhere: bool,
}

impl TranscriptEntry {
    /// Whether it is a reply, for which a host would have sent a request.
    pub fn is_step(&self) -> bool {
        !self.injected && self.message.role() == Role::Assistant
    }

    /// What a replay logs of this reply's recording.
    pub(super) fn note(&self, has_failed: bool) -> Replayed {
        Replayed { usage: self.usage, is_billed_elsewhere: self.is_billed_elsewhere, has_failed, ..Replayed::default() }
    }
}

#[derive(Clone)]
enum LogForm {
    /// With every field of the body, and null in place of the messages.
    Body {
        fields: Raw,
        /// The field that lists the messages.
        list: &'static str,
    },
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
    /// Reads UTF-8 text in any of the forms, which is told from the content. The text may be packed with zstd.
    ///
    /// A log gives the conversation as it happened: its own checkpoints, rewrites, rewound branches and side
    /// chains are [left out](Self::left_out). So is a line that a crash has torn.
    pub fn parse(bytes: &[u8]) -> Result<Self, TranscriptError> {
        Self::parse_with_parents(bytes, |_| None)
    }

    /// The same for a log that may hold only what followed a fork, as Codex's can. `parent_log` is given the id
    /// with which the name of the parent's file ends, and returns that file's bytes if it finds the file.
    pub fn parse_with_parents(
        bytes: &[u8],
        parent_log: impl Fn(&str) -> Option<Vec<u8>>,
    ) -> Result<Self, TranscriptError> {
        let text = packed::unpack(bytes)?;
        let transcript = match SourceText::new(&text).and_then(|source| form::read(source, &parent_log)) {
            Err(error @ TranscriptError::Invalid { .. }) => {
                let mended = torn::mend(&text).ok_or(error)?;
                let mut transcript = form::read(SourceText::new(&mended.text)?, &parent_log)?;
                mended.add_note(&mut transcript.left_out);
                transcript
            }
            read => read?,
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

    /// What the file holds and the transcript does not, in words, each with how many there are.
    pub fn left_out(&self) -> impl Iterator<Item = (&str, usize)> {
        self.left_out.iter()
    }

    /// The part of [`left_out`](Self::left_out) that could not be read: torn lines, and a fork's missing parent.
    pub fn lost(&self) -> impl Iterator<Item = (&str, usize)> {
        self.left_out().filter(|(what, _)| what.starts_with(left_out::TORN_LINES) || *what == left_out::MISSING_PARENTS)
    }

    /// Puts `text` at the start of the system prompt that [`header`](Self::header) gives. Most logs lack theirs.
    #[must_use]
    pub fn with_system(mut self, text: impl AsRef<str>) -> Self {
        self.system.insert(0, Message::system(text));
        self
    }

    /// A header with the transcript's system prompt and tools.
    pub fn header(&self, route: Route) -> Header {
        let system = self.system.iter().chain(self.leading()).cloned().collect();
        Header { system, tools: self.tools.clone(), ..Header::new(route) }
    }

    /// The name and JSON of each further field of a body, such as `thinking`, for [`Header::field`].
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().map(|(name, value)| (name.as_str(), value.get()))
    }

    /// The messages after the system prompt.
    pub fn entries(&self) -> &[TranscriptEntry] {
        &self.messages[self.leading().count()..]
    }

    /// The transcript's JSON with the messages of `request` in place of its entries. A body keeps
    /// its other fields and an array stays an array. A log becomes the request's own body, and so does
    /// anything if the request is in another wire form.
    pub fn to_json_with(&self, request: &Request) -> String {
        // What belongs to no form is written alike for OpenAI chat and for Anthropic.
        let forms = self.api.map_or([Api::OpenAi, Api::Anthropic], |api| [api; 2]);
        if !forms.contains(&request.route().api) {
            return request.to_json();
        }
        // A Responses reply is several entries of the list.
        let entries = |message| json::array(Message::raw(message)).unwrap_or_else(|| vec![message.raw()]);
        let messages: Vec<_> = self.leading().chain(request.messages()).flat_map(entries).collect();
        let json = match &self.form {
            LogForm::Body { fields, list } => {
                json::raw(&Object::parse(fields).unwrap_or_default().with(list, &messages))
            }
            LogForm::Array => json::raw(&messages),
            LogForm::Log => return request.to_json(),
        };
        Box::<str>::from(json).into()
    }

    fn new(form: LogForm, api: Option<Api>) -> Self {
        let left_out = LeftOut::default();
        Self {
            api,
            model: None,
            system: Vec::new(),
            tools: Vec::new(),
            fields: Vec::new(),
            messages: Vec::new(),
            form,
            left_out,
            has_retimed_copies: false,
        }
    }

    fn push(&mut self, message: Message, injected: bool) -> &mut TranscriptEntry {
        let index = self.messages.len();
        let injected = injected || message.role() == Role::System;
        self.messages.push(TranscriptEntry {
            index,
            message,
            injected,
            time_ms: None,
            usage: None,
            is_billed_elsewhere: false,
        });
        &mut self.messages[index]
    }

    fn push_first(&mut self, system: Message) {
        self.push(system, true);
        self.messages.rotate_right(1);
        for (index, entry) in self.messages.iter_mut().enumerate() {
            entry.index = index;
        }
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
