//! Splits a request body of any form into what a session is made of.

use std::ops::Range;

use serde_json::value::RawValue;

use super::{Form, Message, blocks, form, part::shape, responses, tool};
use crate::{
    limits,
    model::{
        Api, MessageError, Role,
        json::{self, Fields, Object, Raw, Text},
    },
};

/// A request body, read.
pub(crate) struct Body {
    /// Its form. It is `None` if chat and Anthropic would both write it so.
    pub(crate) api: Option<Api>,
    /// A Gemini body has none, because the model is in the URL.
    pub(crate) model: Option<String>,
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

/// A request body, split into pieces that are not parsed yet.
pub(crate) struct Pieces<'a> {
    pub(crate) form: &'static dyn Form,
    /// All its fields, as they were written.
    pub(crate) fields: Object<'a>,
    envelope: Envelope<'a>,
    list: &'a RawValue,
    /// The entries of its list of messages. It has none if that is a string.
    pub(crate) entries: Vec<&'a RawValue>,
    pub(crate) tools: Vec<&'a RawValue>,
    /// The length of its JSON.
    pub(crate) bytes: usize,
}

impl<'a> Pieces<'a> {
    /// It is `Ok(None)` if `json` is not a request body in any of `forms`.
    pub(crate) fn of(
        json: &'a str,
        forms: impl IntoIterator<Item = &'static dyn Form>,
    ) -> Result<Option<Self>, BodyError<'a>> {
        let Some(all) = json::fields(json) else { return Ok(None) };
        let mut given = all.clone();
        given.retain(|_, value| value.get() != "null");
        let Some((form, envelope)) = forms.into_iter().find_map(|form| Some((form, form.read_body(&given)?))) else {
            return Ok(None);
        };
        let tools = match given.get("tools") {
            None => Vec::new(),
            // Gemini takes one entry without the list round it.
            Some(only) if form.rules().api == Api::Gemini && only.get().starts_with('{') => vec![*only],
            Some(list) => entries(list, "tools")?,
        };
        // Responses takes a string for a conversation of one user message.
        let list = given[envelope.list];
        let is_string = envelope.list == responses::LIST && list.get().starts_with('"');
        let entries = if is_string { Vec::new() } else { entries(list, envelope.list)? };
        Ok(Some(Self { form, fields: Object::of(all), envelope, list, entries, tools, bytes: json.len() }))
    }

    /// The field that lists the messages.
    pub(crate) fn list_name(&self) -> &'static str {
        self.envelope.list
    }

    /// The length of the JSON of all but the list of messages.
    pub(crate) fn opening_bytes(&self) -> usize {
        self.bytes - self.list.get().len()
    }

    /// The system prompt, if that stands apart from the list.
    pub(crate) fn system(&self) -> Option<&'a RawValue> {
        self.envelope.system.as_ref().map(|(at, _)| *at)
    }

    /// The cap on the reply.
    pub(crate) fn cap(&self) -> Option<u64> {
        self.envelope.max_output
    }

    /// Reads all but the messages.
    pub(crate) fn read_opening(&self) -> Result<Body, BodyError<'a>> {
        let Envelope { system, replaced, .. } = &self.envelope;
        let system =
            system.as_ref().map(|(at, message)| Message::parse(message.get()).map_err(|cause| fault(at, cause)));
        let is_further =
            |name: &&str| !self.form.rules().own_fields.contains(name) && replaced.iter().all(|(key, _)| key != name);
        let further = self.fields.keys().filter(is_further).filter_map(|name| Some((name, self.fields.get(name)?)));
        let further = further.chain(replaced.iter().map(|(name, value)| (*name, &**value)));
        let compact = |(name, value): (&str, &RawValue)| match json::compact(value.get()) {
            Ok(value) => Ok((name.to_owned(), value)),
            Err(cause) => Err(fault(self.fields.borrowed(name).unwrap_or(self.list), cause)),
        };
        Ok(Body {
            api: Some(self.form.rules().api),
            model: self.fields.string("model"),
            system: system.transpose()?,
            tools: self.tools.iter().copied().enumerate().map(read_tool).collect::<Result<_, _>>()?,
            messages: Vec::new(),
            fields: further.map(compact).collect::<Result<_, _>>()?,
        })
    }

    fn read_messages(&self) -> Result<Vec<(usize, Message)>, BodyError<'a>> {
        if self.list.get().starts_with('"') {
            let message = Message::parse(blocks::with_content("user", self.list).get());
            return Ok(vec![(0, message.map_err(|cause| fault(self.list, cause))?)]);
        }
        let read = |(index, at): (usize, &'a RawValue)| {
            Message::parse(at.get()).map_err(|cause| BodyError { at, message: Some(index), cause })
        };
        Ok(join_replies(self.entries.iter().copied().enumerate().map(read).collect::<Result<_, _>>()?))
    }
}

/// Reads a request body. It is `Ok(None)` if `json` is not one in any form.
pub(crate) fn read_body(json: &RawValue) -> Result<Option<Body>, BodyError<'_>> {
    let Some(pieces) = Pieces::of(json.get(), form::all())? else { return Ok(None) };
    let mut body = pieces.read_opening()?;
    body.messages = pieces.read_messages()?;
    // Chat reads every body with `messages` that has no sign of Anthropic's in its envelope.
    if body.api == Some(Api::OpenAi) {
        body.api = hinted_api(&body.tools, body.messages.iter().map(|(_, message)| message));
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

/// Whether an entry of a list makes one message with those beside it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Joining {
    Never,
    /// It is the model's words in a shape that other forms have too.
    WithItem,
    /// It is a Responses item that the model wrote.
    Item,
}

impl Joining {
    pub(crate) fn of(entry: &Message) -> Self {
        // What the provider has compacted is no part of the reply that follows it.
        let is_compaction = || entry.object().string("type").is_some_and(|kind| kind.starts_with("compaction"));
        match entry.role() {
            Role::Assistant if entry.written_in() == Some(Api::Responses) && !is_compaction() => Self::Item,
            Role::Assistant if entry.is_plain() => Self::WithItem,
            _ => Self::Never,
        }
    }
}

/// The entries of each message in a list. Each unbroken run of Responses items that the model wrote is one.
pub(crate) fn runs(entries: &[Joining]) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let mut start = 0;
    for run in entries.chunk_by(|one, next| *one != Joining::Never && *next != Joining::Never) {
        let all = start..start + run.len();
        start = all.end;
        if run.contains(&Joining::Item) { runs.push(all) } else { runs.extend(all.map(|index| index..index + 1)) }
    }
    runs
}

/// Makes one message of each such run. Each message comes with the index of its first entry.
pub(crate) fn join_replies(entries: Vec<Message>) -> Vec<(usize, Message)> {
    let joining: Vec<_> = entries.iter().map(Joining::of).collect();
    let join = |run: Range<usize>| match &entries[run.clone()] {
        [only] if joining[run.start] != Joining::Item => (run.start, only.clone()),
        items => (run.start, Message::built(&items.iter().flat_map(responses::items).collect::<Vec<_>>())),
    };
    runs(&joining).into_iter().map(join).collect()
}

fn fault(at: &RawValue, cause: MessageError) -> BodyError<'_> {
    BodyError { at, message: None, cause }
}

/// The entries of a list, which are counted before any memory is set aside for them.
fn entries<'a>(list: &'a RawValue, name: &str) -> Result<Vec<&'a RawValue>, BodyError<'a>> {
    let not_a_list = || fault(list, shape(format!("`{name}` must be an array")));
    // A list has no more entries than commas, and those are far quicker to count.
    if memchr::memchr_iter(b',', list.get().as_bytes()).count() >= limits::TRANSCRIPT_ENTRIES.max {
        let counted: Vec<serde::de::IgnoredAny> = serde_json::from_str(list.get()).map_err(|_| not_a_list())?;
        limits::TRANSCRIPT_ENTRIES.check(counted.len()).map_err(|limit| fault(list, limit.into()))?;
    }
    json::array(list).ok_or_else(not_a_list)
}

fn read_tool((index, definition): (usize, &RawValue)) -> Result<Text, BodyError<'_>> {
    if !definition.get().starts_with('{') {
        return Err(fault(definition, shape(format!("tool {index}: a tool definition must be a JSON object"))));
    }
    json::compact(definition.get()).map(Text).map_err(|cause| fault(definition, cause))
}

/// The first of these fields that holds a count.
pub(super) fn count_in(fields: &Fields, keys: &[&str]) -> Option<u64> {
    keys.iter().find_map(|key| fields.get(*key)?.get().parse().ok())
}
