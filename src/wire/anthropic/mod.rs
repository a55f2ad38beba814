//! Anthropic's messages.

mod bonds;
mod clouds;
mod served;
mod splice;
mod stream;

use serde_json::{Map, Value, json, value::RawValue};

pub(super) use self::bonds::{Bonds, SYSTEM_FIELDS};
use self::clouds::CloudPath;
use super::{
    Answer, Block, Endpoint, Form, FormRules, Header, Message, Part, Reply, Request,
    blocks::{self, text_block},
    body::{Envelope, count_in},
    cache::Marks,
    edit::Changes,
    media::{Media, MediaSource, PDF},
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
    api: Api::Anthropic,
    vendor: "anthropic",
    // All its models allow this cap.
    required_cap: Some(4096),
    tariff: known::CLAUDE,
    has_system_role: false,
    has_system_options: true,
    may_need_alternation: false,
    input_must_lead: false,
    signs_thinking: true,
    media_in_results: true,
    media_costs: known::ANTHROPIC_MEDIA,
    moves_unknown_blocks: true,
    fits_results: false,
    cache_marks: Marks::Needed,
    key_header: ("x-api-key", ""),
    http_headers: &[("anthropic-version", "2023-06-01")],
    own_fields: &["model", "system", "messages", "tools", "max_tokens", "stream"],
    not_for_summaries: &[&["output_format"], &["output_config", "format"], &["stop_sequences"], &["compaction"]],
    tool_fields: &["tool_choice", "mcp_servers", "container", "context_management"],
};

/// The digits of the date with which the type of one of Anthropic's own tools ends, as `bash_20250124`.
const DATE_DIGITS: usize = 8;

const TOOLSET: &str = "toolset_name";
/// The ends of a path that is a whole endpoint: Anthropic's, and those of gateways that are named after the clouds'.
const WHOLE_PATHS: [&str; 4] = ["/messages", ":rawPredict", ":streamRawPredict", "/invoke"];

pub(super) struct Anthropic;

impl Form for Anthropic {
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

    fn takes_id(&self, id: &str) -> bool {
        !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
    }

    fn write(&self, role: Role, parts: &[Part]) -> Message {
        let write = |part: &Part| match part {
            Part::Block(block) => Some(block.to_json(text_block)),
            Part::Call(call) => {
                let block = Object::default().with("type", "tool_use").with("id", &call.id).with("name", &call.name);
                Some(json::raw(&block.with("input", &arguments_object(&call.arguments))))
            }
            Part::Reasoning { .. } | Part::Result { .. } => None,
        };
        // A reply in chat form has its text first. One in another form may not, and text after a
        // call would stand between that call and its result.
        let (calls, own): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.is_tool());
        let content: Vec<_> = own.into_iter().chain(calls).filter_map(write).collect();
        Message::built(&blocks::with_content(blocks::role_name(role), &content))
    }

    fn write_result(&self, id: &str, blocks: &[Block], failed: bool) -> Message {
        let result = Object::default().with("type", "tool_result").with("tool_use_id", id);
        let result = result.with("content", &blocks::content(&Vec::from_iter(blocks)));
        Message::of_blocks(&[json::raw(&result.with_some("is_error", failed.then_some(true)))])
    }

    fn takes(&self, message: &Message, _header: &Header) -> bool {
        message.written_in().is_none_or(|api| api == Api::Anthropic)
    }

    fn read_media(&self, block: &Object) -> Option<Media> {
        let usual = match block.string("type")?.as_str() {
            "image" => "image/jpeg",
            "document" => PDF,
            _ => return None,
        };
        let source = block.object("source")?;
        let media = match source.string("data") {
            Some(data) => Media::base64(source.string("media_type").as_deref().unwrap_or(usual), data),
            None => Media::at(source.string("url"), usual),
        };
        Some(media.named(block.string("title")))
    }

    fn write_media(&self, media: &Media, role: Role) -> Option<Raw> {
        let kind = match role {
            Role::Assistant | Role::System => return None,
            _ if media.is_common_image() => "image",
            _ if media.mime == PDF => "document",
            _ => return None,
        };
        let source = match &media.source {
            MediaSource::Base64(data) => json!({ "type": "base64", "media_type": media.mime, "data": data }),
            MediaSource::Url(url) => json!({ "type": "url", "url": url }),
            MediaSource::Private => return None,
        };
        Some(json::raw(&json!({ "type": kind, "source": source })))
    }

    /// Anthropic would refuse this block. DeepSeek, which is the one to require it, checks no signature.
    fn with_empty_thinking(&self, reply: &Message) -> Option<Message> {
        if reply.is_signed() || reply.call_ids().is_empty() {
            return None;
        }
        let empty = json::raw(&json!({ "type": "thinking", "thinking": "", "signature": "" }));
        let own = reply.content_blocks().into_iter().map(|(block, _)| block);
        let content: Vec<_> = [empty].into_iter().chain(own).collect();
        Some(Message::built(&reply.object().with("content", &content)))
    }

    fn split_results(&self, message: &Message) -> Vec<Message> {
        let results = message.content_blocks().into_iter().filter(|(_, part)| part.is_result());
        results.map(|(block, _)| Message::of_blocks(&[block])).collect()
    }

    /// No other block may come before a result.
    fn takes_results_whole(&self, reply: &Message, results: &Message) -> bool {
        let results_lead = !results.has_text() || results.parts().is_sorted_by_key(|part| !part.is_result());
        results_lead && (!has_toolset(reply) || results.json().matches(TOOLSET).count() == reply.call_ids().len())
    }

    /// A result must name the toolset of its call.
    fn answer(&self, reply: &Message, answers: Vec<Answer>) -> Vec<Message> {
        let mut calls = if has_toolset(reply) { reply.content_blocks() } else { Vec::new() };
        calls.retain(|(_, part)| part.is_tool());
        let mut results = Vec::new();
        for answer in answers {
            let toolset = calls.get(answer.call).and_then(|(call, _)| Object::parse(call)?.string(TOOLSET));
            for (block, _) in answer.result.content_blocks() {
                let named = |toolset| Some(json::raw(&Object::parse(&block)?.with(TOOLSET, toolset)));
                results.push(toolset.as_ref().and_then(named).unwrap_or(block));
            }
        }
        vec![Message::of_blocks(&results)]
    }

    fn read_tools(&self, definition: &Object) -> Option<Vec<Tool>> {
        if let Some(schema) = definition.get("input_schema") {
            return Some(Vec::from_iter(Tool::function(definition, Some(schema))));
        }
        let kind = definition.string("type")?;
        let (_, ending) = kind.rsplit_once('_')?;
        let is_dated = ending.len() == DATE_DIGITS && ending.bytes().all(|byte| byte.is_ascii_digit());
        (is_dated || ending == "toolset" || kind.starts_with("tool_search_tool")).then(Vec::new)
    }

    fn write_tool(&self, tool: &Tool) -> Raw {
        json::raw(&tool.write(Object::default(), "input_schema"))
    }

    fn write_body(&self, request: &Request, messages: &[Message]) -> Object<'static> {
        let route = request.route();
        let body = Object::default().with("model", &route.model);
        let body = body.with_some(route.cap_field.name(), request.max_output());
        request.add_tools(body.with_some("system", system_field(request.system())).with("messages", messages))
    }

    fn read_body<'a>(&self, body: &Fields<'a>) -> Option<Envelope<'a>> {
        body.get("messages")?;
        let system = body.get("system").map(|content| (*content, blocks::with_content("system", content)));
        Some(Envelope { list: "messages", system, max_output: count_in(body, &["max_tokens"]), replaced: Vec::new() })
    }

    fn forces_call(&self, name: &str, value: &RawValue) -> bool {
        let kind = Object::parse(value).and_then(|choice| choice.string("type"));
        name == "tool_choice" && matches!(kind.as_deref(), Some("any" | "tool"))
    }

    /// Anthropic's base URLs do not end with the version, and users give them both ways.
    fn endpoint(&self, base: &str, model: &str, stream: bool) -> Endpoint {
        if let Some(cloud) = CloudPath::parse(base) {
            return Endpoint { path: cloud.to(model, stream), query: None };
        }
        let rest = match base {
            _ if WHOLE_PATHS.iter().any(|end| base.ends_with(end)) => "",
            _ if base.ends_with("/v1") => "/messages",
            _ => "/v1/messages",
        };
        Endpoint { path: format!("{base}{rest}"), query: None }
    }

    fn key_header(&self, base: &str) -> (&'static str, &'static str) {
        if CloudPath::parse(base).is_some() { ("authorization", "Bearer ") } else { RULES.key_header }
    }

    fn cloud_fields(&self, base: &str) -> Map<String, Value> {
        CloudPath::parse(base).map(|cloud| cloud.fields()).unwrap_or_default()
    }

    fn read_reply(&self, body: &Object) -> Result<Reply, MessageError> {
        let message = body.get("content").map(|content| blocks::with_content("assistant", content));
        Reply::new(message.as_deref(), body.get("usage"), body.string("stop_reason"))
    }

    fn gather(&self) -> Box<dyn Gather> {
        Box::<stream::AnthropicAssembler>::default()
    }
}

fn has_toolset(reply: &Message) -> bool {
    reply.bonds().is_some_and(|bonds| bonds.has_toolset)
}

/// One system message's `content` as it was written, or the blocks of several.
fn system_field(system: &[Message]) -> Option<Raw> {
    match system {
        [] => None,
        [only] => only.object().get("content").map(RawValue::to_owned),
        _ => {
            let blocks = system.iter().flat_map(Message::content_blocks).map(|(block, _)| block);
            Some(json::raw(&blocks.collect::<Vec<_>>()))
        }
    }
}
