//! Gemini's `generateContent`. A message is a `role` and a list of `parts`, which have no type.

mod content;
mod served;
mod splice;
mod stream;
mod tools;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json, value::RawValue};

pub(super) use self::content::is_content;
use self::content::{CALL, RESPONSE, SIGNATURE, content, field, key_in, parts_of, text_part};
use super::{
    Answer, Block, Endpoint, Form, FormRules, Message, Neighbours, Part, Reply, Request,
    body::Envelope,
    cache::Marks,
    edit::Changes,
    media::{Media, MediaSource},
    part::{Parsed, arguments_object},
    stream::Gather,
    tool::Tool,
};
use crate::model::{
    Api, MessageError, Role,
    json::{self, Fields, Object, Raw},
    known,
};

const RULES: FormRules = FormRules {
    api: Api::Gemini,
    vendor: "gemini",
    required_cap: None,
    tariff: known::PLAIN,
    has_system_role: false,
    has_system_options: false,
    may_need_alternation: false,
    input_must_lead: true,
    signs_thinking: false,
    media_in_results: true,
    media_costs: known::GEMINI_MEDIA,
    moves_unknown_blocks: false,
    fits_results: true,
    cache_marks: Marks::None,
    key_header: ("x-goog-api-key", ""),
    http_headers: &[],
    own_fields: &["model", "contents", "systemInstruction", "system_instruction", "tools", "generation_config"],
    not_for_summaries: &[
        &[CONFIG, "responseMimeType"],
        &[CONFIG, "responseSchema"],
        &[CONFIG, "responseJsonSchema"],
        &[CONFIG, "responseModalities"],
        &[CONFIG, "stopSequences"],
        &[CONFIG, "candidateCount"],
        &[CONFIG, CAP],
    ],
    tool_fields: &["toolConfig", "tool_config"],
};

const CONFIG: &str = "generationConfig";
const CAP: &str = "maxOutputTokens";
/// What Google's guide says to send for a call that Gemini did not sign.
pub(super) const STAND_IN_SIGNATURE: &str = "skip_thought_signature_validator";
/// Files that were uploaded to Gemini are here, where no other provider can read them.
const UPLOADS: &str = "https://generativelanguage.googleapis.com/";
/// What must be escaped in a model's name, so that it stays one segment of the path.
const NOT_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');

pub(super) struct Gemini;

impl Form for Gemini {
    fn rules(&self) -> &'static FormRules {
        &RULES
    }

    fn read(&self, json: &RawValue) -> Result<Parsed, MessageError> {
        content::read(json)
    }

    fn edit(&self, message: &Message, changes: Changes) -> Raw {
        content::edit(message, changes)
    }

    fn mend(&self, message: &Message) -> Raw {
        content::mend(message)
    }

    /// Responses follow their calls in order, so ids may repeat or be missing.
    fn with_ids(&self, message: &Message, _ids: &[String]) -> Message {
        message.clone()
    }

    fn write(&self, role: Role, parts: &[Part]) -> Message {
        let write = |part: &Part| match part {
            Part::Block(block) => Some(block.to_json(text_part)),
            Part::Call(call) => {
                let function = Object::default().with("id", &call.id).with("name", &call.name);
                let function = function.with("args", &arguments_object(&call.arguments));
                Some(json::raw(&Object::default().with(CALL, &function)))
            }
            Part::Reasoning { .. } | Part::Result { .. } => None,
        };
        let role = match role {
            Role::System => "system",
            Role::User | Role::Tool => "user",
            Role::Assistant => "model",
        };
        Message::built(&content(role, &parts.iter().filter_map(write).collect::<Vec<_>>()))
    }

    /// The function's name is not known here. The id stands for it until the result is fitted to its call.
    fn write_result(&self, id: &str, blocks: &[Block], failed: bool) -> Message {
        let (media, texts): (Vec<_>, Vec<_>) = blocks.iter().partition(|block| block.is_media());
        let text = texts.into_iter().map(Block::to_plain_text).collect::<Vec<_>>().join("\n");
        let response = Object::default().with("id", id).with("name", id);
        let mut response = response.with("response", &content::response(&text, failed));
        if !media.is_empty() {
            response = response.with("parts", &media.iter().map(|block| block.to_json(text_part)).collect::<Vec<_>>());
        }
        Message::built(&content("user", &[Object::default().with(RESPONSE, &response)]))
    }

    fn read_media(&self, block: &Object) -> Option<Media> {
        let string = |owner: &Object, key| field(owner, key).and_then(json::string);
        if let Some(inline) = field(block, "inlineData").and_then(Object::parse) {
            // The Python SDK writes base64 in its URL-safe alphabet, which only Google takes.
            let data = inline.string("data").unwrap_or_default().replace('-', "+").replace('_', "/");
            return Some(Media::base64(&string(&inline, "mimeType").unwrap_or_default(), data));
        }
        let file = field(block, "fileData").and_then(Object::parse)?;
        let url = string(&file, "fileUri").filter(|url| !url.starts_with(UPLOADS));
        Some(Media::at(url, &string(&file, "mimeType").unwrap_or_default()))
    }

    fn write_media(&self, media: &Media, role: Role) -> Option<Raw> {
        let part = match (&media.source, role) {
            (MediaSource::Private, _) | (_, Role::System) | (MediaSource::Url(_), Role::Tool) => return None,
            (MediaSource::Base64(data), _) => json!({ "inlineData": { "mimeType": media.mime, "data": data } }),
            (MediaSource::Url(url), _) => json!({ "fileData": { "mimeType": media.mime, "fileUri": url } }),
        };
        Some(json::raw(&part))
    }

    /// From Gemini 3 on, the first call of a reply must have a signature.
    fn prepare_reply(&self, reply: Message, _neighbours: Neighbours) -> Option<Message> {
        if reply.call_ids().is_empty() {
            return Some(reply).filter(|reply| !reply.is_blank());
        }
        let object = reply.object();
        let mut parts = parts_of(&object);
        let first_call = parts.iter_mut().find(|part| field(part, CALL).is_some())?;
        if field(first_call, SIGNATURE).is_some() {
            return Some(reply.clone());
        }
        *first_call = first_call.clone().with(&key_in(first_call, SIGNATURE), STAND_IN_SIGNATURE);
        Some(Message::built(&object.clone().with("parts", &parts)))
    }

    fn without_signatures(&self, reply: &Message) -> Option<Message> {
        let object = reply.object();
        let unsigned = parts_of(&object).into_iter().map(|part| {
            let key = key_in(&part, SIGNATURE);
            part.without(&key)
        });
        let parts: Vec<_> = unsigned.filter(|part| part.keys().next().is_some()).collect();
        Some(Message::built(&object.clone().with("parts", &parts)))
    }

    fn split_results(&self, message: &Message) -> Vec<Message> {
        let object = message.object();
        let responses = parts_of(&object).into_iter().filter(|part| field(part, RESPONSE).is_some());
        responses.map(|part| Message::built(&content("user", &[part]))).collect()
    }

    /// Responses come in the order of their calls, each with its call's id and name and with nothing beside them.
    fn takes_results_whole(&self, reply: &Message, results: &Message) -> bool {
        let object = results.object();
        let parts = parts_of(&object);
        let fits = |(index, part): (usize, &Object)| {
            let response = field(part, RESPONSE).and_then(Object::parse).unwrap_or_default();
            let id = (!reply.lacks_id(index)).then(|| &*reply.call_ids()[index]);
            response.string("name").as_deref() == reply.function_name(index) && response.string("id").as_deref() == id
        };
        object.string("role").as_deref() == Some("user")
            && parts.len() == reply.call_ids().len()
            && parts.iter().enumerate().all(fits)
    }

    fn answer(&self, reply: &Message, mut answers: Vec<Answer>) -> Vec<Message> {
        answers.sort_by_key(|answer| answer.call);
        let fitted = |answer: &Answer| {
            let message = answer.result.object();
            let part = parts_of(&message).pop()?;
            let response = Object::parse(field(&part, RESPONSE)?)?.with("name", reply.function_name(answer.call)?);
            let response = if reply.lacks_id(answer.call) {
                response.without("id")
            } else {
                response.with("id", &reply.call_ids()[answer.call])
            };
            Some(json::raw(&part.clone().with(&key_in(&part, RESPONSE), &response)))
        };
        vec![Message::built(&content("user", &answers.iter().filter_map(fitted).collect::<Vec<_>>()))]
    }

    fn read_tools(&self, definition: &Object) -> Option<Vec<Tool>> {
        tools::read(definition)
    }

    fn write_tool(&self, tool: &Tool) -> Raw {
        tools::write(tool)
    }

    fn list_tools(&self, definitions: Vec<Raw>) -> Vec<Raw> {
        tools::joined(definitions)
    }

    fn write_body(&self, request: &Request, messages: &[Message]) -> Object<'static> {
        let system: Vec<_> = request.system().iter().map(Message::object).collect();
        let parts: Vec<_> = system.iter().flat_map(|message| message.list("parts")).collect();
        let mut body = Object::default().with("contents", messages);
        if !parts.is_empty() {
            body = body.with("systemInstruction", &Object::default().with("parts", &parts));
        }
        request.add_tools(body).with_some(CONFIG, request.max_output().map(|cap| json!({ CAP: cap })))
    }

    fn read_body<'a>(&self, body: &Fields<'a>) -> Option<Envelope<'a>> {
        body.get("contents")?;
        let either = |one, other| body.get(one).or(body.get(other)).copied();
        let system = either("systemInstruction", "system_instruction").map(|at| {
            let parts = Object::parse(at).and_then(|system| system.get("parts").map(RawValue::to_owned));
            // The SDKs take a string too.
            let parts = parts.unwrap_or_else(|| json::raw(&[Object::default().with("text", at)]));
            (at, json::raw(&content("system", &parts)))
        });
        let config = either(CONFIG, "generation_config").and_then(Object::parse);
        let max_output = config.as_ref().and_then(|config| field(config, CAP)?.get().parse().ok());
        let rest = config.map(|config| json::raw(&config.clone().without(&key_in(&config, CAP))));
        Some(Envelope {
            list: "contents",
            system,
            max_output,
            replaced: Vec::from_iter(rest.map(|rest| (CONFIG, rest))),
        })
    }

    fn forces_call(&self, name: &str, value: &RawValue) -> bool {
        let mode = || Object::parse(field(&Object::parse(value)?, "functionCallingConfig")?)?.string("mode");
        RULES.tool_fields.contains(&name) && mode().is_some_and(|mode| mode.eq_ignore_ascii_case("any"))
    }

    /// The base may stop at the host, at the version, or anywhere from `models` on.
    fn endpoint(&self, base: &str, model: &str, stream: bool) -> Endpoint {
        let base = base.rsplit_once("/models/").map_or(base.trim_end_matches("/models"), |(before, _)| before);
        let is_version = |segment: &str| {
            segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let version = if base.split('/').any(is_version) { "" } else { "/v1beta" };
        let model = utf8_percent_encode(model.trim_start_matches("models/"), NOT_IN_NAME);
        let method = if stream { "streamGenerateContent" } else { "generateContent" };
        Endpoint { path: format!("{base}{version}/models/{model}:{method}"), query: stream.then_some(("alt", "sse")) }
    }

    /// The URL says whether to stream.
    fn transport_fields(&self, _request: &Request, _stream: bool, _refused: &[&str]) -> Map<String, Value> {
        Map::new()
    }

    /// A reply that a filter or the cap stopped can have a reason and no content.
    fn read_reply(&self, body: &Object) -> Result<Reply, MessageError> {
        let candidate = body.list("candidates").first().and_then(|first| Object::parse(first)).unwrap_or_default();
        let blocked = body.object("promptFeedback").and_then(|feedback| feedback.string("blockReason"));
        let finish_reason = candidate.string("finishReason").or_else(|| blocked.clone());
        let given = candidate.object("content");
        let message = (given.is_some() || finish_reason.is_some()).then(|| {
            let given = given.unwrap_or_default();
            json::raw(&given.clone().with("role", "model").with("parts", &given.list("parts")))
        });
        let reply = Reply::new(message.as_deref(), body.get("usageMetadata"), finish_reason)?;
        Ok(Reply { refused: blocked.is_some(), ..reply })
    }

    fn gather(&self) -> Box<dyn Gather> {
        Box::<stream::GeminiAssembler>::default()
    }
}
