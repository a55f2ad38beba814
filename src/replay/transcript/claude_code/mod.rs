//! Claude Code's session logs, which have a record for each block of a reply and for each result.

mod record;
mod thread;

use std::collections::VecDeque;

use self::{record::Record, thread::Thread};
use super::{
    LogForm, Transcript, TranscriptError, body, fields,
    source::{RecordFault, SourceText},
};
use crate::model::{
    Api,
    json::{self, Object},
};

/// Records that hold nothing of the conversation, or only a copy of what another record has.
const BOOKKEEPING: &[&str] = &[
    "agent-name",
    "ai-title",
    "api-request",
    "api-request-blob",
    "api-request-route",
    "atis-latch",
    "cost-state",
    "custom-title",
    "file-history-snapshot",
    "last-prompt",
    "mode",
    "permission-mode",
    "pr-link",
    "progress",
    "result",
    "summary",
    "system",
    "tag",
    "tools-used",
];

pub(super) fn read(source: SourceText) -> Result<Transcript, TranscriptError> {
    let mut transcript = Transcript::new(LogForm::Log, Some(Api::Anthropic));
    let mut main = Thread::default();
    let mut side = Thread::default();
    let mut queue = TypedAhead::default();
    let mut has_lead = false;
    source.records(|kind, record, place| {
        let content = match kind {
            "user" | "assistant" => Record::of_message(record)?,
            "attachment" => Record::of_attachment(record)?,
            "queue-operation" => queue.apply(record)?,
            "api-request-shape" => {
                if !std::mem::replace(&mut has_lead, true) {
                    read_lead(record, &mut transcript)?;
                }
                Record::Nothing
            }
            _ if BOOKKEEPING.contains(&kind) => Record::Nothing,
            _ => {
                transcript.left_out.unknown("records", kind);
                Record::Nothing
            }
        };
        let is_side = record.is_true("isSidechain") || record.get("parent_tool_use_id").is_some();
        let thread = if is_side { &mut side } else { &mut main };
        thread.push(record, content, place);
        Ok(())
    })?;
    // A subagent's own log is all side chain.
    if main.messages() == 0 {
        main = std::mem::take(&mut side);
    }
    transcript.left_out.add("records of subagents", side.messages());
    main.write(source, &mut transcript)?;
    Ok(transcript)
}

/// Takes the system prompt and the tools, which only recent versions log.
fn read_lead(record: &Object, transcript: &mut Transcript) -> Result<(), RecordFault> {
    let shape = fields::object(record, "shape")?;
    transcript.system.extend(shape.get("system").map(body::system).transpose()?);
    for definition in shape.get("tools").and_then(json::array).unwrap_or_default() {
        transcript.tools.push(body::tool(definition)?);
    }
    Ok(())
}

/// What the user typed while the agent worked, and the agent has not yet taken.
#[derive(Default)]
struct TypedAhead(VecDeque<Option<json::Raw>>);

impl TypedAhead {
    /// Text that leaves by `dequeue` starts a turn and gets a record of its own. Text that leaves by `remove`
    /// joins the running turn, and in older logs this is its only trace.
    fn apply(&mut self, record: &Object) -> Result<Record, RecordFault> {
        let content = record.get("content").map(ToOwned::to_owned);
        match record.string("operation").as_deref() {
            Some("enqueue") => self.0.push_back(content),
            Some("dequeue") => drop(self.0.pop_front()),
            Some("popAll") => self.0.clear(),
            Some("remove") => {
                let oldest = self.0.pop_front().flatten();
                // The versions that give a reason also log an attachment for whatever the model was sent.
                if let (Some(content), None) = (content.or(oldest), record.get("reason")) {
                    return Record::of_queue(record, &content);
                }
            }
            _ => {}
        }
        Ok(Record::Nothing)
    }
}
