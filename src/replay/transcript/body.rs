//! Request bodies of either API, and bare arrays of messages.

use serde_json::value::RawValue;

use super::{
    Form, Transcript, TranscriptError, foreign, form,
    source::{Source, counted},
};
use crate::{
    model::{
        Api, MessageError,
        json::{self, Object, Text},
    },
    wire::Message,
};

/// Reads `value`, whose fields are `body` if it is an object.
pub(super) fn read(source: Source, value: &RawValue, body: Option<Object>) -> Result<Transcript, TranscriptError> {
    let mut transcript = Transcript::new(Form::Array, None);
    let messages = match body.as_ref().and_then(|body| body.get("messages")) {
        Some(list) => json::array(counted(list)?).ok_or_else(|| source.fault(list, "`messages` must be an array"))?,
        None => json::array(value).ok_or_else(|| form::unknown(source, value, "it has no list of messages"))?,
    };
    foreign::check(source, &messages)?;
    for (index, json) in messages.into_iter().enumerate() {
        let message = Message::parse(json.get()).map_err(|error| source.fault_in_message(index, json, error))?;
        if message.api().is_some_and(|api| *transcript.api.get_or_insert(api) != api) {
            let cause = "tool calls and results in OpenAI form are mixed with ones in Anthropic form";
            return Err(source.fault_in_message(index, json, cause));
        }
        transcript.push(message, false);
    }
    if let Some(body) = body {
        read_fields(source, body, &mut transcript)?;
    }
    transcript.api = transcript.api.or_else(|| hinted_api(&transcript));
    Ok(transcript)
}

fn read_fields(source: Source, body: Object, transcript: &mut Transcript) -> Result<(), TranscriptError> {
    transcript.model = body.string("model");
    if let Some(content) = body.get("system") {
        let message = system(content).map_err(|error| source.fault(content, format!("`system`: {error}")))?;
        transcript.system.push(message);
    }
    if let Some(tools) = body.get("tools") {
        let tools = json::array(counted(tools)?).ok_or_else(|| source.fault(tools, "`tools` must be an array"))?;
        for (index, json) in tools.into_iter().enumerate() {
            transcript.tools.push(tool(json).map_err(|error| source.fault(json, format!("tool {index}: {error}")))?);
        }
    }
    transcript.form = Form::Body(json::raw(&body.with("messages", &())));
    Ok(())
}

pub(super) fn system(content: &RawValue) -> Result<Message, MessageError> {
    Message::parse(json::raw(&Object::default().with("role", "system").with("content", content)).get())
}

pub(super) fn tool(definition: &RawValue) -> Result<Text, MessageError> {
    match definition.get().starts_with('{') {
        true => json::compact(definition.get()).map(Text),
        false => Err(MessageError::Shape("a tool definition must be a JSON object".into())),
    }
}

/// The form of a conversation with no tool use, by whatever else only one API has.
fn hinted_api(transcript: &Transcript) -> Option<Api> {
    let messages = transcript.messages.iter().map(|entry| &entry.message);
    (transcript.system.first().and(Some(Api::Anthropic)))
        .or_else(|| crate::wire::hinted_api(&transcript.tools, messages))
}
