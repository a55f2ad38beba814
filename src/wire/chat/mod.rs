//! OpenAI's chat completions, and the many servers that copy them.

mod served;
mod splice;
mod stream;

use serde_json::{Map, Value, json, value::RawValue};

use super::{
    Answer, Block, Endpoint, Form, FormRules, Header, Message, Part, Reply, Request, blocks,
    body::{Envelope, count_in},
    cache::Marks,
    edit::Changes,
    media::{Media, MediaSource, PDF},
    part::Parsed,
    reply::has_error_at,
    stream::Gather,
    tool::Tool,
};
use crate::model::{
    Api, CapField, MessageError, Role, Route, ToolCall,
    json::{self, Fields, Object, Raw},
    known,
};

const STREAM_OPTIONS: &str = "stream_options";

const RULES: FormRules = FormRules {
    api: Api::OpenAi,
    vendor: "openai",
    required_cap: None,
    tariff: known::PLAIN,
    has_system_role: true,
    has_system_options: false,
    may_need_alternation: true,
    input_must_lead: false,
    signs_thinking: false,
    media_in_results: false,
    media_costs: known::OPENAI_MEDIA,
    moves_unknown_blocks: true,
    fits_results: false,
    cache_marks: Marks::Hosts,
    key_header: ("authorization", "Bearer "),
    http_headers: &[],
    own_fields: &["model", "messages", "tools", "max_tokens", "max_completion_tokens", "stream", STREAM_OPTIONS],
    not_for_summaries: &[&["response_format"], &["stop"], &["n"], &["prediction"], &["modalities"], &["audio"]],
    tool_fields: &["tool_choice", "parallel_tool_calls"],
};

pub(super) struct Chat;

impl Form for Chat {
    fn rules(&self) -> &'static FormRules {
        &RULES
    }

    fn read(&self, json: &RawValue) -> Result<Parsed, MessageError> {
        blocks::read(json)
    }

    fn edit(&self, message: &Message, changes: Changes) -> Raw {
        blocks::edit(message, changes)
    }

    fn mend(&self, message: &Message) -> Raw {
        blocks::mend(message)
    }

    fn with_ids(&self, message: &Message, ids: &[String]) -> Message {
        blocks::with_ids(message, ids)
    }

    fn write(&self, role: Role, parts: &[Part]) -> Message {
        let own: Vec<&Block> = parts.iter().flat_map(Part::blocks).collect();
        let calls = parts.iter().filter_map(|part| match part {
            Part::Call(call) => Some(write_call(call)),
            _ => None,
        });
        let calls: Vec<_> = calls.collect();
        let content = match role {
            Role::Assistant if own.is_empty() => json::raw(&()),
            Role::User => blocks::content(&own),
            _ => joined_text(own),
        };
        let message = Object::default().with("role", blocks::role_name(role)).with("content", &content);
        Message::built(&if calls.is_empty() { message } else { message.with("tool_calls", &calls) })
    }

    fn write_result(&self, id: &str, blocks: &[Block], _failed: bool) -> Message {
        let result = Object::default().with("role", "tool").with("tool_call_id", id);
        Message::built(&result.with("content", &joined_text(blocks)))
    }

    fn takes(&self, message: &Message, header: &Header) -> bool {
        match message.written_in() {
            Some(api) => api == Api::OpenAi,
            // Gateways to Claude take its cache marks, and other servers refuse them. In a session
            // that changes provider, they were meant for Anthropic.
            None => message.is_plain() || !header.translating || !super::cache::has_mark(message),
        }
    }

    fn read_media(&self, block: &Object) -> Option<Media> {
        let kind = block.string("type")?;
        let inner = block.object(&kind).unwrap_or_default();
        let url = || inner.string("url").or_else(|| block.string(&kind));
        Some(match kind.as_str() {
            "image_url" => Media::at(url(), "image/jpeg"),
            "audio_url" => Media::at(url(), "audio/mp3"),
            "video_url" => Media::at(url(), "video/mp4"),
            "input_audio" => match inner.string("format").zip(inner.string("data")) {
                Some((format, data)) => Media::base64(&format!("audio/{format}"), data),
                None => Media::private(),
            },
            "file" => {
                inner.string("file_data").map_or_else(Media::private, Media::file_data).named(inner.string("filename"))
            }
            _ => return None,
        })
    }

    fn write_media(&self, media: &Media, role: Role) -> Option<Raw> {
        if role != Role::User {
            return None;
        }
        let audio = |format, data| json!({ "type": "input_audio", "input_audio": { "data": data, "format": format } });
        let block = match (media.mime.as_str(), &media.source) {
            _ if media.is_common_image() => json!({ "type": "image_url", "image_url": { "url": media.url()? } }),
            (PDF, MediaSource::Base64(_)) => {
                json!({ "type": "file", "file": { "filename": media.pdf_name(), "file_data": media.url()? } })
            }
            ("audio/wav", MediaSource::Base64(data)) => audio("wav", data),
            ("audio/mp3" | "audio/mpeg", MediaSource::Base64(data)) => audio("mp3", data),
            _ => return None,
        };
        Some(json::raw(&block))
    }

    /// DeepSeek wants `reasoning_content` on every reply once it has begun to send it.
    fn bridge(&self, text: &str, latest: Option<&Message>) -> Message {
        if latest.is_some_and(|reply| reply.object().get("reasoning_content").is_some()) {
            return Message::built(&json!({ "role": "assistant", "content": text, "reasoning_content": "" }));
        }
        Message::assistant(text)
    }

    fn without_signatures(&self, reply: &Message) -> Option<Message> {
        Some(Message::built(&blocks::without_thinking_fields(reply.object())))
    }

    fn with_empty_thinking(&self, reply: &Message) -> Option<Message> {
        let object = reply.object();
        let text = object.string("reasoning").unwrap_or_default();
        object.get("reasoning_content").is_none().then(|| Message::built(&object.with("reasoning_content", &text)))
    }

    fn split_results(&self, message: &Message) -> Vec<Message> {
        vec![message.clone()]
    }

    fn answer(&self, _reply: &Message, answers: Vec<Answer>) -> Vec<Message> {
        answers.into_iter().map(|answer| answer.result).collect()
    }

    fn read_tools(&self, definition: &Object) -> Option<Vec<Tool>> {
        let tool = match (definition.object("function"), definition.object("custom")) {
            (Some(function), _) => Tool::function(&function, function.get("parameters")),
            (None, custom) => Tool::free_text(&custom?),
        };
        Some(Vec::from_iter(tool))
    }

    fn write_tool(&self, tool: &Tool) -> Raw {
        let function = tool.write(Object::default(), "parameters");
        json::raw(&Object::default().with("type", "function").with("function", &function))
    }

    fn write_body(&self, request: &Request, messages: &[Message]) -> Object<'static> {
        let route = request.route();
        let messages: Vec<_> = request.system().iter().chain(messages).collect();
        let body = Object::default().with("model", &route.model);
        let body = body.with_some(route.cap_field.name(), request.max_output());
        request.add_tools(body.with("messages", &messages))
    }

    fn read_body<'a>(&self, body: &Fields<'a>) -> Option<Envelope<'a>> {
        let max_output = count_in(body, &["max_completion_tokens", "max_tokens"]);
        (body.contains_key("messages") && !body.contains_key("system")).then(|| Envelope {
            list: "messages",
            system: None,
            max_output,
            replaced: Vec::new(),
        })
    }

    fn forces_call(&self, name: &str, value: &RawValue) -> bool {
        name == "tool_choice" && forces_call(value)
    }

    /// OpenAI's base URLs end with the version, unless they are only a host.
    fn endpoint(&self, base: &str, _model: &str, _stream: bool) -> Endpoint {
        let rest = match base {
            "" => "/v1/chat/completions",
            _ if base.ends_with("/chat/completions") => "",
            _ => "/chat/completions",
        };
        Endpoint { path: format!("{base}{rest}"), query: None }
    }

    fn refusable_fields(&self, route: &Route, stream: bool) -> Vec<&'static str> {
        [route.cap_field.name()].into_iter().chain(stream.then_some(STREAM_OPTIONS)).collect()
    }

    /// No one name for the cap works with every server, so a refused one gives way to the other.
    fn transport_fields(&self, request: &Request, stream: bool, refused: &[&str]) -> Map<String, Value> {
        let mut fields = Map::new();
        let cap_field = request.route().cap_field;
        if refused.contains(&cap_field.name()) {
            let other = match cap_field {
                CapField::MaxTokens => CapField::MaxCompletionTokens,
                CapField::MaxCompletionTokens => CapField::MaxTokens,
            };
            fields.insert(cap_field.name().into(), Value::Null);
            fields.insert(other.name().into(), request.max_output().into());
        }
        if stream && !refused.contains(&STREAM_OPTIONS) {
            fields.insert(STREAM_OPTIONS.into(), json!({ "include_usage": true }));
        }
        fields.insert("stream".into(), stream.then_some(true).into());
        fields
    }

    fn read_reply(&self, body: &Object) -> Result<Reply, MessageError> {
        let choice = body.list("choices").first().and_then(|choice| Object::parse(choice)).unwrap_or_default();
        let message = choice.object("message");
        let refusal = message.as_ref().and_then(|message| message.string("refusal"));
        let json = message.map(|message| match message.get("role") {
            Some(_) => json::raw(&message),
            None => json::raw(&message.with("role", "assistant")),
        });
        let reply = Reply::new(json.as_deref(), body.get("usage"), choice.string("finish_reason"))?;
        Ok(Reply { refused: refusal.is_some_and(|refusal| !refusal.is_empty()), ..reply })
    }

    fn is_error(&self, json: &Value) -> bool {
        let choice = &json["choices"][0];
        has_error_at(choice, "/error")
            || has_error_at(json, "/x_groq/error")
            || (choice["finish_reason"] == "error" && choice.get("message").is_some())
    }

    fn gather(&self) -> Box<dyn Gather> {
        Box::<stream::ChatAssembler>::default()
    }
}

/// Whether a `tool_choice` of OpenAI's makes the model call a tool.
pub(super) fn forces_call(choice: &RawValue) -> bool {
    let mode = match Object::parse(choice) {
        Some(choice) => choice.object("allowed_tools").as_ref().unwrap_or(&choice).string("mode"),
        None => json::string(choice),
    };
    !matches!(mode.as_deref(), Some("auto" | "none"))
}

/// Many servers take only a string from any role but the user's.
fn joined_text<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Raw {
    json::raw(&blocks.into_iter().map(Block::to_plain_text).collect::<Vec<_>>().join("\n"))
}

fn write_call(call: &ToolCall) -> Value {
    json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } })
}
