//! A strict provider, which reads request bodies with no help from the crate.

use std::hash::{DefaultHasher, Hash, Hasher};

use foldlog::{Api, Message, ProviderError, Request};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug)]
pub struct Provider {
    pub window: u64,
    /// Tokens for four ASCII characters, or for one other.
    pub density: f64,
    /// Whether an overflow error gives the limit and the count.
    pub gives_figures: bool,
    pub reports_usage: bool,
    /// Whether it refuses a user message after another, or after a result.
    pub alternates: bool,
}

#[derive(Debug)]
pub enum Refusal {
    TooLong(ProviderError),
    Malformed(String),
}

pub fn count(text: &str) -> u64 {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    (ascii.div_ceil(4) + text.chars().count() - ascii) as u64
}

impl Provider {
    pub fn new(window: u64) -> Self {
        Self { window, density: 1.0, gives_figures: true, reports_usage: true, alternates: true }
    }

    /// The size of the prompt, if the request is accepted.
    pub fn judge(&self, api: Api, body: &Value) -> Result<u64, Refusal> {
        let messages = body["messages"].as_array().unwrap();
        let form = if api == Api::OpenAi { self.check_openai(messages) } else { check_anthropic(body, messages) };
        form.map_err(Refusal::Malformed)?;
        let tools = body.get("tools").map_or(0, |tools| count(&tools.to_string()));
        let raw = tools + size(&body["system"]) + messages.iter().map(|message| 4 + size(message)).sum::<u64>();
        let prompt = (raw as f64 * self.density) as u64;
        let total = prompt + body["max_tokens"].as_u64().unwrap_or(0);
        if total <= self.window {
            return Ok(prompt);
        }
        let message = match self.gives_figures {
            true => format!(
                "This model's maximum context length is {} tokens. However, you requested {total} tokens.",
                self.window
            ),
            false => "The input exceeds the context window of this model.".into(),
        };
        Err(Refusal::TooLong(ProviderError::classify(400, &json!({ "error": { "message": message } }).to_string())))
    }

    fn check_openai(&self, messages: &[Value]) -> Result<(), String> {
        let (mut open, mut last) = (Vec::new(), "");
        for (index, message) in messages.iter().enumerate() {
            let role = message["role"].as_str().unwrap();
            if role == "tool" {
                answer(&mut open, &message["tool_call_id"]).map_err(|problem| format!("message {index}: {problem}"))?;
            } else if !open.is_empty() {
                return Err(format!("message {index} comes before the results of {open:?}"));
            } else if self.alternates && role == "user" && matches!(last, "user" | "tool") {
                return Err(format!("message {index} is the user's, after a {last} message"));
            }
            open.extend(items(&message["tool_calls"]).map(|call| &call["id"]));
            last = if role == "system" { last } else { role };
        }
        ends_well(&open, messages)
    }
}

fn check_anthropic(body: &Value, messages: &[Value]) -> Result<(), String> {
    let mut open = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let blocks = || items(&message["content"]);
        for block in blocks() {
            if block["type"] == "tool_result" {
                answer(&mut open, &block["tool_use_id"]).map_err(|problem| format!("message {index}: {problem}"))?;
            } else if !open.is_empty() {
                break;
            } else if block["type"] == "thinking" && block["signature"] != sign(body, index, &block["thinking"]) {
                return Err(format!("message {index} has thinking that does not match its signature"));
            } else if block["type"] == "tool_use" && !block["input"].is_object() {
                return Err(format!("message {index} has a call whose input is no object"));
            }
        }
        if !open.is_empty() {
            return Err(format!("message {index} does not begin with the results of {open:?}"));
        }
        if message["content"] == "" || message["content"] == json!([]) {
            return Err(format!("message {index} is empty"));
        }
        open.extend(blocks().filter(|block| block["type"] == "tool_use").map(|block| &block["id"]));
    }
    ends_well(&open, messages)
}

fn answer(open: &mut Vec<&Value>, id: &Value) -> Result<(), String> {
    let call = open.iter().position(|call| *call == id).ok_or(format!("the result {id} has no call"))?;
    open.remove(call);
    Ok(())
}

fn ends_well(open: &[&Value], messages: &[Value]) -> Result<(), String> {
    if !messages.iter().any(|message| message["role"] == "user") {
        return Err("there is no user message".into());
    }
    if open.is_empty() { Ok(()) } else { Err(format!("{open:?} have no results")) }
}

/// The tools, the system prompt and the first `messages` as Anthropic reads them: each block without its
/// cache mark, and that mark.
pub fn prompt_blocks(body: &Value, messages: usize) -> impl Iterator<Item = (Value, Option<Value>)> {
    let contents = items(&body["messages"]).take(messages).map(|message| &message["content"]);
    [&body["tools"], &body["system"]].into_iter().chain(contents).flat_map(|content| {
        let text = content.as_str().map(|text| json!({ "type": "text", "text": text }));
        text.into_iter().chain(items(content).cloned()).map(|mut block| {
            let mark = block.as_object_mut().and_then(|block| block.shift_remove("cache_control"));
            (block, mark)
        })
    })
}

/// Binds thinking to all that comes before the message at `index`.
fn sign(body: &Value, index: usize, thinking: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    (prompt_blocks(body, index).map(|(block, _)| block).collect::<Vec<_>>(), thinking).hash(&mut hasher);
    hasher.finish().to_string()
}

/// An Anthropic `reply` to `request`, opening with a signed thinking block.
pub fn with_thinking(reply: &Message, request: &Request, thinking: &str) -> Message {
    let (body, mut reply) = (body_of(request), serde_json::from_str::<Value>(reply.json()).unwrap());
    let signature = sign(&body, body["messages"].as_array().unwrap().len(), &thinking.into());
    let text = reply["content"].as_str().map(|text| json!({ "type": "text", "text": text }));
    let block = json!({ "type": "thinking", "thinking": thinking, "signature": signature });
    reply["content"] = [block].into_iter().chain(text).chain(items(&reply["content"]).cloned()).collect();
    Message::from_value(&reply).unwrap()
}

pub fn body_of(request: &Request) -> Value {
    serde_json::from_str(&request.to_json()).unwrap()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn size(value: &Value) -> u64 {
    const CARRY_TEXT: [&str; 8] =
        ["content", "text", "thinking", "reasoning_content", "tool_calls", "function", "name", "arguments"];
    match value {
        Value::String(text) => count(text),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(_) if value["type"] == "image" || value["type"] == "image_url" => 1200,
        Value::Object(fields) => {
            let input = fields.get("input").map_or(0, |input| count(&input.to_string()));
            input + CARRY_TEXT.iter().filter_map(|field| fields.get(*field)).map(size).sum::<u64>()
        }
        _ => 0,
    }
}
