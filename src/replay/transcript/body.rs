//! Request bodies of any wire form, and bare arrays of messages.

use serde_json::value::RawValue;

use super::{
    LogForm, Transcript, TranscriptError, foreign,
    source::{SourceText, counted},
};
use crate::{
    model::{
        MessageError,
        json::{self, Object, Text},
    },
    wire::{self, BodyError, Message},
};

/// The fields in which the wire forms list their messages.
const LISTS: [&str; 3] = ["messages", "input", "contents"];
/// Fields by which a Responses body names a history that the provider keeps.
const STORED_HISTORY: [&str; 2] = ["previous_response_id", "conversation"];
const NO_LIST: &str = "it has no list of messages";

pub(super) fn read(source: SourceText, value: &RawValue, fields: Object) -> Result<Transcript, TranscriptError> {
    let found = LISTS.into_iter().find_map(|key| Some((key, counted(fields.get(key)?))));
    let (key, list) = found.ok_or_else(|| source.unknown_form(value, NO_LIST))?;
    let list = list?;
    let listed = json::array(list);
    // Data sets have a text called `input` too.
    if listed.is_none() && key != "messages" && fields.get("model").is_none() {
        return Err(source.unknown_form(value, NO_LIST));
    }
    let listed = listed.unwrap_or_default();
    foreign::check(source, &listed)?;
    let body = wire::read_body(value).map_err(|BodyError { at, message, cause }| match message {
        Some(index) => source.fault_in_message(index, at, cause),
        None => source.fault(at, cause),
    })?;
    let body = body.ok_or_else(|| source.unknown_form(value, NO_LIST))?;

    let form = LogForm::Body { fields: json::raw(&fields.clone().with(key, &())), list: key };
    let mut transcript = Transcript::new(form, body.api);
    transcript.model = body.model;
    transcript.system.extend(body.system);
    transcript.tools = body.tools;
    transcript.fields = body.fields;
    if STORED_HISTORY.iter().any(|key| fields.get(key).is_some()) {
        transcript.left_out.add("histories that only the provider has", 1);
    }
    add_messages(source, &listed, body.messages, &mut transcript)?;
    Ok(transcript)
}

pub(super) fn read_array(source: SourceText, value: &RawValue) -> Result<Transcript, TranscriptError> {
    let listed = json::array(value).ok_or_else(|| source.unknown_form(value, NO_LIST))?;
    foreign::check(source, &listed)?;
    let parse = |(index, json): (usize, &&RawValue)| {
        Message::parse(json.get()).map_err(|error| source.fault_in_message(index, json, error))
    };
    let messages = listed.iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
    let mut transcript = Transcript::new(LogForm::Array, wire::hinted_api(&[], messages.iter()));
    add_messages(source, &listed, wire::join_replies(messages), &mut transcript)?;
    Ok(transcript)
}

/// Each of `messages` has the index in `listed` at which it starts. Their calls and results settle the form.
fn add_messages(
    source: SourceText,
    listed: &[&RawValue],
    messages: Vec<(usize, Message)>,
    transcript: &mut Transcript,
) -> Result<(), TranscriptError> {
    let mut first_api = None;
    for (index, message) in messages {
        if let Some(api) = message.api() {
            let first = *first_api.get_or_insert(api);
            if api != first {
                let cause = format!("tool calls and results in {first:?} form are mixed with ones in {api:?} form");
                return Err(source.fault_in_message(index, listed[index], cause));
            }
        }
        transcript.push(message, false).index = index;
    }
    transcript.api = first_api.or(transcript.api);
    Ok(())
}

pub(super) fn system(content: &RawValue) -> Result<Message, MessageError> {
    Message::parse(json::raw(&Object::default().with("role", "system").with("content", content)).get())
}

pub(super) fn tool(definition: &RawValue) -> Result<Text, MessageError> {
    if !definition.get().starts_with('{') {
        return Err(MessageError::Shape("a tool definition must be a JSON object".into()));
    }
    json::compact(definition.get()).map(Text)
}
