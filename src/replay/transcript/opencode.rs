//! What `opencode export` prints: messages made of parts, with each result inside its call.

use serde_json::value::RawValue;

use super::{
    LogForm, Transcript, TranscriptError,
    blocks::{LoggedBlock, Seal},
    fields::{self, SplitUsage},
    left_out::{FAILED_REPLIES, LeftOut, OWN_SUMMARIES, TAKEN_BACK},
    source::{RecordFault, SourceText, counted},
};
use crate::model::{
    Api, Usage,
    json::{self, Object},
};

const BOOKKEEPING: &[&str] = &["agent", "compaction", "patch", "retry", "snapshot", "step-finish", "step-start"];

pub(super) fn is_export(session: &Object) -> bool {
    session.get("messages").is_some()
        && fields::string_at(session, &["info", "id"]).is_some_and(|id| id.starts_with("ses"))
}

pub(super) fn read(source: SourceText, session: &Object) -> Result<Transcript, TranscriptError> {
    let list = session.get("messages").ok_or(TranscriptError::Empty)?;
    let messages = json::array(counted(list)?).ok_or_else(|| source.fault(list, "`messages` must be an array"))?;
    let info = |message: &RawValue, key| json::string(fields::inside(message, &["info", key])?);

    let first_model = messages.iter().find_map(|message| info(message, "modelID"));
    let api = if first_model.is_some_and(|model| model.contains("claude")) { Api::Anthropic } else { Api::OpenAi };
    let mut transcript = Transcript::new(LogForm::Log, Some(api));

    // What the user undid stays in the session until the next prompt.
    let first_undone = fields::string_at(session, &["info", "revert", "messageID"]);
    let undone =
        first_undone.and_then(|id| messages.iter().position(|message| info(message, "id").as_ref() == Some(&id)));
    let (kept, undone) = messages.split_at(undone.unwrap_or(messages.len()));
    transcript.left_out.add(TAKEN_BACK, undone.len());
    for (index, message) in kept.iter().enumerate() {
        add_message(message, &mut transcript).map_err(|cause| source.fault_in_message(index, message, cause))?;
    }
    Ok(transcript)
}

fn add_message(json: &RawValue, transcript: &mut Transcript) -> Result<(), RecordFault> {
    let message = Object::parse(json).unwrap_or_default();
    let info = fields::object(&message, "info")?;
    let parts = fields::objects(&message, "parts")?;
    match fields::string(&info, "role")?.as_str() {
        "user" => add_input(&info, &parts, transcript)?,
        "assistant" if info.is_true("summary") => transcript.left_out.add(OWN_SUMMARIES, 1),
        "assistant" if parts.is_empty() => transcript.left_out.add(FAILED_REPLIES, 1),
        "assistant" => {
            // Older versions keep all the steps of a turn in one message.
            for step in parts.chunk_by(|_, next| !is(next, "step-start")) {
                add_step(&info, step, transcript)?;
            }
        }
        role => transcript.left_out.unknown("messages", role),
    }
    Ok(())
}

/// The user's own parts make one message, and those that opencode added make another.
fn add_input(info: &Object, parts: &[Object], transcript: &mut Transcript) -> Result<(), RecordFault> {
    let mut own = Vec::new();
    let mut added = Vec::new();
    for part in parts {
        match fields::string(part, "type")?.as_str() {
            "text" if part.is_true("ignored") => transcript.left_out.add("texts that were kept from the model", 1),
            "text" if part.is_true("synthetic") => added.push(LoggedBlock::Text(fields::string(part, "text")?)),
            "text" => own.push(LoggedBlock::Text(fields::string(part, "text")?)),
            "subtask" => own.push(LoggedBlock::Text(fields::string(part, "prompt")?)),
            "file" => own.extend(file(part, &mut transcript.left_out)?),
            kind if BOOKKEEPING.contains(&kind) => {}
            kind => transcript.left_out.unknown("parts", kind),
        }
    }
    for (blocks, injected) in [(own, false), (added, true)] {
        if !blocks.is_empty() {
            transcript.push_input(blocks, injected)?.time_ms = fields::number_at(info, &["time", "created"]);
        }
    }
    Ok(())
}

fn add_step(info: &Object, parts: &[Object], transcript: &mut Transcript) -> Result<(), RecordFault> {
    let mut blocks = Vec::new();
    for part in parts {
        let string = |key| fields::string(part, key);
        match string("type")?.as_str() {
            "text" => blocks.push(LoggedBlock::Text(string("text")?)),
            "reasoning" => blocks.push(LoggedBlock::Reasoning { text: string("text")?, seal: seal(part) }),
            "tool" => blocks.push(LoggedBlock::call(
                string("callID")?,
                string("tool")?,
                fields::at(part, &["state", "input"]),
            )),
            kind if BOOKKEEPING.contains(&kind) => {}
            kind => transcript.left_out.unknown("parts", kind),
        }
    }
    if blocks.is_empty() {
        transcript.left_out.add(FAILED_REPLIES, usize::from(info.get("error").is_some()));
        return Ok(());
    }
    transcript.model = info.string("modelID").or(transcript.model.take());
    let entry = transcript.push_reply(blocks)?;
    let started = parts.iter().find_map(|part| fields::number_at(part, &["time", "start"]));
    entry.time_ms = started.or_else(|| fields::number_at(info, &["time", "created"]));
    entry.usage = usage(parts.iter().find(|part| is(part, "step-finish")).unwrap_or(info));
    parts.iter().filter(|part| is(part, "tool")).try_for_each(|call| add_result(call, transcript))
}

fn add_result(call: &Object, transcript: &mut Transcript) -> Result<(), RecordFault> {
    let state = fields::object(call, "state")?;
    let (text, failed) = match state.string("status").as_deref() {
        Some("completed") => (fields::string(&state, "output")?, false),
        Some("error") => (fields::string(&state, "error")?, true),
        // The call never ended.
        _ => return Ok(()),
    };
    let mut blocks = vec![LoggedBlock::Text(text)];
    for attachment in fields::objects(&state, "attachments")? {
        blocks.extend(file(&attachment, &mut transcript.left_out)?);
    }
    let entry = transcript.push_result(&fields::string(call, "callID")?, blocks, failed)?;
    entry.time_ms = fields::number_at(&state, &["time", "end"]);
    Ok(())
}

fn file(part: &Object, left_out: &mut LeftOut) -> Result<Option<LoggedBlock>, RecordFault> {
    let media_type = fields::string(part, "mime")?;
    // opencode adds the content of these as text parts.
    if media_type == "text/plain" || media_type == "application/x-directory" {
        return Ok(None);
    }
    let url = fields::string(part, "url")?;
    let Some((_, data)) = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) else {
        left_out.add("files that the log only names", 1);
        return Ok(None);
    };
    Ok(Some(LoggedBlock::File { media_type, data: data.into() }))
}

fn seal(reasoning: &Object) -> Seal {
    let anthropic = |key| fields::string_at(reasoning, &["metadata", "anthropic", key]);
    let sealed = anthropic("signature").map(Seal::Signature).or_else(|| anthropic("redactedData").map(Seal::Redacted));
    sealed.unwrap_or(if reasoning.get("metadata").is_some() { Seal::Other } else { Seal::None })
}

fn usage(owner: &Object) -> Option<Usage> {
    let tokens = Object::parse(owner.get("tokens")?)?;
    let count = |path| fields::number_at(&tokens, path);
    let counts = SplitUsage {
        uncached: count(&["input"]),
        cache_read: count(&["cache", "read"]),
        cache_written: count(&["cache", "write"]),
        output: count(&["output"]).map(|output| output.saturating_add(count(&["reasoning"]).unwrap_or(0))),
    };
    counts.usage()
}

fn is(part: &Object, kind: &str) -> bool {
    part.string("type").as_deref() == Some(kind)
}
