//! DeepSeek Harness's session logs. Their messages are in a form of its own, and become OpenAI's.

use serde_json::{Value, json, value::RawValue};

use super::{
    LogForm, Transcript, TranscriptError, body,
    fields::{self, SplitUsage, object},
    source::{RecordFault, SourceText},
};
use crate::{
    model::{
        Api, Usage,
        json::{self, Object},
    },
    wire::Message,
};

/// Whether only the harness writes records of this type.
pub(super) fn is_own(kind: &str) -> bool {
    matches!(kind, "user/message" | "assistant/message" | "tool/result" | "request/header")
}

pub(super) fn read(source: SourceText) -> Result<Transcript, TranscriptError> {
    let mut transcript = Transcript::new(LogForm::Log, Some(Api::OpenAi));
    let mut has_header = false;
    source.records(|kind, record, _| {
        // Checkpoints and pruned results replace what is on the surface. Only what is appended was said.
        let operation = record.get("surfaceOp");
        if operation.is_some_and(|operation| operation.get().starts_with('{')) {
            transcript.left_out.add("the agent's own summaries and pruned results", 1);
            return Ok(());
        }
        let data = || object(record, "data");
        let time_ms = fields::number_at(record, &["time"]);
        match kind {
            "user/message" => {
                let source = fields::string_at(&data()?, &["source", "kind"]);
                let message = json!({ "role": "user", "content": content(&blocks(&data()?)?)? });
                let injected = source.is_some_and(|source| source != "user");
                transcript.push(Message::from_value(&message)?, injected).time_ms = time_ms;
            }
            "assistant/message" => {
                let entry = transcript.push(reply(&blocks(&object(&data()?, "message")?)?)?, false);
                entry.time_ms = time_ms;
                entry.usage = usage(&data()?);
            }
            "tool/result" => {
                for block in blocks(&object(&data()?, "message")?)? {
                    transcript.push(result(&block)?, false).time_ms = time_ms;
                }
            }
            "request/header" if !std::mem::replace(&mut has_header, true) => {
                // The header is logged with the first step, after the messages that led to it.
                if let Some(system) = read_header(&object(&data()?, "header")?, &mut transcript)? {
                    transcript.push_first(system);
                }
            }
            _ if operation.is_some() => transcript.left_out.unknown("records", kind),
            _ => {}
        }
        Ok(())
    })?;
    Ok(transcript)
}

fn usage(reply: &Object) -> Option<Usage> {
    let count = |key| fields::number_at(reply, &["usage", key]);
    let counts = SplitUsage {
        uncached: count("inputTokens"),
        cache_read: count("cacheReadTokens"),
        cache_written: count("cacheWriteTokens"),
        output: count("outputTokens"),
    };
    counts.usage()
}

/// Takes the model and the tools, and returns the system prompt.
fn read_header(header: &Object, transcript: &mut Transcript) -> Result<Option<Message>, RecordFault> {
    transcript.model = object(header, "config").ok().and_then(|config| config.string("model"));
    // A log that was scrubbed for sharing has a string in place of the list.
    for function in header.get("tools").and_then(json::array).unwrap_or_default() {
        let definition = Object::default().with("type", "function").with("function", function);
        transcript.tools.push(body::tool(&json::raw(&definition))?);
    }
    Ok(header.get("system").map(body::system).transpose()?)
}

fn reply(blocks: &[Object]) -> Result<Message, RecordFault> {
    let (mut said, mut reasoning, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for block in blocks {
        match string(block, "type")?.as_str() {
            "reasoning" => reasoning.push(string(block, "text")?),
            "tool-call" => {
                let function = json!({ "name": string(block, "name")?, "arguments": string(block, "arguments")? });
                calls.push(json!({ "id": string(block, "id")?, "type": "function", "function": function }));
            }
            _ => said.push(block.clone()),
        }
    }
    let content = if said.is_empty() && !calls.is_empty() { Value::Null } else { content(&said)? };
    let mut message = json!({ "role": "assistant", "content": content });
    if !reasoning.is_empty() {
        message["reasoning_content"] = reasoning.join("\n").into();
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    Ok(Message::from_value(&message)?)
}

fn result(block: &Object) -> Result<Message, RecordFault> {
    let (id, content) = (string(block, "toolCallId")?, content(&blocks(block)?)?);
    Ok(Message::from_value(&json!({ "role": "tool", "tool_call_id": id, "content": content }))?)
}

/// One string, or several text blocks. An attachment's bytes are not in the log, so it is only named.
fn content(blocks: &[Object]) -> Result<Value, RecordFault> {
    let text = |block| match string(block, "type")?.as_str() {
        "text" => string(block, "text"),
        kind => Ok(format!("[{kind}]")),
    };
    let texts = blocks.iter().map(text).collect::<Result<Vec<_>, _>>()?;
    Ok(match texts.len() {
        0 | 1 => texts.concat().into(),
        _ => texts.iter().map(|text| json!({ "type": "text", "text": text })).collect(),
    })
}

fn blocks<'a>(owner: &'a Object) -> Result<Vec<Object<'a>>, RecordFault> {
    let read = |list: &'a RawValue| json::array(list)?.into_iter().map(Object::parse).collect();
    Ok(owner.get("content").and_then(read).ok_or("`content` must be an array of blocks")?)
}

fn string(block: &Object, key: &str) -> Result<String, RecordFault> {
    Ok(block.string(key).ok_or_else(|| format!("a content block needs a string `{key}`"))?)
}
