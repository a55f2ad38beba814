//! Splits a request body of any form into what a session is made of.

use serde_json::value::RawValue;

use super::{Message, blocks, form, part::shape, responses, tool};
use crate::{
    limits,
    model::{
        Api, MessageError, Role,
        json::{self, Fields, Raw, Text},
    },
};

/// A request body, read.
pub(crate) struct Body {
    /// Its form. It is `None` if chat and Anthropic would both write it so.
    pub(crate) api: Option<Api>,
    /// A Gemini body has none, because the model is in the URL.
    pub(crate) model: Option<String>,
    #[allow(dead_code, reason = "a transcript is replayed with the cap of its route")]
    pub(crate) max_output: Option<u64>,
    /// The system prompt that stands apart from the messages. Others may lead `messages`.
    pub(crate) system: Option<Message>,
    pub(crate) tools: Vec<Text>,
    /// Each message, with the index of its first entry in the body's list. The items of one Responses
    /// reply are one message.
    pub(crate) messages: Vec<(usize, Message)>,
    /// The fields that foldlog does not write itself, each fit for `Header::set_field`.
    pub(crate) fields: Vec<(String, Raw)>,
}

/// Why a body cannot be read.
pub(crate) struct BodyError<'a> {
    /// The value at fault, which is a slice of the body's text.
    pub(crate) at: &'a RawValue,
    /// Its index in the list of messages, if it is one.
    pub(crate) message: Option<usize>,
    pub(crate) cause: MessageError,
}

/// Where a form keeps the pieces of a body.
pub(crate) struct Envelope<'a> {
    /// The key of the list of messages.
    pub(super) list: &'static str,
    /// The system prompt as it stands in the body, and as the JSON of a message.
    pub(super) system: Option<(&'a RawValue, Raw)>,
    pub(super) max_output: Option<u64>,
    /// Fields whose value is to be this in place of the body's.
    pub(super) replaced: Vec<(&'static str, Raw)>,
}

/// Reads a request body. It is `Ok(None)` if `json` is not one in any form.
pub(crate) fn read_body(json: &RawValue) -> Result<Option<Body>, BodyError<'_>> {
    let Some(mut fields) = json::fields(json.get()) else { return Ok(None) };
    fields.retain(|_, value| value.get() != "null");
    let Some((form, envelope)) = form::all().find_map(|form| Some((form, form.read_body(&fields)?))) else {
        return Ok(None);
    };
    let system = envelope.system.map(|(at, message)| Message::parse(message.get()).map_err(|cause| fault(at, cause)));
    let mut body = Body {
        api: None,
        model: fields.get("model").and_then(|model| json::string(model)),
        max_output: envelope.max_output,
        system: system.transpose()?,
        tools: read_tools(&fields)?,
        messages: read_messages(fields[envelope.list], envelope.list)?,
        fields: Vec::new(),
    };
    body.api = match form.rules().api {
        // Chat reads every body with `messages` that has no sign of Anthropic's in its envelope.
        Api::OpenAi => hinted_api(&body.tools, body.messages.iter().map(|(_, message)| message)),
        api => Some(api),
    };
    for (name, value) in fields.iter().filter(|(name, _)| !form.rules().own_fields.contains(&name.as_str())) {
        if envelope.replaced.iter().all(|(key, _)| key != name) {
            body.fields.push((name.clone(), json::compact(value.get()).map_err(|cause| fault(value, cause))?));
        }
    }
    for (name, value) in envelope.replaced {
        body.fields.push((name.into(), json::compact(value.get()).map_err(|cause| fault(json, cause))?));
    }
    Ok(Some(body))
}

/// The form of a conversation, by its calls and results, or else by whatever else only one form has.
pub(crate) fn hinted_api<'a>(tools: &[Text], messages: impl Iterator<Item = &'a Message> + Clone) -> Option<Api> {
    let of_tool = |definition: &Text| {
        let (form, functions) = tool::read(&definition.0)?;
        functions.first().map(|_| form.rules().api)
    };
    let has_system = || messages.clone().any(|message| message.role() == Role::System).then_some(Api::OpenAi);
    (messages.clone().find_map(Message::api))
        .or_else(|| tools.iter().find_map(of_tool))
        .or_else(|| messages.clone().find_map(Message::written_in))
        .or_else(has_system)
}

/// Makes one message of each unbroken run of Responses items that the model wrote. Each message comes
/// with the index of its first entry in `messages`. Those of other forms are left as they are.
pub(crate) fn join_replies(messages: Vec<Message>) -> Vec<(usize, Message)> {
    let is_item = |message: &Message| message.written_in() == Some(Api::Responses);
    let may_join = |message: &Message| message.role() == Role::Assistant && (is_item(message) || message.is_plain());
    let mut joined = Vec::new();
    let mut index = 0;
    for run in messages.chunk_by(|one, next| may_join(one) && may_join(next)) {
        if may_join(&run[0]) && run.iter().any(is_item) {
            joined.push((index, Message::built(&run.iter().flat_map(responses::items).collect::<Vec<_>>())));
        } else {
            joined.extend((index..).zip(run.iter().cloned()));
        }
        index += run.len();
    }
    joined
}

fn fault(at: &RawValue, cause: MessageError) -> BodyError<'_> {
    BodyError { at, message: None, cause }
}

/// The entries of a list, which are counted before any memory is set aside for them.
fn entries<'a>(list: &'a RawValue, name: &str) -> Result<Vec<&'a RawValue>, BodyError<'a>> {
    let not_a_list = || fault(list, shape(format!("`{name}` must be an array")));
    let counted: Vec<serde::de::IgnoredAny> = serde_json::from_str(list.get()).map_err(|_| not_a_list())?;
    limits::TRANSCRIPT_ENTRIES.check(counted.len()).map_err(|limit| fault(list, limit.into()))?;
    json::array(list).ok_or_else(not_a_list)
}

fn read_messages<'a>(list: &'a RawValue, name: &str) -> Result<Vec<(usize, Message)>, BodyError<'a>> {
    // Responses takes a string for a conversation of one user message.
    if name == responses::LIST && list.get().starts_with('"') {
        let message = Message::parse(blocks::with_content("user", list).get());
        return Ok(vec![(0, message.map_err(|cause| fault(list, cause))?)]);
    }
    let read = |(index, at): (usize, &'a RawValue)| {
        Message::parse(at.get()).map_err(|cause| BodyError { at, message: Some(index), cause })
    };
    Ok(join_replies(entries(list, name)?.into_iter().enumerate().map(read).collect::<Result<_, _>>()?))
}

fn read_tools<'a>(fields: &Fields<'a>) -> Result<Vec<Text>, BodyError<'a>> {
    let Some(list) = fields.get("tools") else { return Ok(Vec::new()) };
    let read = |(index, definition): (usize, &'a RawValue)| {
        if !definition.get().starts_with('{') {
            return Err(fault(definition, shape(format!("tool {index}: a tool definition must be a JSON object"))));
        }
        json::compact(definition.get()).map(Text).map_err(|cause| fault(definition, cause))
    };
    entries(list, "tools")?.into_iter().enumerate().map(read).collect()
}

/// The first of these fields that holds a count.
pub(super) fn count_in(fields: &Fields, keys: &[&str]) -> Option<u64> {
    keys.iter().find_map(|key| fields.get(*key)?.get().parse().ok())
}
