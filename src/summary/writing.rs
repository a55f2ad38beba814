//! Getting one summary out of a model: in one call if it can, and in pieces if it must.
//!
//! This only decides. The caller makes each call that [`Writing::next`] asks for, and hands back the answer.

use super::{ReasoningRoom, SummaryPlan};
use crate::{
    log::{Node, Remedy},
    meter::{Context, cut},
    model::{Measure, Objection, ProviderError, Summary, SummaryError, Tokens, Usage, tuning::summary::*},
    wire::Request,
};

/// A reply of more bytes than this is long enough to be a summary, and need not be counted.
const SHORT_REPLY_BYTES: usize = 1024;

/// A summary and its author, before it is committed.
#[derive(Clone)]
pub(crate) enum Draft {
    Written {
        blocks: Vec<String>,
        provider: String,
        model: String,
        usage: Option<Usage>,
    },
    /// To be built by code from whatever is shadowed.
    Digest,
}

impl Draft {
    /// Takes `all` for its usage, which also counts the calls that failed on the way.
    pub(crate) fn with_usage(mut self, all: Option<Usage>) -> Self {
        if let Self::Written { usage, .. } = &mut self {
            *usage = all;
        }
        self
    }

    pub(crate) fn supplied(text: String) -> Result<Self, SummaryError> {
        if text.trim().is_empty() {
            return Err(SummaryError::Empty);
        }
        Ok(Self::Written {
            blocks: vec![text],
            provider: crate::log::Summarized::HOST.into(),
            model: "supplied".into(),
            usage: None,
        })
    }
}

/// What the caller is to do.
pub(crate) enum Next {
    /// Make this call, and pass its outcome to [`Writing::answer`].
    Call { request: Request, repeats_prefix: bool },
    /// Pass the span, as text, to [`Writing::give_text`].
    ReadSpan,
    /// Commit this, after logging the remedy if there is one.
    Done(Draft, Option<Remedy>),
}

/// What an answer brought, besides progress.
#[derive(Default)]
pub(crate) struct Outcome {
    /// To be logged for the host.
    pub(crate) remedy: Option<Remedy>,
    /// The summarizer's window, if a refusal stated it.
    pub(crate) window: Option<u64>,
}

pub(crate) struct Writing {
    pub(crate) plan: SummaryPlan,
    /// The span as text, once no single call will do.
    pieces: Option<SummaryPieces>,
    /// The latest summary: of the whole span, or of the pieces so far.
    blocks: Option<Vec<String>>,
    /// The prompt and cap of the call under way.
    asked: Tokens,
    usage: Option<Usage>,
    window_shrinks: u32,
    /// Whether the session's own messages were refused, so that the span must go as text.
    was_refused: bool,
}

struct SummaryPieces {
    text: String,
    /// How many bytes have been summarized.
    done: usize,
    /// How many the call under way adds.
    asked: usize,
    count: usize,
}

impl Writing {
    pub(crate) fn new(plan: SummaryPlan) -> Self {
        Self {
            plan,
            pieces: None,
            blocks: None,
            asked: Tokens::ZERO,
            usage: None,
            window_shrinks: 0,
            was_refused: false,
        }
    }

    /// Building a request takes rendering and counting.
    pub(crate) fn next(&mut self, cx: Context) -> Result<Next, SummaryError> {
        let has_digest = self.plan.nodes(cx).iter().any(|node| self.replaces_digest(node));
        let prompt_varies = cx.state.relay().is_some_and(|relay| relay.prompt_varies);
        let (request, repeats_prefix) = match &mut self.pieces {
            None if self.blocks.is_some() => return self.finish(),
            None if has_digest || self.was_refused || prompt_varies => return Ok(Next::ReadSpan),
            None => match self.plan.repeating(cx) {
                Some(request) => (request, true),
                None => return Ok(Next::ReadSpan),
            },
            Some(pieces) if pieces.done == pieces.text.len() => return self.finish(),
            Some(pieces) => {
                let so_far = self.blocks.as_ref().map(|blocks| blocks.concat());
                let piece = self.plan.piece(cx, so_far.as_deref(), &pieces.text[pieces.done..]);
                let no_room = || SummaryError::Failed("its window has no room for any of the span".into());
                let (request, bytes) = piece.ok_or_else(no_room)?;
                pieces.asked = bytes;
                (request, false)
            }
        };
        self.asked = Tokens(request.tokens()) + Tokens(request.max_output().unwrap_or(0));
        Ok(Next::Call { request, repeats_prefix })
    }

    /// Whether this node is a digest, in whose place the model is shown the messages that it stood for.
    pub(crate) fn replaces_digest(&self, node: &Node) -> bool {
        self.plan.adapts && node.is_digest()
    }

    pub(crate) fn is_in_pieces(&self) -> bool {
        self.pieces.is_some()
    }

    /// Whether the call that was last asked for leaves part of the span for further calls.
    pub(crate) fn has_more_pieces(&self) -> bool {
        self.pieces.as_ref().is_some_and(|pieces| pieces.done + pieces.asked < pieces.text.len())
    }

    pub(crate) fn give_text(&mut self, cx: Context, mut text: String) {
        // Anyone can send a proxy a history of any length, so what is read of a new one is bounded.
        if let Some(window) = self.plan.route.window.filter(|_| cx.state.may_be_single()) {
            let window = cx.meter.unscale(Tokens(window));
            let head = cut::head(&text, window * WINDOWS_READ_AT_START, cx.sizer);
            let tail = cut::tail(&text[head.len()..], window * WINDOWS_READ_AT_END, cx.sizer);
            if head.len() + tail.len() < text.len() {
                text = format!("{head}\n\n[The middle of the conversation is left out here.]\n\n{tail}");
            }
        }
        self.pieces = Some(SummaryPieces { text, done: 0, asked: 0, count: 0 });
    }

    /// Takes the outcome of a call. It fails unless that was a summary, or a changed call may get one.
    pub(crate) fn answer(
        &mut self,
        cx: Context,
        answer: Result<Summary, SummaryError>,
    ) -> Result<Outcome, SummaryError> {
        let adapts = self.plan.adapts;
        // The room for reasoning is not for a longer summary.
        let has_room = self.plan.room(cx) > Tokens::ZERO;
        let is_too_long = |summary: &Summary| cx.sizer.count(&summary.blocks.concat()).0 > self.plan.cap(cx).0;
        let answer =
            answer.and_then(
                |summary| if has_room && is_too_long(&summary) { Err(SummaryError::Truncated) } else { Ok(summary) },
            );
        match answer {
            Ok(summary) => self.accept(cx, summary).map(|()| Outcome::default()),
            Err(SummaryError::Truncated) if adapts && !self.plan.shorter => {
                self.plan.shorter = true;
                if self.plan.room == ReasoningRoom::Usual {
                    self.plan.room = ReasoningRoom::More;
                }
                Ok(Outcome { remedy: Some(Remedy::AskedShorter), window: None })
            }
            Err(SummaryError::Provider(error)) if adapts && error.overflow && self.window_shrinks < WINDOW_SHRINKS => {
                Ok(Outcome { remedy: None, window: self.shrink_window(&error) })
            }
            Err(SummaryError::Provider(error)) if adapts && self.meet(cx, &error) => Ok(Outcome::default()),
            Err(error) => Err(error),
        }
    }

    /// Changes the next call so as to meet a refusal that is not about tokens. Returns whether it could.
    fn meet(&mut self, cx: Context, error: &ProviderError) -> bool {
        let is_too_large =
            matches!(error.objection, Some(Objection::TooMuch { measure: Measure::Bytes | Measure::TextLength, .. }));
        match error.objection {
            Some(Objection::CapUnderBudget) if self.plan.room == ReasoningRoom::Usual => {
                self.plan.room = ReasoningRoom::More;
            }
            // Text has no thinking, no calls and no media.
            Some(_) if !self.is_in_pieces() => self.was_refused = true,
            Some(_) if is_too_large && self.window_shrinks < WINDOW_SHRINKS => {
                self.shrink_window(error);
            }
            // A model's own limit on output may be less than the cap with that room.
            None if error.is_bad_request()
                && self.plan.room != ReasoningRoom::None
                && self.plan.room(cx) > Tokens::ZERO =>
            {
                self.plan.room = ReasoningRoom::None;
            }
            _ => return false,
        }
        true
    }

    fn accept(&mut self, cx: Context, summary: Summary) -> Result<(), SummaryError> {
        self.usage = self.usage.into_iter().chain(summary.usage).reduce(Usage::plus);
        let text = summary.blocks.concat();
        let text = text.trim();
        if text.is_empty() {
            return Err(SummaryError::Empty);
        }
        if self.plan.adapts && text.len() <= SHORT_REPLY_BYTES && cx.sizer.count(text) < LEAST_SUMMARY {
            return Err(SummaryError::Refused(format!("the reply is under {} tokens", LEAST_SUMMARY.0)));
        }
        self.blocks = Some(summary.blocks);
        if let Some(pieces) = &mut self.pieces {
            pieces.done += pieces.asked;
            pieces.count += 1;
        }
        Ok(())
    }

    /// Returns the new window if the refusal stated it.
    fn shrink_window(&mut self, error: &ProviderError) -> Option<u64> {
        let route = &mut self.plan.route;
        let stated = error.limit.filter(|limit| *limit > 0 && route.window.is_none_or(|window| *limit < window));
        route.window = stated.or(Some(NEXT_WINDOW.of(self.asked).0));
        self.window_shrinks += 1;
        stated
    }

    fn finish(&mut self) -> Result<Next, SummaryError> {
        let mut blocks = self.blocks.take().ok_or(SummaryError::Empty)?;
        let count = self.pieces.as_ref().map_or(0, |pieces| pieces.count);
        if count > 0 {
            blocks = vec![blocks.concat()];
        }
        let route = self.plan.route.clone();
        let draft = Draft::Written { blocks, provider: route.provider, model: route.model, usage: self.usage };
        Ok(Next::Done(draft, (count > 1).then_some(Remedy::Pieces { count })))
    }
}
