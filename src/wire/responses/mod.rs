//! OpenAI's Responses API. Its input is a flat list of items, and one reply is several of them.

mod bond;
mod edit;
mod mend;
mod output;
mod read;
mod served;
mod splice;
mod stream;

use serde_json::{Value, json, value::RawValue};

pub(super) use self::read::is_item;
use super::{
    Answer, Block, Endpoint, Form, FormRules, Header, Message, Neighbours, Part, Reply, Request, blocks,
    body::{Envelope, count_in},
    cache::Marks,
    chat,
    edit::Changes,
    media::{Media, MediaSource, PDF},
    part::{Parsed, lone_text},
    stream::Gather,
    tool::Tool,
};
use crate::model::{
    Api, MessageError, Role,
    json::{self, Fields, Object, Raw},
    known,
};

/// The key of a body's list of items.
pub(super) const LIST: &str = "input";

const RULES: FormRules = FormRules {
    api: Api::Responses,
    vendor: "openai",
    required_cap: None,
    tariff: known::OPENAI,
    has_system_role: true,
    has_system_options: false,
    may_need_alternation: false,
    input_must_lead: false,
    signs_thinking: false,
    media_in_results: true,
    media_costs: known::OPENAI_MEDIA,
    moves_unknown_blocks: false,
    fits_results: true,
    cache_marks: Marks::None,
    key_header: ("authorization", "Bearer "),
    http_headers: &[],
    // With either of the last two, the server would add a history of its own before foldlog's.
    own_fields: &[
        "model",
        "instructions",
        LIST,
        "tools",
        "max_output_tokens",
        "stream",
        "stream_options",
        "previous_response_id",
        "conversation",
    ],
    not_for_summaries: &[&["text", "format"], &["background"], &["context_management"]],
    tool_fields: &["tool_choice", "parallel_tool_calls", "max_tool_calls"],
};

pub(super) struct Responses;

impl Form for Responses {
    fn rules(&self) -> &'static FormRules {
        &RULES
    }

    fn read(&self, json: &RawValue) -> Result<Parsed, MessageError> {
        read::read(json)
    }

    fn edit(&self, message: &Message, changes: Changes) -> Raw {
        edit::edit(message, changes)
    }

    fn mend(&self, message: &Message) -> Raw {
        mend::mend(message)
    }

    fn with_ids(&self, message: &Message, ids: &[String]) -> Message {
        mend::with_ids(message, ids)
    }

    fn write(&self, role: Role, parts: &[Part]) -> Message {
        let own = parts.iter().flat_map(Part::blocks);
        if role != Role::Assistant {
            let content: Vec<_> = own.map(|block| block.to_json(input_text)).collect();
            return Message::built(&message_item(blocks::role_name(role), &content));
        }
        // Only an item with an id from the server may list output text, so each text is a message.
        let texts = own.map(|block| json::raw(&message_item("assistant", block.to_plain_text())));
        let calls = parts.iter().filter_map(|part| match part {
            Part::Call(call) => Some(json::raw(
                &json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments }),
            )),
            _ => None,
        });
        Message::built(&texts.chain(calls).collect::<Vec<_>>())
    }

    fn write_result(&self, id: &str, blocks: &[Block], _failed: bool) -> Message {
        let output = match lone_text(blocks) {
            Some(text) => json::raw(text),
            None => json::raw(&blocks.iter().map(|block| block.to_json(input_text)).collect::<Vec<_>>()),
        };
        Message::built(&output::of_function(id, &output))
    }

    fn takes(&self, message: &Message, _header: &Header) -> bool {
        message.is_plain() || message.written_in() == Some(Api::Responses)
    }

    fn read_media(&self, block: &Object) -> Option<Media> {
        Some(match block.string("type")?.as_str() {
            "input_image" => Media::at(block.string("image_url"), "image/jpeg"),
            "input_file" => {
                let by_url = || Media::at(block.string("file_url"), PDF);
                block.string("file_data").map_or_else(by_url, Media::file_data).named(block.string("filename"))
            }
            _ => return None,
        })
    }

    fn write_media(&self, media: &Media, role: Role) -> Option<Raw> {
        let block = match (role, &media.source) {
            (Role::Assistant | Role::System, _) => return None,
            _ if media.is_common_image() => {
                json!({ "type": "input_image", "image_url": media.url()?, "detail": "auto" })
            }
            (_, MediaSource::Url(url)) if media.mime == PDF => json!({ "type": "input_file", "file_url": url }),
            _ if media.mime == PDF => {
                json!({ "type": "input_file", "filename": media.pdf_name(), "file_data": media.url()? })
            }
            _ => return None,
        };
        Some(json::raw(&block))
    }

    fn prepare_reply(&self, reply: Message, neighbours: Neighbours) -> Option<Message> {
        bond::prepare(reply, neighbours)
    }

    fn without_signatures(&self, reply: &Message) -> Option<Message> {
        let items: Vec<_> = read::classified(reply.raw()).ok()?.iter().filter_map(bond::unbound).collect();
        Some(if items.is_empty() { Message::assistant("") } else { Message::built(&items) })
    }

    fn split_results(&self, message: &Message) -> Vec<Message> {
        if !is_list(message) {
            return vec![message.clone()];
        }
        items(message).iter().map(Message::built).filter(|item| item.role() == Role::Tool).collect()
    }

    fn answer(&self, reply: &Message, answers: Vec<Answer>) -> Vec<Message> {
        let calls = read::calls(reply);
        answers.into_iter().map(|answer| output::fitted(answer.result, &calls[answer.call])).collect()
    }

    fn read_tools(&self, definition: &Object) -> Option<Vec<Tool>> {
        Some(match definition.string("type")?.as_str() {
            "function" => Vec::from_iter(Tool::function(definition, definition.get("parameters"))),
            "custom" => Vec::from_iter(Tool::free_text(definition)),
            "namespace" | "additional_tools" => {
                let inner = definition.list("tools").into_iter().filter_map(Object::parse);
                inner.filter_map(|tool| self.read_tools(&tool)).flatten().collect()
            }
            _ => Vec::new(),
        })
    }

    fn tools_in(&self, message: &Message) -> Vec<Tool> {
        let items = items(message).into_iter().filter_map(Object::parse);
        items.filter_map(|item| self.read_tools(&item)).flatten().collect()
    }

    /// Left to itself the server makes a schema strict, and with that every field required.
    fn write_tool(&self, tool: &Tool) -> Raw {
        json::raw(&tool.write(Object::default().with("type", "function"), "parameters").with("strict", &false))
    }

    fn write_body(&self, request: &Request, messages: &[Message]) -> Object<'static> {
        let (instructions, leading) = match request.system() {
            [first, rest @ ..] if first.is_plain() && first.object().string("role").as_deref() == Some("system") => {
                (first.object().get("content").map(RawValue::to_owned), rest)
            }
            all => (None, all),
        };
        let input: Vec<_> = leading.iter().chain(messages).flat_map(items).collect();
        let body = Object::default().with("model", &request.route().model);
        let body = body.with_some("max_output_tokens", request.max_output()).with_some("instructions", instructions);
        request.add_tools(body.with(LIST, &input))
    }

    fn read_body<'a>(&self, body: &Fields<'a>) -> Option<Envelope<'a>> {
        body.get(LIST)?;
        let system = body.get("instructions").map(|text| (*text, blocks::with_content("system", text)));
        Some(Envelope { list: LIST, system, max_output: count_in(body, &["max_output_tokens"]), replaced: Vec::new() })
    }

    fn forces_call(&self, name: &str, value: &RawValue) -> bool {
        name == "tool_choice" && chat::forces_call(value)
    }

    fn endpoint(&self, base: &str, _model: &str, _stream: bool) -> Endpoint {
        let rest = match base {
            "" => "/v1/responses",
            _ if base.ends_with("/responses") => "",
            _ => "/responses",
        };
        Endpoint { path: format!("{base}{rest}"), query: None }
    }

    fn read_reply(&self, body: &Object) -> Result<Reply, MessageError> {
        let items = body.list("output");
        let empty = json::raw(&[message_item("assistant", "")]);
        // A reply that reached the cap while the model was reasoning can have no items at all.
        let output = body.get("output").map(|output| if items.is_empty() { &*empty } else { output });
        let cut_short = body.object("incomplete_details").and_then(|details| details.string("reason"));
        let reply = Reply::new(output, body.get("usage"), cut_short.or_else(|| body.string("status")))?;
        let refused = items.into_iter().filter_map(Object::parse).any(|item| read::has_block(&item, &["refusal"]));
        Ok(Reply { refused, ..reply })
    }

    fn is_error(&self, json: &Value) -> bool {
        json["type"] == "response.failed" || (json["object"] == "response" && json["status"] == "failed")
    }

    fn gather(&self) -> Box<dyn Gather> {
        Box::<stream::ResponsesAssembler>::default()
    }
}

fn is_list(message: &Message) -> bool {
    message.json().starts_with('[')
}

/// The items that a message is made of.
pub(super) fn items(message: &Message) -> Vec<&RawValue> {
    json::one_or_many(message.raw())
}

fn input_text(text: &str) -> Raw {
    json::raw(&json!({ "type": "input_text", "text": text }))
}

fn message_item(role: &str, content: &(impl serde::Serialize + ?Sized)) -> Object<'static> {
    Object::default().with("type", "message").with("role", role).with("content", content)
}
