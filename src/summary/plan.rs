//! The requests that ask a model for a summary.

use std::ops::Range;

use super::ReasoningRoom;
use crate::{
    log::{Node, Source},
    meter::{Context, cut},
    model::{Estimate, Route, Tokens, text::pattern, tuning::summary::*},
    render::{self, NewLayout},
    wire::{Caching, Header, Message, Request},
};

/// What one compaction's calls are made from. Its methods take the session as it was when the span was chosen.
#[derive(Clone)]
pub(crate) struct SummaryPlan {
    pub(crate) span: Range<usize>,
    /// The summarizer's model and window.
    pub(crate) route: Route,
    pub(crate) focus: Option<String>,
    /// Whether an earlier reply was cut off by the cap.
    pub(crate) shorter: bool,
    pub(crate) room: ReasoningRoom,
    /// Whether calls are fitted to the summarizer's window, and changed after a failure.
    pub(crate) adapts: bool,
    /// Whether calls get cache marks by the session's plan.
    pub(crate) plans_caching: bool,
    pub(crate) layout: NewLayout,
    /// What the preset asks for, unless the settings have an instruction of their own.
    pub(crate) asks: &'static str,
}

impl SummaryPlan {
    pub(crate) fn nodes<'a>(&self, cx: Context<'a>) -> &'a [Node] {
        &cx.state.surface[self.span.clone()]
    }

    /// The session's own prefix and then the instruction, unless the summarizer cannot take that.
    pub(super) fn repeating(&self, cx: Context) -> Option<Request> {
        let state = cx.state;
        if state.api().is_some_and(|api| api != self.route.api) {
            return None;
        }
        let outside = state.surface[..self.span.start].iter().chain(&state.surface[self.span.end..]);
        let instruction = cx.sizer.count(&self.instruction(cx, self.cap(cx)));
        let tokens = cx.meter.tokens_after_edit(cx.meter.estimate() - outside.map(Node::sent_size).sum() + instruction);
        let tokens = tokens + cx.meter.scale(self.nodes(cx).iter().map(|node| cx.meter.unseen_in(node)).sum());
        let mut cap = self.cap(cx);
        let mut room = self.room(cx);
        if self.adapts
            && let Some(usable) = self.usable_window()
        {
            // A call that reads the cache is worth giving up half of the cap for, but no more.
            let least = cap - cap / 2;
            cap = Some(cap.min(usable - tokens)).filter(|cap| *cap >= least)?;
            // After a cut-off, a second call with much the same cap would be in vain.
            let least_room = if self.room == ReasoningRoom::More { room / 2 } else { Tokens::ZERO };
            room = Some(room.min(usable - tokens - cap)).filter(|room| *room >= least_room)?;
        }
        let mut header = match state.header.as_deref() {
            Some(header) => header.for_summary(self.route.clone()),
            None => Header::new(self.route.clone()),
        };
        // The steps of a relayed session have had no such tools so far.
        if header.relay.is_some() && !state.is_folded {
            header.model_tools.clear();
        }
        let last = Message::user(self.instruction(cx, cap));
        let nodes = self.nodes_to_send(cx);
        let (messages, caching) = render::followed_by(state, self.layout, self.span.clone(), &nodes, last);
        let caching = self.planned(if self.is_other_model(cx) { Caching::Off } else { caching });
        let messages = render::in_form(&header, messages);
        Some(Request {
            header: header.into(),
            messages,
            max_output: Some((cap + room).0),
            tokens: tokens.0,
            over: false,
            caching,
        })
    }

    /// A request for the start of `rest`, merged with the summary `so_far`, and how many bytes it takes.
    pub(super) fn piece(&self, cx: Context, so_far: Option<&str>, rest: &str) -> Option<(Request, usize)> {
        let cap = self.cap(cx);
        let earlier =
            so_far.map_or(String::new(), |text| format!("The summary of the conversation so far:\n\n{text}\n\n"));
        let opening = earlier + "The conversation, or its next part:\n\n";
        let instruction = self.instruction(cx, cap);
        let frame = cx.sizer.count(&opening) + cx.sizer.count(&instruction) + PIECE_FRAME;
        let mut part = rest;
        if let Some(usable) = self.usable_window() {
            let prompt = cx.meter.estimate_within(usable - cap - self.room(cx));
            // A piece that is much smaller than its summary would make no headway.
            if prompt < frame + Estimate(cap.0 / 2) {
                return None;
            }
            part = cut::head(rest, prompt - frame, cx.sizer);
        }
        if part.len() < rest.len() {
            part = Some(to_last_gap(part)).filter(|part| !part.is_empty())?;
        }
        let message = Message::user(format!("{opening}{part}\n\n[End of the conversation]\n\n{instruction}"));
        let header = match cx.state.header.as_deref() {
            Some(header) => header.for_text_summary(&self.route),
            None => Header::new(self.route.clone()),
        };
        let request = Request {
            messages: render::in_form(&header, vec![message].into()),
            header: header.into(),
            max_output: Some((cap + self.room(cx)).0),
            tokens: cx.meter.tokens_after_edit(frame + cx.sizer.count(part)).0,
            over: false,
            caching: self.planned(Caching::Off),
        };
        Some((request, part.len()))
    }

    /// The span's nodes. Thinking is valid only for its own model, and after all that came before it.
    fn nodes_to_send(&self, cx: Context) -> Vec<Node> {
        let mut nodes = self.nodes(cx).to_vec();
        if (self.span.start > 0 && cx.state.surface.thinking_rule().is_bound()) || self.is_other_model(cx) {
            nodes.iter_mut().for_each(|node| node.thinking_invalid |= node.message().is_signed());
        }
        nodes
    }

    fn is_other_model(&self, cx: Context) -> bool {
        cx.state.route().is_some_and(|route| route.model != self.route.model)
    }

    fn planned(&self, caching: Caching) -> Caching {
        if self.plans_caching { caching } else { Caching::Unplanned }
    }

    fn usable_window(&self) -> Option<Tokens> {
        self.route.window.map(Tokens).map(|window| window - WINDOW_MARGIN.of(window))
    }

    /// What the cap has for reasoning.
    pub(super) fn room(&self, cx: Context) -> Tokens {
        if self.adapts { self.room.beside(self.cap(cx), &self.route, cx) } else { Tokens::ZERO }
    }

    /// What it has for the summary itself.
    pub(super) fn cap(&self, cx: Context) -> Tokens {
        let most = Tokens(cx.resolved().max_tokens);
        match self.route.window {
            Some(window) if self.adapts => most.min(MOST_WINDOW.of(Tokens(window))).max(Tokens(1)),
            _ => most,
        }
    }

    fn instruction(&self, cx: Context, cap: Tokens) -> String {
        // The summary must fit the cap, the session's window and what it replaces, with room to spare.
        let room = cx.meter.window().map_or(cap, |window| cap.min(MOST_WINDOW.of(window)));
        let span: Estimate = self.nodes(cx).iter().map(|node| node.item.size()).sum();
        let words = (room.0 / CAP_PER_WORD).min(span.0 / SPAN_PER_WORD).max(LEAST_WORDS);
        let own = cx.settings.summary_instruction.clone();
        let mut text = own.unwrap_or_else(|| format!("{} Use at most {words} words.", self.asks));
        if let Some(focus) = &self.focus {
            text += &format!("\nGive most of the summary to this: {focus}");
        }
        if self.shorter {
            let half = words.div_ceil(2);
            text +=
                &format!("\nAn earlier attempt was too long and was cut off. Be much shorter: at most {half} words.");
        }
        text
    }
}

/// `text` up to its last line break, or failing that its last space, if that is in its second half.
fn to_last_gap(text: &str) -> &str {
    let gap = ['\n', ' '].into_iter().find_map(|gap| text.rfind(gap).filter(|end| *end > text.len() / 2));
    gap.map_or(text, |end| &text[..=end])
}

/// One message of a span that is sent as text.
pub(crate) fn as_text(source: Source, message: &Message) -> String {
    // A result must not be able to pass for the user's next message, or for the end.
    let label = pattern!(r"(?mi)^\[(user|model|tool|injected|checkpoint|End of the conversation)\]");
    format!("[{}]\n{}\n\n", source.name(), label.replace_all(&message.text_for_model(), r"\[$1]"))
}
