//! A strict provider, which reads request bodies with no help from the crate.

use foldlog::{Api, Message, ProviderError, Request};
use serde_json::{Value, json};

use crate::strict::{self, items};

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
    pub most_images: usize,
    pub most_bytes: usize,
    /// Whether its model is taken not to check thinking, so that only a refusal can show that it does.
    pub checks_thinking_unexpectedly: bool,
    /// Whether it is a chat server that wants `reasoning_content` with every call.
    pub requires_thinking: bool,
}

#[derive(Debug)]
pub enum Refusal {
    /// For a limit or a rule that a host cannot know beforehand.
    Stated(ProviderError),
    Malformed(String),
}

pub fn count(text: &str) -> u64 {
    if text.is_ascii() {
        return text.len().div_ceil(4) as u64;
    }
    let ascii = text.bytes().filter(u8::is_ascii).count();
    (ascii.div_ceil(4) + text.chars().count() - ascii) as u64
}

impl Provider {
    pub fn new(window: u64) -> Self {
        Self {
            window,
            density: 1.0,
            gives_figures: true,
            reports_usage: true,
            alternates: true,
            most_images: usize::MAX,
            most_bytes: usize::MAX,
            checks_thinking_unexpectedly: false,
            requires_thinking: false,
        }
    }

    /// The size of the prompt, if the request is accepted.
    pub fn judge(&self, api: Api, body: &Value) -> Result<u64, Refusal> {
        let messages = strict::messages(body);
        match strict::check(api, body, self.alternates) {
            Err(problem) if self.checks_thinking_unexpectedly && problem.ends_with("thinking is not as signed") => {
                return Err(stated(
                    400,
                    "Invalid `signature` in `thinking` block: it is bound to a different conversation.",
                ));
            }
            verdict => verdict.map_err(Refusal::Malformed)?,
        }
        self.check_limits(body, messages)?;
        let tools = body.get("tools").map_or(0, |tools| count(&tools.to_string()));
        let raw = tools
            + ["system", "instructions", "systemInstruction"].iter().map(|key| size(&body[key])).sum::<u64>()
            + messages.iter().map(|message| 4 + size(message)).sum::<u64>();
        let prompt = (raw as f64 * self.density) as u64;
        let caps = [&body["max_tokens"], &body["max_output_tokens"], &body["generationConfig"]["maxOutputTokens"]];
        let total = prompt + caps.into_iter().find_map(Value::as_u64).unwrap_or(0);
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
        Err(stated(400, &message))
    }

    fn check_limits(&self, body: &Value, messages: &[Value]) -> Result<(), Refusal> {
        let limit = |most: usize| if self.gives_figures { format!(": the limit is {most}") } else { String::new() };
        if self.most_bytes < usize::MAX && body.to_string().len() > self.most_bytes {
            return Err(stated(413, &format!("Request body too large{} bytes.", limit(self.most_bytes))));
        }
        if messages.iter().map(images).sum::<usize>() > self.most_images {
            return Err(stated(400, &format!("Too many images{}.", limit(self.most_images))));
        }
        let lacks_thinking = |reply: &Value| reply["tool_calls"].is_array() && !reply["reasoning_content"].is_string();
        if self.requires_thinking && messages.iter().any(lacks_thinking) {
            return Err(stated(400, "The `reasoning_content` in the thinking mode must be passed back to the API."));
        }
        Ok(())
    }
}

fn stated(status: u16, message: &str) -> Refusal {
    Refusal::Stated(ProviderError::classify(status, &json!({ "error": { "message": message } }).to_string()))
}

fn images(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(images).sum(),
        Value::Object(_) if is_image(value) => 1,
        Value::Object(fields) => fields.values().map(images).sum(),
        _ => 0,
    }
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

/// An Anthropic `reply` to `request`, opening with a signed thinking block.
pub fn with_thinking(reply: &Message, request: &Request, thinking: &str) -> Message {
    thinking_after(reply, &body_of(request), thinking)
}

/// The same, given the request's body.
pub fn thinking_after(reply: &Message, body: &Value, thinking: &str) -> Message {
    let mut reply: Value = serde_json::from_str(reply.json()).unwrap();
    let signature = strict::signature_after(body, thinking);
    let text = reply["content"].as_str().map(|text| json!({ "type": "text", "text": text }));
    let block = json!({ "type": "thinking", "thinking": thinking, "signature": signature });
    reply["content"] = [block].into_iter().chain(text).chain(items(&reply["content"]).cloned()).collect();
    Message::from_value(&reply).unwrap()
}

pub fn body_of(request: &Request) -> Value {
    serde_json::from_str(&request.to_json()).unwrap()
}

fn size(value: &Value) -> u64 {
    let of_field = |(key, value): (&String, &Value)| match key.as_str() {
        "input" | "args" => count(&value.to_string()),
        "content" | "text" | "thinking" | "reasoning_content" | "tool_calls" | "function" | "name" | "arguments"
        | "output" | "summary" | "parts" | "functionCall" | "functionResponse" | "response" | "error" => size(value),
        _ => 0,
    };
    match value {
        Value::String(text) => count(text),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(_) if is_image(value) => 1200,
        Value::Object(fields) => fields.iter().map(of_field).sum(),
        _ => 0,
    }
}

fn is_image(block: &Value) -> bool {
    matches!(block["type"].as_str(), Some("image" | "image_url" | "input_image")) || block.get("inlineData").is_some()
}
