//! The default preset: real counts, repaired requests, masking, background summaries, and a request that fits.

mod answered;
mod arguments;
mod checkpoint;
mod counting;
mod excerpts;
mod guidance;
mod keep;
mod ladder;
mod ledger;
mod lost_names;
mod mask;
mod notices;
mod objections;
mod outline;
mod overflow;
mod placeholders;
mod shorten;
mod speakers;
mod step;
mod thinking;
mod tokenizer;
mod unfinished;
mod unload;
mod words;
mod working_set;

use std::ops::Range;

use self::outline::Outline;
use super::{
    decision::{Planner, SummarizerStatus},
    interface::{Behaviour, Policy},
    span::{self, Keep},
};
use crate::{
    log::{Item, Remedy, State, Trigger},
    meter::{Context, Meter},
    model::{Error, Estimate, ProviderError, Seq, Tokens},
    render::{
        NewLayout, Repaired,
        markers::Markers,
        pairing::{self, Pairing},
    },
    summary::{
        digest::{self, Requests},
        instruction,
    },
};

pub(super) struct Standard;

impl Policy for Standard {
    fn behaviour(&self) -> Behaviour {
        Behaviour::all(true)
    }

    fn layout(&self) -> NewLayout {
        || Box::<Repaired>::default()
    }

    fn is_calm(&self, cx: Context, summarizer: SummarizerStatus) -> bool {
        ladder::is_calm(cx, summarizer)
    }

    fn planner(&self, trigger: Trigger) -> Box<dyn Planner> {
        Box::new(ladder::Ladder::new(trigger))
    }

    fn has_room(&self, meter: Meter) -> bool {
        meter.fits()
    }

    fn learn_from_overflow(&self, cx: Context, error: &ProviderError) -> Vec<Remedy> {
        match error.objection.and_then(|objection| objections::lesson(cx.meter, objection)) {
            Some(lesson) => vec![lesson],
            None if error.overflow => overflow::lessons(cx.meter, error),
            None => Vec::new(),
        }
    }

    fn cuts(&self, state: &State) -> Result<Vec<bool>, Error> {
        Ok(pairing::cuts_by_id(state, &Pairing::of(&state.surface)))
    }

    fn largest_span(&self, cx: Context) -> Result<Option<Range<usize>>, Error> {
        let outline = Outline::of(cx);
        let span = 0..outline.unread;
        Ok(span::is_worth_a_call(cx.state, &keep::staying(&outline, &span, Keep::UserRequest)).then_some(span))
    }

    fn staying(&self, cx: Context, span: &Range<usize>, keep: Keep) -> Vec<bool> {
        keep::staying(&Outline::of(cx), span, keep)
    }

    fn instruction(&self, window: Option<Tokens>) -> &'static str {
        instruction(window)
    }

    fn expected_quotes(&self, cx: Context, stays: &[bool]) -> Estimate {
        words::expected_size(cx, stays)
    }

    fn digest(&self, cx: Context, stays: &[bool], budget: Estimate) -> String {
        digest::write(cx, stays, budget, Requests::Quoted)
    }

    fn checkpoint(&self, cx: Context, stays: &[bool], blocks: &[String]) -> Item {
        checkpoint::write(cx, stays, &blocks.concat())
    }

    fn prune_marker(&self, cx: Context, original: Seq) -> String {
        format!("\n\n{}\n\n", Markers::of(cx.state).pruned(original))
    }
}
