//! What one record of a Claude Code log adds to the conversation.

use serde_json::{json, value::RawValue};

use crate::{
    model::{
        Api, Role, Usage,
        json::{self, Object},
    },
    replay::transcript::{fields, left_out::FAILED_REPLIES, source::RecordFault},
    wire::Message,
};

/// The model named in replies that Claude Code wrote itself, such as the text of an API error.
const NO_MODEL: &str = "<synthetic>";
/// How the texts begin that Claude Code adds in the user's name, with no flag to say so.
const INJECTED: &[&str] = &[
    "<bash-stderr>",
    "<bash-stdout>",
    "<ide_opened_file>",
    "<ide_selection>",
    "<local-command-caveat>",
    "<local-command-stderr>",
    "<local-command-stdout>",
    "<system-reminder>",
    "<task-notification>",
    "[Request interrupted by user",
];
/// Attachments that are not sent as messages.
const UNSENT: &[&str] = &["prompt_snapshot", "session_context"];

pub(super) enum Record {
    Said(MessagePiece),
    /// Something that cannot be sent, and what to call it.
    LeftOut(String),
    Nothing,
}

/// A message, or part of one.
pub(super) struct MessagePiece {
    pub(super) message: Message,
    pub(super) origin: RecordOrigin,
    pub(super) injected: bool,
    pub(super) time_ms: Option<u64>,
    /// The id that all the records of one reply share.
    pub(super) reply: Option<String>,
    pub(super) model: Option<String>,
    pub(super) usage: Option<Usage>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RecordOrigin {
    Message,
    Summary,
    Attachment,
    /// An attachment with what was typed while the agent worked.
    QueuedCommand,
    /// The same text, as the queue logged it.
    Queue,
}

impl Record {
    pub(super) fn of_message(record: &Object) -> Result<Self, RecordFault> {
        let logged = record.get("message").and_then(Object::parse).ok_or("the record needs a `message` object")?;
        let model = logged.string("model");
        if model.as_deref() == Some(NO_MODEL) {
            return Ok(Self::LeftOut(FAILED_REPLIES.into()));
        }
        // A logged reply also has the response's id and usage, which a request must not.
        let sent = Object::default().with("role", &logged.get("role")).with("content", &logged.get("content"));
        let origin = if record.is_true("isCompactSummary") { RecordOrigin::Summary } else { RecordOrigin::Message };
        let mut piece = MessagePiece::new(record, &sent, origin)?;
        match piece.message.role() {
            Role::Assistant => {
                piece.reply = logged.string("id");
                piece.model = model;
                piece.usage = logged.get("usage").and_then(fields::usage);
            }
            Role::User => piece.injected |= origin == RecordOrigin::Summary || is_not_the_users(record),
            _ => {}
        }
        Ok(Self::Said(piece))
    }

    pub(super) fn of_attachment(record: &Object) -> Result<Self, RecordFault> {
        let attachment = fields::object(record, "attachment")?;
        let kind = fields::string(&attachment, "type")?;
        if kind == "queued_command" {
            let prompt = attachment.get("prompt").ok_or("a queued command needs a `prompt`")?;
            let mut piece = MessagePiece::new(record, &user_message(prompt), RecordOrigin::QueuedCommand)?;
            let is_prompt = attachment.string("commandMode").is_none_or(|mode| mode == "prompt");
            piece.injected |= !is_prompt || is_not_the_users(&attachment);
            return Ok(Self::Said(piece));
        }
        let mut blocks = Vec::new();
        for rendered in fields::objects(record, "rendered")? {
            let Some(content) = rendered.get("content") else { continue };
            match json::array(content) {
                Some(several) => blocks.extend(several.into_iter().map(ToOwned::to_owned)),
                None => blocks.push(json::raw(&json!({ "type": "text", "text": json::string(content) }))),
            }
        }
        if !blocks.is_empty() {
            let piece = MessagePiece::new(record, &user_message(&json::raw(&blocks)), RecordOrigin::Attachment)?;
            return Ok(Self::Said(MessagePiece { injected: true, ..piece }));
        }
        if UNSENT.contains(&kind.as_str()) {
            return Ok(Self::Nothing);
        }
        Ok(Self::LeftOut(format!("attachments of the kind `{kind:.40}`")))
    }

    pub(super) fn of_queue(record: &Object, content: &RawValue) -> Result<Self, RecordFault> {
        MessagePiece::new(record, &user_message(content), RecordOrigin::Queue).map(Self::Said)
    }
}

impl MessagePiece {
    fn new(record: &Object, sent: &Object, origin: RecordOrigin) -> Result<Self, RecordFault> {
        let message = Message::parse(json::raw(sent).get())?;
        if message.api().is_some_and(|api| api != Api::Anthropic) {
            return Err("the record's message is not in Anthropic form".into());
        }
        let injected = message.role() == Role::User && is_all_injected(sent);
        let time_ms = fields::time_ms(record)?;
        Ok(Self { message, origin, injected, time_ms, reply: None, model: None, usage: None })
    }
}

fn user_message(content: &RawValue) -> Object<'static> {
    Object::default().with("role", "user").with("content", content)
}

fn is_not_the_users(owner: &Object) -> bool {
    owner.is_true("isMeta") || fields::string_at(owner, &["origin", "kind"]).is_some_and(|kind| kind != "human")
}

fn is_all_injected(message: &Object) -> bool {
    let is_injected = |text: Option<String>| text.is_some_and(|text| fields::opens_with(&text, INJECTED));
    match fields::objects(message, "content") {
        Ok(blocks) => !blocks.is_empty() && blocks.iter().all(|block| is_injected(block.string("text"))),
        Err(_) => is_injected(message.string("content")),
    }
}
