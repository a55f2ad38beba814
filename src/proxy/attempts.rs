//! Chooses what to send: at first what the session asks for, and after each refusal what may still succeed.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::time::timeout;

use super::{
    Shared,
    asked::Asked,
    claim::{Claim, Origin},
    error::{Fault, in_time},
    outgoing,
    tuning::{SESSION_WAIT, SUMMARY_WAIT},
    ways::{self, Lessons, Way},
    window,
};
use crate::{
    model::{Error, ProviderError},
    wire::Request,
};

/// What goes upstream in one call.
pub(super) struct Call {
    way: Way,
    /// `None` stands for the client's own bytes.
    pub(super) body: Option<Bytes>,
    /// Whether it is the request that the session has rendered, so that its usage is the session's.
    pub(super) is_sessions: bool,
    /// Whether it lacks anything that the client sent.
    pub(super) is_folded: bool,
    cap: Option<u64>,
    /// The prompt's size by the session's count.
    pub(super) tokens: u64,
}

pub(super) struct Attempts<'a> {
    proxy: &'a Shared,
    asked: &'a Asked<'a>,
    pub(super) claim: &'a mut Claim,
    /// The conversation's lessons, with what this step is trying out.
    lessons: Lessons,
    /// Whether they hold for later steps too, if this one succeeds.
    are_lessons_lasting: bool,
    /// Whether a refusal has shown that the request must be made smaller, or mended.
    must_fit: bool,
    /// The ways left to try, once a refusal was not understood.
    other_ways: Option<VecDeque<Way>>,
    /// The bodies that were refused, none of which is sent again.
    refused: Vec<Option<Bytes>>,
    /// Whether the step has had a reply that the client did not get, and must go on from that.
    is_in_recall: bool,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(proxy: &'a Shared, asked: &'a Asked<'a>, claim: &'a mut Claim) -> Self {
        Self {
            lessons: claim.held.lessons.clone(),
            are_lessons_lasting: true,
            must_fit: false,
            other_ways: None,
            refused: Vec::new(),
            is_in_recall: false,
            proxy,
            asked,
            claim,
        }
    }

    /// The last call has had a reply. Any further one goes on from it.
    pub(super) fn note_reply(&mut self) {
        if self.are_lessons_lasting {
            self.claim.held.lessons = self.lessons.clone();
        }
        (self.refused, self.other_ways, self.must_fit) = Default::default();
        self.is_in_recall = true;
    }

    /// Takes the recall tools away for the rest of the step.
    pub(super) async fn withdraw_tools(&mut self) -> Result<(), Fault> {
        (self.lessons.refuses_tools, self.are_lessons_lasting) = (true, false);
        self.claim.reopen(self.asked, &self.lessons).await
    }

    /// The call to make after this one was refused, if any is left that may succeed.
    pub(super) async fn after_refusal(&mut self, call: &Call, refusal: &ProviderError) -> Option<Call> {
        self.refused.push(call.body.clone());
        self.are_lessons_lasting &= !refusal.retryable;
        let again = self.again(call, refusal).await.unwrap_or_else(|fault| {
            self.proxy.tally.note_failure("a refusal was not met", &fault);
            Some(self.as_it_came(false, 0))
        });
        again.filter(|again| !self.refused.contains(&again.body))
    }

    /// The call that the session's state asks for. If the session fails, that is the client's own request.
    pub(super) async fn usual_call(&mut self) -> Call {
        self.planned().await.unwrap_or_else(|fault| {
            if !matches!(fault, Fault::Session(Error::NoRoom { .. })) {
                self.proxy.tally.note_failure("a request went upstream as it came", &fault);
                self.claim.close();
            }
            self.as_it_came(false, 0)
        })
    }

    async fn planned(&self) -> Result<Call, Fault> {
        let turn = self.claim.turn()?;
        let is_reachable = self.asked.can_recall() && !self.lessons.refuses_tools && !self.lessons.refuses_folds;
        let view = self.claim.view().await?;
        // Only a conversation is folded. A first question that is too long gets the provider's refusal.
        let goes_whole = !self.asked.listed.has_reply(0)
            || !(is_reachable || self.is_in_recall || self.must_fit || view.whole_is_over());
        if goes_whole && view.state().is_folded {
            return Ok(self.as_it_came(false, view.status().tokens));
        }
        drop(view);
        let mut request = in_time(turn.render()).await?;
        // A fork may be for one request only, and then its parent's folds are all that it should pay for.
        let saves = is_reachable && self.claim.origin != Origin::Forked;
        if !goes_whole && (saves || self.must_fit || request.is_over()) {
            request = timeout(SUMMARY_WAIT + SESSION_WAIT, turn.pre_step()).await??;
        }
        self.of_session(Way::Folded, &request).await
    }

    /// The session's request, which is the client's own until something is folded or a cap is refused.
    async fn of_session(&self, way: Way, request: &Request) -> Result<Call, Fault> {
        let view = self.claim.view().await?;
        let is_folded = view.state().is_folded;
        let may_lower = is_folded || self.lessons.stated_window.is_some() || self.must_fit;
        let is_too_large = |cap: &u64| may_lower && !window::fits(request.tokens(), *cap, view.binding_window());
        let lowered = request.max_output().filter(|room| self.asked.body.cap().filter(is_too_large) > Some(*room));
        if !is_folded && lowered.is_none() {
            return Ok(self.as_it_came(true, request.tokens()));
        }
        let mut fields =
            if is_folded { outgoing::folded(self.asked, request)? } else { self.asked.body.fields.clone() };
        if let Some(cap) = lowered {
            fields = self.asked.body.form.with_cap(fields, cap);
        }
        let (body, cap) = (Some(outgoing::bytes(&fields)), lowered.or(self.asked.body.cap()));
        Ok(Call { way, body, is_sessions: true, is_folded, cap, tokens: request.tokens() })
    }

    pub(super) fn as_it_came(&self, is_sessions: bool, tokens: u64) -> Call {
        Call { way: Way::AsItCame, body: None, is_sessions, is_folded: false, cap: self.asked.body.cap(), tokens }
    }

    async fn again(&mut self, call: &Call, refusal: &ProviderError) -> Result<Option<Call>, Fault> {
        if !self.asked.listed.has_reply(0) {
            return Ok(None);
        }
        if ways::is_understood(refusal) && call.is_sessions && self.learn(call, refusal).await? {
            self.must_fit = true;
            let again = self.usual_call().await;
            if !self.refused.contains(&again.body) {
                return Ok(Some(again));
            }
        }
        // What is wrong with the client's own request is the client's to hear.
        let was_changed = call.body.is_some() || self.claim.view().await?.state().is_folded;
        if self.other_ways.is_none() && was_changed {
            self.other_ways = Some(call.way.others().iter().copied().collect());
        }
        while let Some(way) = self.other_ways.as_mut().and_then(VecDeque::pop_front) {
            // Leaving out thinking, or foldlog's tools, is no cure for a request that is too long.
            let is_futile = refusal.overflow && (way == Way::WithoutThinking || (call.is_folded && way.is_folded()));
            if !is_futile
                && let Some(again) = self.by_way(way, refusal).await?
                && !self.refused.contains(&again.body)
            {
                return Ok(Some(again));
            }
        }
        Ok(None)
    }

    /// Tells the session of a refusal of its request. Says whether the next one will differ.
    async fn learn(&mut self, call: &Call, refusal: &ProviderError) -> Result<bool, Fault> {
        // The session has kept less room for the reply than the client's cap, so that may be all that was wrong.
        let window = refusal.limit.or(self.proxy.window).filter(|_| refusal.overflow && !refusal.is_of_input);
        if let (Some(window), Some(sent)) = (window, call.cap)
            && let Some(room) = window::room(self.asked.body.cap(), Some(window)).filter(|room| *room < sent)
        {
            self.lessons.stated_window = Some(window);
            self.claim.held.lessons.stated_window = Some(window);
            self.claim.reopen(self.asked, &self.lessons).await?;
            let requested = refusal.requested.map(|requested| requested.saturating_sub(sent - room));
            if requested.is_none_or(|requested| requested <= window) {
                return Ok(true);
            }
            return Ok(self.tell(&ProviderError { requested, ..refusal.clone() }).await.is_ok());
        }
        self.tell(refusal).await
    }

    async fn tell(&self, refusal: &ProviderError) -> Result<bool, Fault> {
        Ok(timeout(SUMMARY_WAIT + SESSION_WAIT, self.claim.turn()?.request_error(refusal)).await??.retry)
    }

    async fn by_way(&mut self, way: Way, last_refusal: &ProviderError) -> Result<Option<Call>, Fault> {
        let mut lessons = self.claim.held.lessons.after(way);
        // A request that had to be folded because it is too long says nothing against folds.
        lessons.refuses_folds &= !last_refusal.overflow;
        let call = match way {
            Way::AsItCame => Some(self.as_it_came(false, 0)),
            Way::WithoutThinking => outgoing::without_thinking(self.asked)?.map(|fields| Call {
                way,
                body: Some(outgoing::bytes(&fields)),
                ..self.as_it_came(false, 0)
            }),
            Way::Folded | Way::FoldedWithListedTools | Way::FoldedWithoutTools => {
                self.claim.reopen(self.asked, &lessons).await?;
                let request = in_time(self.claim.turn()?.render()).await?;
                Some(self.of_session(way, &request).await?)
            }
        };
        if call.as_ref().is_some_and(|call| !self.refused.contains(&call.body)) {
            // A request that goes whole by rule has not shown that folds are refused.
            lessons.refuses_folds &= self.asked.can_recall();
            self.lessons = lessons;
        }
        Ok(call)
    }
}
