//! What the page's script is given. `page.js` declares the same shapes.
//!
//! A long session has a hundred thousand messages, so those are written as arrays, with no field names.

use foldlog::{Seq, Source, Usage};
use serde::Serialize;

use super::{
    chart::cache_uses,
    texts::{Excerpt, TextId, Texts, Worth, visible},
    wording,
};
use crate::{
    costs::Costs,
    history::{Edit, History},
    steps::{KINDS, kind_of},
    subjects::Subjects,
    timeline::{Entry, State},
};

/// What the data may take. With the template and the script, a page is then under 10 MB.
const MOST_BYTES: usize = 9_400_000;
/// What texts get even if the rest has taken all of that, so that the page is of some use.
const LEAST_TEXT_BYTES: usize = 1_000_000;

/// The data as JSON that is safe inside a `script` element.
#[derive(Serialize)]
pub struct Data {
    pub session: String,
    pub texts: String,
    /// What had to go, unless every text is whole.
    pub left_out: Option<LeftOut>,
}

#[derive(Serialize)]
pub struct LeftOut {
    texts: usize,
    characters: usize,
    /// The bytes that are kept of an ordinary text, and of one of high worth.
    ordinary: usize,
    high: usize,
}

#[derive(Serialize)]
struct Session {
    kinds: [&'static str; KINDS.len()],
    states: &'static [&'static str],
    /// The last is the request that would be sent now.
    steps: Vec<StepRow>,
    messages: Vec<MessageRow>,
    edits: Vec<EditRow>,
    /// The step from which each holds, and the name and text of its parts.
    openings: Vec<(usize, Vec<(&'static str, TextId)>)>,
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
    /// The model that summarized, unless it was the digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    /// The tokens into and out of its calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<[u64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    millis: Option<u64>,
}

impl Data {
    pub fn of(history: &History, costs: &Costs) -> serde_json::Result<Self> {
        let mut texts = Texts::default();
        let session = embedded(&Session::of(history, costs, &mut texts))?;
        let room = MOST_BYTES.saturating_sub(session.len()).max(LEAST_TEXT_BYTES);
        // Escapes make JSON longer than its texts, so the budget is lowered until the JSON fits.
        let mut budget = room;
        loop {
            let share = texts.share(budget);
            let excerpts = texts.excerpts(share);
            let json = embedded(&excerpts)?;
            if json.len() <= room || share == 0 {
                return Ok(Self { session, texts: json, left_out: LeftOut::of(&excerpts, share) });
            }
            budget = (0.98 * budget as f64 * room as f64 / json.len() as f64) as usize;
        }
    }
}

impl LeftOut {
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

impl Session {
    fn of(history: &History, costs: &Costs, texts: &mut Texts) -> Self {
        let now = history.view.status();
        let steps = history.steps.iter().zip(&costs.steps);
        let steps = steps
            .map(|(step, usage)| StepRow(step.tokens, step.kinds[0], step.had_request.then(|| cache_uses(*usage))));
        let mut subjects = Subjects::default();
        let messages = history.timeline.entries().into_iter().map(|entry| MessageRow::of(entry, &mut subjects, texts));
        let messages = messages.collect();
        let openings = history.timeline.openings.iter().map(|opening| {
            let parts = opening.parts().into_iter().map(|(name, text)| (name, texts.add(&text, Worth::High)));
            (opening.step, parts.collect())
        });
        let openings = openings.collect();
        Self {
            kinds: KINDS,
            states: &State::NAMES,
            steps: steps.chain([StepRow(now.tokens, now.fixed_tokens, None)]).collect(),
            messages,
            edits: history.edits.iter().map(|edit| EditRow::of(edit, texts)).collect(),
            openings,
        }
    }
}

impl MessageRow {
    fn of(entry: &Entry, subjects: &mut Subjects, texts: &mut Texts) -> Self {
        let is_sent_now = entry.versions.last().is_some_and(|version| version.item.is_some());
        let matters = is_sent_now || entry.is_checkpoint() || entry.source == Source::User;
        let worth = if matters { Worth::High } else { Worth::Ordinary };
        let mut whole = None;
        let versions = entry.versions.iter().map(|version| {
            let (step, state, edit) = (version.step, version.state as usize, version.edit.unwrap_or(0));
            let Some(item) = &version.item else { return VersionRow::Gone(step, state, edit) };
            let text = texts.add(&item.message.to_plain_text(), worth);
            texts.compare(*whole.get_or_insert(text), text);
            VersionRow::Sent(step, state, edit, text, item.tokens)
        });
        let versions = versions.collect();
        let kind = kind_of(entry.source);
        Self(entry.seq, kind, texts.add(&subjects.of(&entry.whole().message), Worth::High), versions)
    }
}

impl EditRow {
    fn of(edit: &Edit, texts: &mut Texts) -> Self {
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
            model: by_model.map(|summary| visible(&summary.model).into()),
            usage: usage.map(|usage: Usage| [usage.prompt_tokens, usage.completion_tokens]),
            millis: edit.millis,
        }
    }
}

/// With no `<` in it, no text can end the element or open a comment.
fn embedded(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c"))
}
