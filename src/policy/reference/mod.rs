//! The `reference` preset: the arithmetic and behaviour of DeepSeek Harness, quirks included.

mod counting;
mod layout;
mod pressure;

use std::ops::Range;

use super::{
    decision::{Planner, SummarizerStatus},
    interface::{Behaviour, Policy},
    span::{self, Keep},
};
use crate::{
    log::{Item, Remedy, State, Trigger},
    meter::{Context, Meter},
    model::{Error, Estimate, ProviderError, Seq, Tokens, todo},
    render::NewLayout,
    settings::PRUNE_MARKER,
    summary::{
        CLOSE_TAG, OPEN_TAG,
        digest::{self, Requests},
    },
    wire::{Message, text_block},
};

/// As long as the reference's, so that a checkpoint has the same price.
const PREAMBLE: &str = "The system wrote this checkpoint in place of the earlier part of the conversation, which no longer \
fits. Everything in it is established background that you can rely on. Do not restate it and do not acknowledge it: carry on \
with the work from the messages after it, as if nothing had been taken away.";
const _: () = assert!(PREAMBLE.len() == 300);

const INSTRUCTION: &str = "\
Stop the work here, and write a summary of the conversation above. It will replace that conversation, so whoever \
goes on from it will know nothing else. Do not call a tool, and do not answer or continue the last message. \
Cover these, leaving out any that has nothing:
1. Goals: what the user wants, in their terms, and which requests are finished.
2. Constraints: each rule, preference and correction that the user gave, exactly.
3. Decisions made, and why.
4. Files read, changed or created, by whole path, with the names and values that matter.
5. Errors met, and what did or did not cure them.
6. Work left.
7. The next step.
If an earlier summary is there, fold it in: keep what still holds and drop what does not. Leave out standing \
instructions and pinned text, which are kept apart. Write in the language of the conversation, and reply with \
the summary alone.";

pub(super) struct Reference;

impl Policy for Reference {
    fn behaviour(&self) -> Behaviour {
        Behaviour::all(false)
    }

    fn layout(&self) -> NewLayout {
        || Box::<layout::Unrepaired>::default()
    }

    fn is_calm(&self, cx: Context, _: SummarizerStatus) -> bool {
        !cx.meter.is_pressed() && !cx.is_at_safe_point()
    }

    fn planner(&self, trigger: Trigger) -> Box<dyn Planner> {
        pressure::planner(trigger)
    }

    fn has_room(&self, meter: Meter) -> bool {
        !meter.is_over()
    }

    fn learn_from_overflow(&self, _: Context, _: &ProviderError) -> Vec<Remedy> {
        Vec::new()
    }

    /// Calls and results are only counted: their ids play no part.
    fn cuts(&self, state: &State) -> Result<Vec<bool>, Error> {
        let mut cuts = vec![true];
        let mut open = 0;
        for node in state.surface.iter() {
            open += node.message().call_ids().len();
            open = open.checked_sub(node.message().result_ids().len()).ok_or(Error::OrphanResult)?;
            cuts.push(open == 0);
        }
        Ok(cuts)
    }

    /// It is taken however small it is.
    fn largest_span(&self, cx: Context) -> Result<Option<Range<usize>>, Error> {
        pressure::span_before_tail(cx.state, Estimate::ZERO)
    }

    fn staying(&self, cx: Context, span: &Range<usize>, _: Keep) -> Vec<bool> {
        span::outside(cx.state, span)
    }

    fn instruction(&self, _: Option<Tokens>) -> &'static str {
        INSTRUCTION
    }

    /// The todo list is part of the digest, since the checkpoint does not carry it.
    fn digest(&self, cx: Context, stays: &[bool], budget: Estimate) -> String {
        let digest = digest::write(cx, stays, budget, Requests::OnlyHere);
        match &cx.state.todos {
            Some((_, items)) => format!("{digest}\nTodo list:\n{}", todo::to_text(items)),
            None => digest,
        }
    }

    fn expected_quotes(&self, _: Context, _: &[bool]) -> Estimate {
        Estimate::ZERO
    }

    fn checkpoint(&self, cx: Context, _: &[bool], blocks: &[String]) -> Item {
        let opening = format!("{PREAMBLE}\n\n{OPEN_TAG}");
        let texts = [opening.as_str()].into_iter().chain(blocks.iter().map(String::as_str)).chain([CLOSE_TAG]);
        cx.sizer.item(Message::of_blocks(&texts.map(text_block).collect::<Vec<_>>()))
    }

    fn prune_marker(&self, _: Context, _: Seq) -> String {
        PRUNE_MARKER.into()
    }
}
