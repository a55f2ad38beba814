//! The requests that ask a model for a summary.

use std::{ops::Range, sync::Arc};

use crate::{
    log::{Node, Source, State},
    meter::{Sizer, cut},
    model::Route,
    render,
    settings::Preset,
    wire::{Header, Message, Request},
};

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

/// Room left for the chat template and for errors of counting, as a share of the window.
const MARGIN: u64 = 50;

/// One compaction's calls, before any is made.
#[derive(Clone)]
pub(crate) struct SummaryPlan {
    pub(crate) state: Arc<State>,
    pub(crate) span: Range<usize>,
    pub(crate) sizer: Sizer,
    /// The summarizer's model and window.
    pub(crate) route: Route,
    pub(crate) focus: Option<String>,
    /// Whether an earlier reply was cut off.
    pub(crate) shorter: bool,
}

impl SummaryPlan {
    pub(crate) fn nodes(&self) -> &[Node] {
        &self.state.surface[self.span.clone()]
    }

    /// The session's own prefix and then the instruction, unless the summarizer cannot take that.
    pub(crate) fn repeating(&self) -> Option<Request> {
        let (state, header) = (&*self.state, self.state.header.as_deref());
        if header.is_some_and(|header| header.route.api != self.route.api) {
            return None;
        }
        // Thinking is bound to its model, and to all that came before it.
        let rebased = self.span.start > 0 || header.is_some_and(|header| header.route.model != self.route.model);
        let unbound: Vec<Node>;
        let nodes = if rebased && self.nodes().iter().any(|node| node.message().is_signed()) {
            unbound = self
                .nodes()
                .iter()
                .map(|node| Node { thinking_invalid: node.message().is_signed(), ..node.clone() })
                .collect();
            &unbound
        } else {
            self.nodes()
        };
        let outside = state.surface[..self.span.start].iter().chain(&state.surface[self.span.end..]);
        let estimate = state.estimate().saturating_sub(outside.map(Node::sent_tokens).sum())
            + self.sizer.count(&self.instruction(self.cap()));
        let tokens = state.tokens_after_edit(estimate);
        let cap = match self.route.window.filter(|_| state.preset() == Preset::Default) {
            // Half the cap with the cache is a better buy than all of it in pieces.
            Some(window) => Some(self.cap().min((window - window / MARGIN).saturating_sub(tokens)))
                .filter(|cap| *cap >= self.cap().div_ceil(2))?,
            None => self.cap(),
        };
        let header = header
            .map_or_else(|| Header::new(self.route.clone()), |header| header.clone().with_route(self.route.clone()));
        let messages = render::followed_by(state, state.layout(), nodes, Message::user(self.instruction(cap)));
        Some(Request { header: header.into(), messages, max_output: Some(cap), tokens, over: false })
    }

    /// A request for the start of `rest`, merged with the summary `so_far`, and how many bytes it takes.
    pub(crate) fn piece(&self, so_far: Option<&str>, rest: &str) -> Option<(Request, usize)> {
        let earlier =
            so_far.map_or(String::new(), |text| format!("The summary of the conversation so far:\n\n{text}\n\n"));
        let (opening, instruction) =
            (earlier + "The conversation, or its next part:\n\n", self.instruction(self.cap()));
        let frame = self.sizer.count(&opening) + self.sizer.count(&instruction) + 16;
        let mut part = rest;
        if let Some(window) = self.route.window {
            let room = self.state.estimate_within((window - window / MARGIN).saturating_sub(self.cap()));
            part = cut::head(rest, room.checked_sub(frame).filter(|room| *room >= self.cap() / 2)?, &self.sizer);
        }
        if part.len() < rest.len() {
            let whole = ['\n', ' '].into_iter().find_map(|gap| part.rfind(gap).filter(|end| *end > part.len() / 2));
            part = Some(whole.map_or(part, |end| &part[..=end])).filter(|part| !part.is_empty())?;
        }
        let message = Message::user(format!("{opening}{part}\n\n[End of the conversation]\n\n{instruction}"));
        let tokens = self.state.tokens_after_edit(frame + self.sizer.count(part));
        let header = Header::new(self.route.clone()).into();
        Some((
            Request { header, messages: vec![message].into(), max_output: Some(self.cap()), tokens, over: false },
            part.len(),
        ))
    }

    fn cap(&self) -> u64 {
        let most = self.state.policy(&self.sizer.settings).max_tokens;
        let window = self.route.window.filter(|_| self.state.preset() == Preset::Default);
        window.map_or(most, |window| most.min(window / 8).max(1))
    }

    fn instruction(&self, cap: u64) -> String {
        // The summary must fit the cap, the session's window and what it replaces, with room to spare.
        let span: u64 = self.nodes().iter().map(|node| node.item.tokens).sum();
        let words = (cap.min(self.state.window().map_or(cap, |window| window / 8)) / 3).min(span / 4).max(60);
        let mut text = self
            .sizer
            .settings
            .summary_instruction
            .clone()
            .unwrap_or_else(|| format!("{INSTRUCTION} Use at most {words} words."));
        if let Some(focus) = &self.focus {
            text += &format!("\nGive most of the summary to this: {focus}");
        }
        if self.shorter {
            text += &format!(
                "\nAn earlier attempt was too long and was cut off. Be much shorter: at most {} words.",
                words.div_ceil(2)
            );
        }
        text
    }
}

/// One message of a span that is sent as text.
pub(crate) fn as_text(source: Source, message: &Message) -> String {
    format!("[{}]\n{}\n\n", source.name(), message.to_plain_text())
}
