//! What the providers refuse in the form of a request, read with no help from the crate.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use foldlog::Api;
use serde_json::Value;

type Verdict = Result<(), String>;

/// `alternates` says whether a chat server refuses a user message after another, or after a result.
pub fn check(api: Api, body: &Value, messages: &[Value], alternates: bool) -> Verdict {
    let mut calls = Calls::default();
    let mut each = |check: &mut dyn FnMut(&mut Calls, &Value) -> Verdict| {
        let mut messages = messages.iter().enumerate();
        messages.try_for_each(|(at, message)| check(&mut calls, message).map_err(|why| format!("message {at}: {why}")))
    };
    let mut last = String::new();
    match api {
        Api::OpenAi => each(&mut |calls, message| chat(calls, message, &mut last, alternates))?,
        Api::Anthropic => {
            let mut claude = Claude::opened(body);
            each(&mut |calls, message| claude.read(calls, message))?;
            require(claude.marks.len() <= 4, "over four cache marks")?;
            require(claude.marks.is_sorted(), "a cache mark outlives an earlier one")?;
        }
        Api::Responses => each(&mut |calls, item| responses(calls, item, &mut last))?,
        _ => each(&mut |calls, content| gemini(calls, content, &mut last))?,
    }
    require(last != "reasoning" && last != "model", "it ends with the model")?;
    require(messages.iter().any(|message| message["role"] == "user"), "there is no user message")?;
    calls.are_answered()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn require(holds: bool, problem: &str) -> Verdict {
    if holds { Ok(()) } else { Err(problem.into()) }
}

#[derive(Default)]
struct Calls {
    open: Vec<String>,
    used: HashSet<String>,
}

impl Calls {
    fn make(&mut self, id: &Value) -> Verdict {
        self.open.push(text(id).into());
        require(!text(id).is_empty() && self.used.insert(text(id).into()), "an id is empty or repeated")
    }

    fn answer(&mut self, id: &Value) -> Verdict {
        let call =
            self.open.iter().position(|call| call == id).ok_or_else(|| format!("the result {id} has no call"))?;
        self.open.remove(call);
        Ok(())
    }

    fn are_answered(&self) -> Verdict {
        if self.open.is_empty() { Ok(()) } else { Err(format!("{:?} have no results", self.open)) }
    }
}

fn check_arguments(arguments: &Value) -> Verdict {
    let parsed = serde_json::from_str::<serde_json::Map<String, Value>>(text(arguments));
    require(parsed.is_ok(), "arguments are not a JSON object")
}

fn chat(calls: &mut Calls, message: &Value, last: &mut String, alternates: bool) -> Verdict {
    let role = text(&message["role"]);
    if role == "tool" {
        calls.answer(&message["tool_call_id"])?;
        require(!message["content"].is_null(), "a result has no content")?;
    } else {
        calls.are_answered()?;
    }
    require(!(alternates && role == "user" && matches!(last.as_str(), "user" | "tool")), "the roles do not alternate")?;
    require(message["tool_calls"].as_array().is_none_or(|calls| !calls.is_empty()), "`tool_calls` is empty")?;
    for call in items(&message["tool_calls"]) {
        calls.make(&call["id"])?;
        call.get("function").map_or(Ok(()), |function| check_arguments(&function["arguments"]))?;
    }
    if role != "system" {
        role.clone_into(last);
    }
    Ok(())
}

/// Reads an Anthropic request from its start.
struct Claude {
    /// All that has been read, to which thinking is bound.
    prefix: DefaultHasher,
    /// Whether each cache mark is of the short lifetime.
    marks: Vec<bool>,
    server_calls: Calls,
}

impl Claude {
    fn opened(body: &Value) -> Self {
        let mut claude = Self { prefix: DefaultHasher::new(), marks: Vec::new(), server_calls: Calls::default() };
        claude.absorb(&body["tools"]);
        claude.absorb(&body["system"]);
        claude
    }

    /// A string is the same as one text block, and a mark is no part of the prefix.
    fn absorb(&mut self, content: &Value) {
        content.as_str().inspect(|text| text.hash(&mut self.prefix));
        for block in items(content) {
            self.marks.extend(block.get("cache_control").map(|mark| mark["ttl"] != "1h"));
            if block["type"] == "text" {
                text(&block["text"]).hash(&mut self.prefix);
            } else {
                let fields = block.as_object().into_iter().flatten();
                fields.filter(|(key, _)| *key != "cache_control").for_each(|field| field.hash(&mut self.prefix));
            }
        }
    }

    fn sign(&self, thinking: &str) -> String {
        let mut hasher = self.prefix.clone();
        thinking.hash(&mut hasher);
        hasher.finish().to_string()
    }

    fn read(&mut self, calls: &mut Calls, message: &Value) -> Verdict {
        let content = &message["content"];
        require(content != "" && content.as_array().is_none_or(|blocks| !blocks.is_empty()), "it is empty")?;
        let is_result = |block: &&Value| block["type"] == "tool_result";
        items(content).take_while(is_result).try_for_each(|result| calls.answer(&result["tool_use_id"]))?;
        calls.are_answered()?;
        if message["role"] == "user" && (content.is_string() || !items(content).all(|block| is_result(&block))) {
            self.server_calls.are_answered()?;
        }
        for block in items(content).skip_while(is_result) {
            match text(&block["type"]) {
                "tool_result" => return Err("a result follows other content".into()),
                "text" => require(!text(&block["text"]).trim().is_empty(), "a text block is empty")?,
                "thinking" => {
                    require(block["signature"] == self.sign(text(&block["thinking"])), "thinking is not as signed")?;
                    require(block.get("cache_control").is_none(), "thinking has a cache mark")?;
                }
                "tool_use" => {
                    calls.make(&block["id"])?;
                    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
                    require(text(&block["id"]).chars().all(is_allowed), "an id is ill-formed")?;
                    require(block["input"].is_object(), "an input is no object")?;
                }
                "server_tool_use" => self.server_calls.make(&block["id"])?,
                "web_search_tool_result" => self.server_calls.answer(&block["tool_use_id"])?,
                _ => {}
            }
        }
        self.absorb(content);
        Ok(())
    }
}

/// The signature of thinking that opens the reply to an Anthropic request.
pub fn signature_after(body: &Value, thinking: &str) -> String {
    let mut claude = Claude::opened(body);
    items(&body["messages"]).for_each(|message| claude.absorb(&message["content"]));
    claude.sign(thinking)
}

/// An item of a reply that began with reasoning has an id, and no other item has.
fn responses(calls: &mut Calls, item: &Value, last: &mut String) -> Verdict {
    let kind = item["type"].as_str().unwrap_or("message");
    let is_bound = kind != "reasoning" && item.get("id").is_some();
    require(is_bound || last != "reasoning", "reasoning lacks its following item")?;
    require(!is_bound || !last.is_empty(), "an item lacks its reasoning")?;
    *last = if kind == "reasoning" || is_bound { kind.into() } else { String::new() };
    match kind {
        "function_call" => calls.make(&item["call_id"]).and(check_arguments(&item["arguments"])),
        "function_call_output" => calls.answer(&item["call_id"]).and(require(!item["output"].is_null(), "no output")),
        "message" if item["role"] != "assistant" => calls.are_answered(),
        _ => Ok(()),
    }
}

fn gemini(calls: &mut Calls, content: &Value, last: &mut String) -> Verdict {
    let parts = || items(&content["parts"]);
    let named = |key| -> Vec<_> {
        let functions = parts().filter_map(|part| part.get(key));
        functions.map(|function: &Value| format!("{} {}", function["name"], text(&function["id"]))).collect()
    };
    require(parts().count() > 0 && parts().all(|part| part["text"] != ""), "it is empty, or has empty text")?;
    require(named("functionResponse") == calls.open, "its responses are not those of the calls before it")?;
    require(calls.open.is_empty() || calls.open.len() == parts().count(), "it has parts beside responses")?;
    calls.open = named("functionCall");
    if let Some(first) = parts().find(|part| part.get("functionCall").is_some()) {
        require(last == "user", "calls follow neither the user nor responses")?;
        require(first["thoughtSignature"].is_string(), "a call has no signature")?;
    }
    require(parts().filter_map(|part| part.get("functionCall")).all(|call| call["args"].is_object()), "bad args")?;
    text(&content["role"]).clone_into(last);
    Ok(())
}
