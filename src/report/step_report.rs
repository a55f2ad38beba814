//! What the model saw at one step, beside the full history.

use serde::Serialize;

use super::{
    SessionReport,
    strands::Strand,
    subjects::{self, Subjects},
    text::{brief, clean_lines, counted, table, thousands},
    timeline::{Fate, TimelineEntry},
};
use crate::{
    engine::SessionView,
    model::{Seq, StoreError},
    store::{self, Store},
    wire::Request,
};

/// Code points of a message's subject and text.
const PREVIEW: usize = 70;

/// One step of a session. It serializes as the object that `foldlog inspect --step N --json` prints.
#[derive(Serialize)]
pub struct StepReport {
    step: u64,
    tokens: u64,
    #[serde(skip)]
    fixed_tokens: u64,
    messages: Vec<Row>,
    /// A log with no header has none.
    request: Option<Request>,
}

/// A message or a result of the history, and what the model had of it.
#[derive(Serialize)]
struct Row {
    seq: Seq,
    source: &'static str,
    subject: String,
    tokens: u64,
    state: &'static str,
    /// It has none if it was not sent.
    sent_tokens: Option<u64>,
    /// The seq of the edit that brought the state about.
    edit: Option<Seq>,
    /// The first step that saw it so, from 1.
    since: usize,
    preview: String,
    /// A row for each result, if the message has several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    results: Vec<Row>,
}

impl SessionReport {
    /// The step with this number, from 1. `store` is the one that the report was read from.
    pub async fn step(&self, store: &dyn Store, number: u64) -> Result<Option<StepReport>, StoreError> {
        let index = usize::try_from(number).ok().and_then(|number| number.checked_sub(1));
        let Some((index, step)) = index.and_then(|index| Some((index, self.history.steps.get(index)?))) else {
            return Ok(None);
        };
        let (entries, mut subjects) = (self.history.timeline.entries(), Subjects::default());
        let row_of = |entry: &&TimelineEntry| {
            let row = Row::of(entry, &Strand::of_message(entry, &mut subjects), index)?;
            let results = Strand::of_results(entry, &subjects);
            Some(Row { results: results.iter().filter_map(|result| Row::of(entry, result, index)).collect(), ..row })
        };
        let messages = entries.iter().filter_map(row_of).collect();
        // Messages that came in while the model was writing were logged before its reply, and were not sent.
        let from_reply = entries.iter().skip_while(|entry| entry.seq != step.seq);
        let mut view = SessionView::default();
        store::catch_up(store, &self.id, &mut view, from_reply.map(|entry| entry.seq).min().unwrap_or(step.seq))
            .await?;
        let request = view.request().ok();
        Ok(Some(StepReport { step: number, tokens: step.tokens, fixed_tokens: step.kinds[0], messages, request }))
    }
}

impl Row {
    fn of(entry: &TimelineEntry, strand: &Strand, step: usize) -> Option<Self> {
        // A checkpoint is no part of the history, so it is listed only while it is sent.
        let version = strand.at(step).filter(|version| !entry.is_checkpoint() || version.sent.is_some())?;
        Some(Self {
            seq: entry.seq,
            source: entry.source.name(),
            subject: strand.subject.clone(),
            tokens: strand.whole().tokens,
            state: version.fate.name(),
            sent_tokens: version.sent.as_ref().map(|sent| sent.tokens),
            edit: version.edit,
            since: version.step + 1,
            preview: brief(&version.sent.as_ref().unwrap_or(strand.whole()).text, PREVIEW),
            results: Vec::new(),
        })
    }

    fn cells(&self) -> [String; 6] {
        let is_whole = self.state == Fate::Whole.name();
        let about = if self.subject.is_empty() { self.preview.as_str().into() } else { subjects::short(&self.subject) };
        [
            self.seq.to_string(),
            self.source.into(),
            thousands(self.tokens),
            self.sent_tokens.map(thousands).unwrap_or_default(),
            if is_whole {
                String::new()
            } else {
                format!("{} before step {}", self.state, thousands(self.since as u64))
            },
            brief(&about, PREVIEW),
        ]
    }
}

impl StepReport {
    /// A table of the history, with what was sent of each message.
    pub fn to_text(&self) -> String {
        let rows = self.messages.iter().flat_map(|row| match &row.results[..] {
            [] => std::slice::from_ref(row),
            results => results,
        });
        let opening = match self.tokens {
            0 => "No request was made for it.".into(),
            tokens => format!(
                "It has a prompt of {}. The system prompt, tools and pins take {}.",
                counted(tokens, "token"),
                thousands(self.fixed_tokens)
            ),
        };
        let headings = [">Seq", "Source", ">Tokens", ">Sent", "Change", "Tool and target, or text"];
        format!("Step {}. {opening}\n\n{}", thousands(self.step), table(headings, rows.map(Row::cells)))
    }

    /// The whole text of the request. A log with no header has none.
    pub fn request_text(&self) -> Option<String> {
        let request = self.request.as_ref()?;
        let messages = request.system().iter().chain(request.messages()).map(|message| {
            format!("--- {:?} ---\n", message.role()).to_lowercase() + &clean_lines(&message.to_plain_text())
        });
        Some(messages.collect())
    }
}

impl std::fmt::Debug for StepReport {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "StepReport({})", self.step)
    }
}
