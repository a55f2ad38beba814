//! pi's sessions: a tree of entries, whose last one is where the conversation stands.

use serde_json::value::RawValue;

use super::{
    LogForm, Transcript, TranscriptError,
    blocks::{LoggedBlock, Seal},
    fields::{self, SplitUsage},
    left_out::{FAILED_REPLIES, LeftOut, OWN_SUMMARIES, TAKEN_BACK},
    source::{RecordFault, SourceText},
    tree::{Parent, Tree},
};
use crate::{
    model::{
        Api,
        json::{self, Object},
    },
    wire::Message,
};

/// pi's name for the API of a reply from Claude.
const ANTHROPIC: &str = "anthropic-messages";
const BOOKKEEPING: &[&str] = &["custom", "label", "model_change", "session_info", "thinking_level_change", "usage"];

pub(super) fn read(source: SourceText) -> Result<Transcript, TranscriptError> {
    let mut tree = Tree::default();
    let mut entries: Vec<&RawValue> = Vec::new();
    source.records(|kind, record, place| {
        if kind != "session" {
            let unnamed = if record.has("parentId") { Parent::None } else { Parent::Previous };
            tree.push(record.string("id"), record.string("parentId").map_or(unnamed, Parent::Named));
            entries.push(place);
        }
        Ok(())
    })?;
    let on_path = tree.path_to(entries.len().checked_sub(1));
    let (live, given_up): (Vec<_>, Vec<_>) = entries.into_iter().zip(on_path).partition(|(_, is_live)| *is_live);

    let first_api = live.iter().find_map(|(entry, _)| json::string(fields::inside(entry, &["message", "api"])?));
    let api = if first_api.as_deref() == Some(ANTHROPIC) { Api::Anthropic } else { Api::OpenAi };
    let mut transcript = Transcript::new(LogForm::Log, Some(api));
    let messages = given_up.iter().filter(|(entry, _)| fields::inside(entry, &["message"]).is_some());
    transcript.left_out.add(TAKEN_BACK, messages.count());
    for (entry, _) in live {
        add_entry(&Object::parse(entry).unwrap_or_default(), &mut transcript)
            .map_err(|cause| source.fault(entry, cause))?;
    }
    Ok(transcript)
}

fn add_entry(entry: &Object, transcript: &mut Transcript) -> Result<(), RecordFault> {
    let before = transcript.messages.len();
    match fields::string(entry, "type")?.as_str() {
        "message" => add_message(&fields::object(entry, "message")?, transcript)?,
        "custom_message" => add_input(entry, true, transcript)?,
        // A summary that opens the log is all there is of the history before it.
        "compaction" if before > 0 => transcript.left_out.add(OWN_SUMMARIES, 1),
        "compaction" | "branch_summary" => {
            transcript.push(Message::user(fields::string(entry, "summary")?), true);
        }
        "context_edit" => transcript.left_out.add("the agent's own edits of messages", 1),
        kind if BOOKKEEPING.contains(&kind) => {}
        kind => transcript.left_out.unknown("records", kind),
    }
    if let Some(added) = transcript.messages.get_mut(before) {
        added.time_ms = fields::time_ms(entry)?;
    }
    Ok(())
}

fn add_message(message: &Object, transcript: &mut Transcript) -> Result<(), RecordFault> {
    match fields::string(message, "role")?.as_str() {
        "system" => add_system(message, transcript)?,
        "user" => add_input(message, false, transcript)?,
        "custom" | "hookMessage" => add_input(message, true, transcript)?,
        "assistant" => add_reply(message, transcript)?,
        "toolResult" => {
            let blocks = blocks(message, &mut transcript.left_out)?;
            transcript.push_result(&call_id(message, "toolCallId")?, blocks, message.is_true("isError"))?;
        }
        "bashExecution" if message.is_true("excludeFromContext") => {
            transcript.left_out.add("shell commands that were kept from the model", 1);
        }
        "bashExecution" => {
            let command = fields::string(message, "command")?;
            let output = message.string("output").unwrap_or_default();
            transcript.push(Message::user(format!("The user ran `{command}`:\n{output}")), true);
        }
        role => transcript.left_out.unknown("messages", role),
    }
    Ok(())
}

/// The first declares the prompt, in sections, and the tools. Later ones change some of either.
fn add_system(message: &Object, transcript: &mut Transcript) -> Result<(), RecordFault> {
    let mut texts = Vec::new();
    for block in blocks(message, &mut transcript.left_out)? {
        if let LoggedBlock::Text(text) = block {
            texts.push(text);
        }
    }
    if let Some(sections) = message.get("sections") {
        let sections = json::fields(sections.get()).ok_or("`sections` must be an object")?;
        texts.extend(sections.into_values().filter_map(json::string));
    }
    texts.retain(|text| !text.is_empty());
    if !texts.is_empty() {
        transcript.push(Message::system(texts.join("\n\n")), true);
    }
    let tools = fields::objects(message, "toolsAdded")?;
    if transcript.tools.is_empty() {
        return tools.iter().try_for_each(|tool| transcript.push_tool(tool));
    }
    transcript
        .left_out
        .add("later changes of the tools", tools.len() + fields::objects(message, "toolsRemoved")?.len());
    Ok(())
}

fn add_input(owner: &Object, injected: bool, transcript: &mut Transcript) -> Result<(), RecordFault> {
    let blocks = blocks(owner, &mut transcript.left_out)?;
    transcript.push_input(blocks, injected).map(drop)
}

fn add_reply(message: &Object, transcript: &mut Transcript) -> Result<(), RecordFault> {
    let blocks = blocks(message, &mut transcript.left_out)?;
    if blocks.is_empty() {
        transcript.left_out.add(FAILED_REPLIES, 1);
        return Ok(());
    }
    transcript.model = message.string("model").or(transcript.model.take());
    let count = |key| fields::number_at(message, &["usage", key]);
    let counts = SplitUsage {
        uncached: count("input"),
        cache_read: count("cacheRead"),
        cache_written: count("cacheWrite"),
        output: count("output"),
    };
    transcript.push_reply(blocks)?.usage = counts.usage();
    Ok(())
}

fn blocks(owner: &Object, left_out: &mut LeftOut) -> Result<Vec<LoggedBlock>, RecordFault> {
    if let Some(text) = owner.string("content") {
        return Ok(vec![LoggedBlock::Text(text)]);
    }
    let api = owner.string("api").unwrap_or_default();
    let mut blocks = Vec::new();
    for block in fields::objects(owner, "content")? {
        let string = |key| fields::string(&block, key);
        match string("type")?.as_str() {
            "text" => blocks.push(LoggedBlock::Text(string("text")?)),
            "image" => blocks.push(LoggedBlock::File { media_type: string("mimeType")?, data: string("data")? }),
            "thinking" => blocks.push(LoggedBlock::Reasoning { text: string("thinking")?, seal: seal(&block, &api) }),
            "toolCall" => {
                blocks.push(LoggedBlock::call(call_id(&block, "id")?, string("name")?, block.get("arguments")))
            }
            kind => left_out.unknown("blocks", kind),
        }
    }
    Ok(blocks)
}

fn seal(thinking: &Object, api: &str) -> Seal {
    let Some(signature) = thinking.string("thinkingSignature").filter(|signature| !signature.is_empty()) else {
        return Seal::None;
    };
    match api {
        ANTHROPIC if thinking.is_true("redacted") => Seal::Redacted(signature),
        ANTHROPIC => Seal::Signature(signature),
        // Here the signature is only the name of the field that the reasoning came in.
        "openai-completions" => Seal::None,
        _ => Seal::Other,
    }
}

/// For the Responses API, pi joins the ids of the call and of its item with a bar.
fn call_id(owner: &Object, key: &str) -> Result<String, RecordFault> {
    let id = fields::string(owner, key)?;
    Ok(id.split('|').next().unwrap_or_default().into())
}
