//! What the page's script is given. `page.js` declares the same shapes.
//!
//! A long session has a hundred thousand messages, so those are written as arrays, with no field names.

use serde::Serialize;
use strum::VariantNames;

use super::{
    chart::cache_uses,
    texts::{Excerpt, PageTexts, TextId, Worth, visible},
    wording,
};
use crate::{
    log::Source,
    model::Seq,
    report::{
        history::{SessionHistory, SurfaceEdit},
        steps::{KINDS, kind_of},
        strands::Strand,
        subjects::Subjects,
        timeline::{Fate, TimelineEntry},
    },
};

/// What the data may take. With the template and the script, a page is then under 10 MB.
const MOST_BYTES: usize = 9_400_000;
/// What texts get even if the rest has taken all of that, so that the page is of some use.
const LEAST_TEXT_BYTES: usize = 1_000_000;

/// The data as JSON that is safe inside a `script` element.
#[derive(Serialize)]
pub(super) struct PageData {
    pub(super) session: String,
    pub(super) texts: String,
    /// What had to go, unless every text is whole.
    pub(super) left_out: Option<CutTexts>,
}

#[derive(Serialize)]
pub(super) struct CutTexts {
    texts: usize,
    characters: usize,
    /// The bytes that are kept of an ordinary text, and of one of high worth.
    ordinary: usize,
    high: usize,
}

#[derive(Serialize)]
struct SessionRows {
    kinds: [&'static str; KINDS.len()],
    states: &'static [&'static str],
    /// The last is the request that would be sent now.
    steps: Vec<StepRow>,
    messages: Vec<MessageRow>,
    edits: Vec<EditRow>,
    /// The step from which each holds, and the name and text of its parts.
    prefaces: Vec<(usize, Vec<(&'static str, TextId)>)>,
}

/// The prompt's tokens, the part that is never compacted, and if there was a request its use of the cache.
#[derive(Serialize)]
struct StepRow(u64, u64, Option<[u64; 3]>);

/// The seq, the kind, the subject and the versions.
#[derive(Serialize)]
struct MessageRow(Seq, usize, TextId, Vec<VersionRow>);

/// The first step, the state, the edit or 0, and then the text and its tokens if it is sent.
#[derive(Serialize)]
#[serde(untagged)]
enum VersionRow {
    Sent(usize, usize, Seq, TextId, u64),
    Gone(usize, usize, Seq),
}

#[derive(Serialize)]
struct EditRow {
    seq: Seq,
    action: &'static str,
    step: usize,
    why: TextId,
    /// The request's size and the threshold when it began.
    began: (u64, Option<u64>),
    /// The request before and after, and the part of it that a cache no longer holds.
    tokens: [u64; 3],
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<TextId>,
    #[serde(rename = "underWay", skip_serializing_if = "std::ops::Not::not")]
    is_under_way: bool,
    /// The model that summarized, unless it was the digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    /// The tokens into and out of its calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<[u64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    millis: Option<u64>,
}

impl PageData {
    pub(super) fn of(history: &SessionHistory) -> serde_json::Result<Self> {
        let mut texts = PageTexts::default();
        let session = embedded(&SessionRows::of(history, &mut texts))?;
        let room = MOST_BYTES.saturating_sub(session.len()).max(LEAST_TEXT_BYTES);
        // Escapes make JSON longer than its texts, so the budget is lowered until the JSON fits.
        let mut budget = room;
        loop {
            let share = texts.share(budget);
            let excerpts = texts.excerpts(share);
            let json = embedded(&excerpts)?;
            if json.len() <= room || share == 0 {
                return Ok(Self { session, texts: json, left_out: CutTexts::of(&excerpts, share) });
            }
            budget = (0.98 * budget as f64 * room as f64 / json.len() as f64) as usize;
        }
    }
}

impl CutTexts {
    fn of(excerpts: &[Excerpt], share: usize) -> Option<Self> {
        let lost = excerpts.iter().filter_map(|excerpt| match excerpt {
            Excerpt::Whole(_) => None,
            Excerpt::Part(before, _, after) => Some(before + after),
            Excerpt::Absent(characters) => Some(*characters),
        });
        let (texts, characters) = (lost.clone().count(), lost.sum());
        (texts > 0).then_some(Self { texts, characters, ordinary: Worth::Ordinary.room(share), high: share })
    }
}

impl SessionRows {
    fn of(history: &SessionHistory, texts: &mut PageTexts) -> Self {
        let now = history.view().status();
        let steps = history.steps.iter().map(|step| StepRow(step.tokens, step.kinds[0], step.priced.map(cache_uses)));
        let (mut subjects, mut messages) = (Subjects::default(), Vec::new());
        for entry in history.timeline.entries() {
            let mut strands = Strand::of_results(entry, &subjects);
            if strands.is_empty() {
                strands.push(Strand::of_message(entry, &mut subjects));
            }
            messages.extend(strands.iter().map(|strand| MessageRow::of(entry, strand, texts)));
        }
        let prefaces = history.timeline.prefaces.iter().map(|preface| {
            let parts = preface.parts().into_iter().map(|(name, text)| (name, texts.add(&text, Worth::High)));
            (preface.step, parts.collect())
        });
        let prefaces = prefaces.collect();
        Self {
            kinds: KINDS,
            states: Fate::VARIANTS,
            steps: steps.chain([StepRow(now.tokens, now.fixed_tokens, None)]).collect(),
            messages,
            edits: history.edits.iter().map(|edit| EditRow::of(edit, texts)).collect(),
            prefaces,
        }
    }
}

impl MessageRow {
    fn of(entry: &TimelineEntry, strand: &Strand, texts: &mut PageTexts) -> Self {
        let is_sent_now = strand.versions.last().is_some_and(|version| version.sent.is_some());
        let matters = is_sent_now || entry.is_checkpoint() || entry.source == Source::User;
        let worth = if matters { Worth::High } else { Worth::Ordinary };
        let mut whole = None;
        let versions = strand.versions.iter().map(|version| {
            let (step, fate, edit) = (version.step, version.fate as usize, version.edit.unwrap_or(0));
            let Some(sent) = &version.sent else { return VersionRow::Gone(step, fate, edit) };
            let text = texts.add(&sent.text, worth);
            texts.compare(*whole.get_or_insert(text), text);
            VersionRow::Sent(step, fate, edit, text, sent.tokens)
        });
        let versions = versions.collect();
        Self(entry.seq, kind_of(entry.source), texts.add(&strand.subject, Worth::High), versions)
    }
}

impl EditRow {
    fn of(edit: &SurfaceEdit, texts: &mut PageTexts) -> Self {
        let by_model = edit.summary.as_ref().filter(|summary| !summary.digest);
        let usage = by_model.and_then(|summary| summary.usage);
        Self {
            seq: edit.seq,
            action: edit.action.name(),
            step: edit.step,
            why: texts.add(wording::why(edit.action), Worth::High),
            began: edit.began,
            tokens: [edit.before, edit.after, edit.uncached],
            error: edit.error.as_ref().map(|error| texts.add(error, Worth::High)),
            is_under_way: edit.is_under_way(),
            model: by_model.map(|summary| visible(&summary.model).into()),
            usage: usage.map(|usage| [usage.prompt_tokens, usage.completion_tokens]),
            millis: edit.millis,
        }
    }
}

/// With no `<` in it, no text can end the element or open a comment.
fn embedded(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c"))
}
