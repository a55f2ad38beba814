//! Codex's rollout logs, which have a record for each item of the Responses API.

use serde_json::value::RawValue;

use super::{
    LogForm, Transcript, TranscriptError, fields,
    left_out::{LeftOut, MISSING_PARENTS, OWN_SUMMARIES, TAKEN_BACK},
    packed,
    source::{RecordFault, SourceText},
    torn,
};
use crate::{
    limits,
    model::{
        Api, Role, Usage,
        json::{self, Object},
    },
    wire::Message,
};

/// Codex's own notes on an item, which it sends to no provider but OpenAI.
const NOTES: &str = "internal_chat_message_metadata_passthrough";
/// How the texts begin that Codex adds in the user's name. Only recent logs have notes that say so.
const INJECTED: &[&str] = &[
    "# AGENTS.md instructions",
    "<environment_context>",
    "<goal_context>",
    "<hook_prompt",
    "<skill>",
    "<subagent_notification>",
    "<turn_aborted>",
    "<user_instructions>",
    "<user_shell_command>",
];

/// A longer line of forks of forks is taken to be a loop.
const MOST_ANCESTORS: usize = 256;

/// Gives the bytes of the log that has this id.
pub(super) type ParentLog<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

pub(super) fn read(source: SourceText, parent_log: ParentLog) -> Result<Transcript, TranscriptError> {
    let mut left_out = LeftOut::default();
    let inherited = inherited_texts(source, parent_log, &mut left_out)?;
    let mut log = CodexLog { left_out, ..CodexLog::default() };
    for text in inherited.iter().rev() {
        let read =
            SourceText::new(text).and_then(|parent| parent.records(|kind, record, place| log.add(kind, record, place)));
        read.map_err(in_parent)?;
    }
    source.records(|kind, record, place| log.add(kind, record, place))?;

    let mut transcript = Transcript::new(LogForm::Log, Some(Api::Responses));
    transcript.model = log.model;
    transcript.left_out = log.left_out;
    transcript.has_retimed_copies = log.is_fork;
    // Recent versions log the instructions a second time, as the message that they are sent in.
    let is_item = |text: &str| log.items.iter().any(|item| item.is(Role::System) && item.message.text() == text);
    transcript.system.extend(log.instructions.filter(|text| !is_item(text)).map(Message::system));
    // A reply is an unbroken run of items that the model wrote.
    for run in log.items.chunk_by(|item, next| item.is(Role::Assistant) && next.is(Role::Assistant)) {
        let first = &run[0];
        let message = match first.message.role() {
            Role::Assistant => {
                let items: Vec<_> = run.iter().map(|item| &item.message).collect();
                Message::parse(json::raw(&items).get()).map_err(|error| source.fault(first.place, error))?
            }
            _ => first.message.clone(),
        };
        let entry = transcript.push(message, first.injected);
        entry.time_ms = first.time_ms;
        entry.usage = run.iter().find_map(|item| item.usage);
    }
    Ok(transcript)
}

/// The parts of earlier logs that a fork goes on from and does not repeat, its parent's first.
fn inherited_texts(
    fork: SourceText,
    parent_log: ParentLog,
    left_out: &mut LeftOut,
) -> Result<Vec<Vec<u8>>, TranscriptError> {
    let mut texts: Vec<Vec<u8>> = Vec::new();
    let mut ids = Vec::new();
    let mut base = history_base(fork);
    while let Some((id, length)) = base {
        let is_loop = ids.contains(&id) || ids.len() == MOST_ANCESTORS;
        let Some(file) = parent_log(&id).filter(|_| !is_loop) else {
            left_out.add(MISSING_PARENTS, 1);
            break;
        };
        let whole = packed::unpack(&file).map_err(in_parent)?;
        // The fork is at the end of a line, which may have moved if the file was saved anew.
        let line_end = whole.iter().skip(length.saturating_sub(1)).position(|byte| *byte == b'\n');
        let shared = &whole[..line_end.map_or(whole.len(), |beyond| length + beyond)];
        let mended = torn::mend(shared).inspect(|mended| mended.add_note(left_out));
        let text = mended.map_or_else(|| shared.to_vec(), |mended| mended.text);
        base = history_base(SourceText::new(&text).map_err(in_parent)?);
        texts.push(text);
        ids.push(id);
        limits::TRANSCRIPT_BYTES.check(texts.iter().map(Vec::len).sum())?;
    }
    Ok(texts)
}

/// The id of the log that this log goes on from, and how many of that log's bytes come before the fork.
fn history_base(log: SourceText) -> Option<(String, usize)> {
    let base = Object::parse(fields::inside(log.values().next()?.ok()?, &["payload", "history_base"])?)?;
    Some((base.string("thread_id")?, fields::number_at(&base, &["end_byte_offset"])?.try_into().ok()?))
}

fn in_parent(mut error: TranscriptError) -> TranscriptError {
    if let TranscriptError::Invalid { cause, .. } = &mut error {
        cause.push_str(" (in the log that this one was forked from)");
    }
    error
}

#[derive(Default)]
struct CodexLog<'a> {
    items: Vec<CodexItem<'a>>,
    /// Where in `items` the user spoke.
    turns: Vec<usize>,
    /// The model's latest item, until the usage of its reply comes.
    unbilled: Option<usize>,
    /// The latest running total of usage. Codex repeats a count when only its rate limits have changed.
    total: Option<String>,
    has_reply: bool,
    is_fork: bool,
    instructions: Option<String>,
    model: Option<String>,
    left_out: LeftOut,
}

struct CodexItem<'a> {
    message: Message,
    injected: bool,
    time_ms: Option<u64>,
    usage: Option<Usage>,
    place: &'a RawValue,
}

impl CodexItem<'_> {
    fn is(&self, role: Role) -> bool {
        self.message.role() == role
    }
}

impl<'a> CodexLog<'a> {
    fn add(&mut self, kind: &str, record: &Object, place: &'a RawValue) -> Result<(), RecordFault> {
        let payload = || fields::object(record, "payload");
        match kind {
            // The reply to Codex's own request for a summary.
            "response_item" if record.object("metadata").is_some_and(|notes| notes.is_true("compaction_output")) => {}
            "response_item" => self.add_item(payload()?, fields::time_ms(record)?, place)?,
            "compacted" => self.add_compaction(&payload()?, place)?,
            "event_msg" => self.add_event(&payload()?)?,
            "token_usage_record" => self.add_usage(payload()?.get("usage")),
            "turn_context" => self.model = payload()?.string("model").or(self.model.take()),
            "session_meta" => {
                let meta = payload()?;
                self.is_fork |= meta.get("forked_from_id").is_some();
                self.instructions =
                    self.instructions.take().or(fields::string_at(&meta, &["base_instructions", "text"]));
            }
            "world_state" => {}
            _ => self.left_out.unknown("records", kind),
        }
        Ok(())
    }

    fn add_item(&mut self, item: Object, time_ms: Option<u64>, place: &'a RawValue) -> Result<(), RecordFault> {
        match item.string("type").as_deref() {
            // A commit of the working tree, for undo.
            Some("ghost_snapshot") => return Ok(()),
            Some("compaction") if self.has_reply => {
                self.left_out.add(OWN_SUMMARIES, 1);
                return Ok(());
            }
            _ => {}
        }
        let injected = item.string("role").as_deref() == Some("user") && is_injected(&item);
        let message = Message::parse(json::raw(&item.without(NOTES)).get())?;
        match message.role() {
            Role::Assistant => {
                self.unbilled = Some(self.items.len());
                self.has_reply = true;
            }
            Role::User if !injected => self.turns.push(self.items.len()),
            _ => {}
        }
        self.items.push(CodexItem { message, injected, time_ms, usage: None, place });
        Ok(())
    }

    /// A compaction that opens the log is all there is of the history before it.
    fn add_compaction(&mut self, compaction: &Object, place: &'a RawValue) -> Result<(), RecordFault> {
        if self.has_reply {
            self.left_out.add(OWN_SUMMARIES, 1);
            return Ok(());
        }
        let kept = fields::objects(compaction, "replacement_history")?;
        if kept.is_empty() {
            let message = Message::user(fields::string(compaction, "message")?);
            self.items.push(CodexItem { message, injected: true, time_ms: None, usage: None, place });
        }
        kept.into_iter().try_for_each(|item| self.add_item(item, None, place))
    }

    /// Other events repeat the items, for the screen.
    fn add_event(&mut self, event: &Object) -> Result<(), RecordFault> {
        match event.string("type").as_deref() {
            Some("token_count") => {
                let total = fields::at(event, &["info", "total_token_usage"]).map(|total| total.get().to_owned());
                if total.is_none() || total != self.total {
                    self.add_usage(fields::at(event, &["info", "last_token_usage"]));
                }
                self.total = total.or(self.total.take());
            }
            Some("thread_rolled_back") => {
                let turns = fields::number_at(event, &["num_turns"]).ok_or("a rollback needs a number `num_turns`")?;
                self.roll_back(turns.try_into()?);
            }
            _ => {}
        }
        Ok(())
    }

    fn add_usage(&mut self, counts: Option<&RawValue>) {
        let Some(counts) = counts.and_then(Object::parse) else { return };
        let count = |key| fields::number_at(&counts, &[key]).unwrap_or(0);
        let cache_read = count("cached_input_tokens");
        let cache_written = count("cache_write_input_tokens");
        let counts = fields::SplitUsage {
            uncached: Some(count("input_tokens").saturating_sub(cache_read).saturating_sub(cache_written)),
            cache_read: Some(cache_read),
            cache_written: Some(cache_written),
            output: Some(count("output_tokens")),
        };
        if let Some(usage) = counts.usage()
            && let Some(item) = self.unbilled.take()
        {
            self.items[item].usage = Some(usage);
        }
    }

    fn roll_back(&mut self, turns: usize) {
        let kept_turns = self.turns.len().saturating_sub(turns);
        let Some(&kept_items) = self.turns.get(kept_turns) else { return };
        self.left_out.add(TAKEN_BACK, self.items.len() - kept_items);
        self.items.truncate(kept_items);
        self.turns.truncate(kept_turns);
        self.unbilled = None;
    }
}

/// Whether all of a user message is Codex's.
fn is_injected(message: &Object) -> bool {
    let kinds = fields::at(message, &[NOTES, "content_item_kinds"]).and_then(json::array).unwrap_or_default();
    let kinds: Vec<_> = kinds.into_iter().filter_map(json::string).collect();
    if kinds.iter().any(|kind| kind.starts_with("user.")) {
        return false;
    }
    if !kinds.is_empty() && kinds.iter().all(|kind| kind != "unknown") {
        return true;
    }
    let blocks = fields::objects(message, "content").unwrap_or_default();
    let is_codexs = |block: &Object| block.string("text").is_some_and(|text| fields::opens_with(&text, INJECTED));
    !blocks.is_empty() && blocks.iter().all(is_codexs)
}
