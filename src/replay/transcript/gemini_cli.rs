//! Gemini CLI's sessions: one JSON object with `messages`, or a line for each change to such an object.

use std::collections::{HashMap, HashSet};

use serde_json::{json, value::RawValue};

use super::{
    LogForm, Transcript, TranscriptError, fields,
    left_out::{LeftOut, TAKEN_BACK},
    source::{RecordFault, SourceText, counted},
};
use crate::{
    limits,
    model::{
        Api,
        json::{self, Object, Raw},
    },
    wire::Message,
};

/// How the texts begin that Gemini CLI adds in the user's name.
const INJECTED: &[&str] = &["<hook_context>", "<session_context>", "<state_snapshot>", "System: "];
const REWRITES: &str = "the agent's own summaries and copies of messages";

pub(super) fn opens_session(first: &Object) -> bool {
    first.get("sessionId").is_some() && first.get("projectHash").is_some()
}

pub(super) fn read(source: SourceText) -> Result<Transcript, TranscriptError> {
    let mut log = GeminiLog::default();
    for (value, count) in source.values().zip(1..) {
        let value = counted(value?)?;
        limits::TRANSCRIPT_ENTRIES.check(count)?;
        log.apply(value).map_err(|cause| source.fault(value, cause))?;
    }
    let mut transcript = Transcript::new(LogForm::Log, Some(Api::Gemini));
    transcript.left_out = log.left_out;
    let records: Vec<_> = log.messages.into_iter().flatten().map(|logged| logged.json).collect();
    for run in records.chunk_by(|_, next| !is_reply(next)) {
        // Recent versions log a result twice: in its call, and in a user message before the next reply.
        let answered: HashSet<String> = run.iter().flat_map(|record| answers(record)).collect();
        for record in run {
            add_message(record, &answered, &mut transcript).map_err(|cause| source.fault(record, cause))?;
        }
    }
    Ok(transcript)
}

#[derive(Default)]
struct GeminiLog<'a> {
    /// The latest version of each message, or none if it was removed.
    messages: Vec<Option<Logged<'a>>>,
    places: HashMap<String, usize>,
    /// How many messages there were at the last record that was not a message.
    settled: usize,
    /// The ids that Gemini CLI gave to its copies of earlier messages.
    copies: HashSet<String>,
    left_out: LeftOut,
}

struct Logged<'a> {
    id: String,
    json: &'a RawValue,
}

impl<'a> GeminiLog<'a> {
    fn apply(&mut self, value: &'a RawValue) -> Result<(), RecordFault> {
        let record = Object::parse(value).ok_or("a log's record must be an object")?;
        if let Some(id) = record.string("$rewindTo") {
            self.rewind(&id);
        } else if record.get("$patch").is_some() {
            // Its other changes rewrite what the model is sent, and not what was said.
            let ids = fields::at(&record, &["$patch", "removeIds"]).and_then(json::array).unwrap_or_default();
            self.remove(&ids.into_iter().filter_map(json::string).collect::<Vec<_>>());
        } else if record.get("$set").is_some() {
            self.add_all(fields::inside(value, &["$set", "messages"]))?;
        } else if opens_session(&record) {
            self.add_all(fields::inside(value, &["messages"]))?;
        } else if record.get("type").is_some() {
            return self.put(value);
        } else {
            self.left_out.add("records of an unknown kind", 1);
        }
        self.settled = self.messages.len();
        Ok(())
    }

    /// Adds a message, or replaces an earlier version of it.
    fn put(&mut self, json: &'a RawValue) -> Result<(), RecordFault> {
        let id = id_of(json)?;
        if self.copies.contains(&id) {
            return Ok(());
        }
        match self.places.get(&id) {
            Some(place) => self.messages[*place] = Some(Logged { id, json }),
            None => {
                self.places.insert(id.clone(), self.messages.len());
                self.messages.push(Some(Logged { id, json }));
            }
        }
        Ok(())
    }

    /// A whole list of messages is the history at the start of a log, and later a rewrite of it.
    fn add_all(&mut self, list: Option<&'a RawValue>) -> Result<(), RecordFault> {
        let Some(list) = list else { return Ok(()) };
        let is_rewrite = !self.messages.is_empty();
        for json in json::array(counted(list)?).ok_or("`messages` must be an array")? {
            let id = id_of(json)?;
            if !is_rewrite {
                self.put(json)?;
            } else if !self.places.contains_key(&id) && self.copies.insert(id) {
                self.left_out.add(REWRITES, 1);
            }
        }
        Ok(())
    }

    /// A compaction logs its summary and copies of the messages that it keeps, and at once removes the originals.
    /// Then the originals stay. Any other removal takes messages back.
    fn remove(&mut self, ids: &[String]) {
        if !ids.is_empty() && self.settled < self.messages.len() {
            let copies = self.cut(self.settled);
            self.left_out.add(REWRITES, copies.len());
            self.copies.extend(copies);
            return;
        }
        for place in ids.iter().filter_map(|id| self.places.remove(id)) {
            self.messages[place] = None;
            self.left_out.add(TAKEN_BACK, 1);
        }
    }

    fn rewind(&mut self, id: &str) {
        match self.places.get(id) {
            Some(place) => {
                let taken = self.cut(*place).len();
                self.left_out.add(TAKEN_BACK, taken);
            }
            None => self.left_out.add("rewinds to a copy of a message", 1),
        }
    }

    /// Drops the messages from `place` on, and returns their ids.
    fn cut(&mut self, place: usize) -> Vec<String> {
        let ids: Vec<_> = self.messages.drain(place..).flatten().map(|logged| logged.id).collect();
        for id in &ids {
            self.places.remove(id);
        }
        ids
    }
}

fn id_of(message: &RawValue) -> Result<String, RecordFault> {
    fields::string(&Object::parse(message).unwrap_or_default(), "id")
}

fn is_reply(message: &RawValue) -> bool {
    fields::inside(message, &["type"]).and_then(json::string).as_deref() == Some("gemini")
}

/// The ids of the calls that a message answers.
fn answers(message: &RawValue) -> Vec<String> {
    let parts = parts(fields::inside(message, &["content"]));
    parts.iter().filter_map(|part| json::string(fields::inside(part, &["functionResponse", "id"])?)).collect()
}

fn add_message(json: &RawValue, answered: &HashSet<String>, transcript: &mut Transcript) -> Result<(), RecordFault> {
    let record = Object::parse(json).unwrap_or_default();
    match fields::string(&record, "type")?.as_str() {
        "user" => {
            let parts = parts(record.get("content"));
            let text = |part: &Raw| json::string(fields::inside(part, &["text"])?);
            let injected = parts.iter().all(|part| text(part).is_some_and(|text| fields::opens_with(&text, INJECTED)));
            if !parts.is_empty() {
                transcript.push(content("user", &parts)?, injected).time_ms = fields::time_ms(&record)?;
            }
        }
        "gemini" => add_reply(&record, answered, transcript)?,
        // Notices on the screen.
        "info" | "warning" | "error" => {}
        kind => transcript.left_out.unknown("messages", kind),
    }
    Ok(())
}

fn add_reply(record: &Object, answered: &HashSet<String>, transcript: &mut Transcript) -> Result<(), RecordFault> {
    let mut said = parts(record.get("content"));
    let has_its_calls = said.iter().any(|part| fields::inside(part, &["functionCall"]).is_some());
    let mut results = Vec::new();
    for call in fields::objects(record, "toolCalls")? {
        let id = fields::string(&call, "id")?;
        if !has_its_calls {
            let no_arguments = json::raw(&json!({}));
            let function = Object::default()
                .with("id", &id)
                .with("name", &fields::string(&call, "name")?)
                .with("args", call.get("args").unwrap_or(&no_arguments));
            said.push(json::raw(&Object::default().with("functionCall", &function)));
        }
        if !answered.contains(&id) {
            results.extend(parts(call.get("result")));
        }
    }
    transcript.left_out.add("thoughts, which the agent does not send back", fields::objects(record, "thoughts")?.len());
    if said.is_empty() {
        return Ok(());
    }
    transcript.model = record.string("model").or(transcript.model.take());
    let count = |key| fields::number_at(record, &["tokens", key]);
    let usage = json!({
        "promptTokenCount": count("input"),
        "cachedContentTokenCount": count("cached"),
        "candidatesTokenCount": count("output"),
        "thoughtsTokenCount": count("thoughts"),
    });
    let entry = transcript.push(content("model", &said)?, false);
    entry.time_ms = fields::time_ms(record)?;
    entry.usage = fields::usage(&json::raw(&usage));
    if !results.is_empty() {
        transcript.push(content("user", &results)?, false);
    }
    Ok(())
}

/// Content is logged as a text, a part, or a list of either.
fn parts(content: Option<&RawValue>) -> Vec<Raw> {
    let Some(content) = content else { return Vec::new() };
    let part = |value: &RawValue| match value.get() {
        "\"\"" => None,
        json if json.starts_with('"') => Some(json::raw(&Object::default().with("text", value))),
        _ => Some(value.to_owned()),
    };
    json::array(content).unwrap_or_else(|| vec![content]).into_iter().filter_map(part).collect()
}

fn content(role: &str, parts: &[Raw]) -> Result<Message, RecordFault> {
    Ok(Message::parse(json::raw(&Object::default().with("role", role).with("parts", parts)).get())?)
}
