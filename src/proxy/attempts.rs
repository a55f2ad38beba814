//! Chooses what to send: at first what the session asks for, and after each refusal what may still succeed.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::time::timeout;

use super::{
    ProxyState,
    claim::{ClaimOrigin, ConversationClaim},
    client_request::ClientRequest,
    error::{Fault, in_time},
    fallbacks::{self, Lessons, Way},
    folded_body,
    tuning::{SESSION_WAIT, SUMMARY_WAIT},
    window,
};
use crate::{
    model::{Error, ProviderError},
    wire::Request,
};

/// What goes upstream in one call.
pub(super) struct UpstreamCall {
    way: Way,
    /// `None` stands for the client's own bytes.
    pub(super) body: Option<Bytes>,
    /// Whether it is the request that the session has rendered, so that its usage is the session's.
    pub(super) is_sessions: bool,
    /// Whether it stands, in shadow mode, for a folded request that the session has rendered.
    pub(super) is_in_place_of_fold: bool,
    /// Whether it lacks anything that the client sent.
    pub(super) is_folded: bool,
    cap: Option<u64>,
    /// The prompt's size by the session's count.
    pub(super) tokens: u64,
}

pub(super) struct CallChooser<'a> {
    proxy: &'a ProxyState,
    client_request: &'a ClientRequest<'a>,
    pub(super) claim: &'a mut ConversationClaim,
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

impl<'a> CallChooser<'a> {
    pub(super) fn new(
        proxy: &'a ProxyState,
        client_request: &'a ClientRequest<'a>,
        claim: &'a mut ConversationClaim,
    ) -> Self {
        Self {
            lessons: claim.held.lessons.clone(),
            are_lessons_lasting: true,
            must_fit: false,
            other_ways: None,
            refused: Vec::new(),
            is_in_recall: false,
            proxy,
            client_request,
            claim,
        }
    }

    /// This call has had a reply. Any further one goes on from it.
    pub(super) fn note_reply(&mut self, call: &UpstreamCall) {
        self.lessons.refuses_folds &= !call.is_folded;
        if self.are_lessons_lasting {
            self.claim.held.lessons = self.lessons.clone();
        }
        (self.refused, self.other_ways, self.must_fit) = Default::default();
        self.is_in_recall = true;
    }

    /// Takes the recall tools away for the rest of the step.
    pub(super) async fn withdraw_tools(&mut self) -> Result<(), Fault> {
        (self.lessons.refuses_tools, self.are_lessons_lasting) = (true, false);
        self.claim.reopen(self.client_request, &self.lessons).await
    }

    /// The call to make after this one was refused, if any is left that may succeed.
    pub(super) async fn after_refusal(&mut self, call: &UpstreamCall, refusal: &ProviderError) -> Option<UpstreamCall> {
        if self.proxy.is_shadow {
            return None;
        }
        self.refused.push(call.body.clone());
        self.are_lessons_lasting &= !refusal.retryable;
        let again = self.again(call, refusal).await.unwrap_or_else(|fault| {
            self.proxy.tally.note_failure("a refusal was not met", &fault);
            Some(self.as_it_came(false, 0))
        });
        again.filter(|again| !self.refused.contains(&again.body))
    }

    /// The call that the session's state asks for. If the session fails, that is the client's own request.
    pub(super) async fn usual_call(&mut self) -> UpstreamCall {
        self.planned().await.unwrap_or_else(|fault| {
            if !matches!(fault, Fault::Session(Error::NoRoom { .. })) {
                self.proxy.tally.note_failure("a request went upstream as it came", &fault);
                self.claim.close();
            }
            self.as_it_came(false, 0)
        })
    }

    async fn planned(&mut self) -> Result<UpstreamCall, Fault> {
        let is_reachable =
            self.client_request.can_recall() && !self.lessons.refuses_tools && !self.lessons.refuses_folds;
        let view = self.claim.view().await?;
        // A history that has been too long once stays so, however the count wavers.
        if view.whole_is_over() {
            self.note_too_long();
        }
        let is_too_long = self.is_too_long();
        let turn = self.claim.turn()?;
        // Only a conversation is folded. A first question that is too long gets the provider's refusal.
        let goes_whole = !self.client_request.message_list.has_reply(0)
            || !(is_reachable || self.is_in_recall || self.must_fit || is_too_long);
        if goes_whole && view.state().has_folds() {
            return Ok(self.as_it_came(false, view.status().tokens));
        }
        drop(view);
        let mut request = in_time(turn.render()).await?;
        // A fork may be for one request only, and then its parent's folds are all that it should pay for.
        let saves = is_reachable && self.claim.origin != ClaimOrigin::Forked && !self.claim.is_paused();
        if !goes_whole
            && (saves
                || self.must_fit
                || request.is_over()
                || (is_too_long && !self.claim.view().await?.state().has_folds()))
        {
            request = timeout(SUMMARY_WAIT + SESSION_WAIT, turn.pre_step()).await??;
        }
        self.of_session(Way::Folded, &request).await
    }

    /// The session's request, which is the client's own until something is folded or a cap is refused.
    async fn of_session(&self, way: Way, request: &Request) -> Result<UpstreamCall, Fault> {
        let view = self.claim.view().await?;
        let is_folded = view.state().is_folded;
        if self.proxy.is_shadow {
            return Ok(UpstreamCall {
                is_in_place_of_fold: is_folded,
                ..self.as_it_came(!is_folded, request.tokens())
            });
        }
        let may_lower = is_folded || self.lessons.stated_window.is_some() || self.must_fit;
        let is_too_large = |cap: &u64| may_lower && !window::fits(request.tokens(), *cap, view.binding_window());
        let lowered =
            request.max_output().filter(|room| self.client_request.body.cap().filter(is_too_large) > Some(*room));
        if !is_folded && lowered.is_none() {
            return Ok(self.as_it_came(true, request.tokens()));
        }
        let mut fields = if is_folded {
            folded_body::folded(self.client_request, request)?
        } else {
            self.client_request.body.fields.clone()
        };
        if let Some(cap) = lowered {
            fields = self.client_request.body.form.with_cap(fields, cap);
        }
        let (body, cap) = (Some(folded_body::bytes(&fields)), lowered.or(self.client_request.body.cap()));
        Ok(UpstreamCall {
            way,
            body,
            is_sessions: true,
            is_in_place_of_fold: false,
            is_folded,
            cap,
            tokens: request.tokens(),
        })
    }

    async fn is_folded(&self) -> Result<bool, Fault> {
        Ok(self.claim.view().await?.state().is_folded)
    }

    fn note_too_long(&mut self) {
        self.lessons.too_long = self.lessons.too_long.into_iter().chain([self.client_request.body.bytes]).min();
        self.claim.held.lessons.too_long = self.lessons.too_long;
    }

    fn is_too_long(&self) -> bool {
        self.lessons.too_long.is_some_and(|bytes| self.client_request.body.bytes >= bytes)
    }

    pub(super) fn as_it_came(&self, is_sessions: bool, tokens: u64) -> UpstreamCall {
        UpstreamCall {
            way: Way::AsItCame,
            body: None,
            is_sessions,
            is_in_place_of_fold: false,
            is_folded: false,
            cap: self.client_request.body.cap(),
            tokens,
        }
    }

    async fn again(&mut self, call: &UpstreamCall, refusal: &ProviderError) -> Result<Option<UpstreamCall>, Fault> {
        if call.body.is_none() && refusal.overflow {
            self.note_too_long();
        }
        // The session's count may be so far out that one lesson leaves the request as it was.
        while self.learn(call, refusal).await? {
            self.must_fit = true;
            let again = self.usual_call().await;
            if !self.refused.contains(&again.body) {
                return Ok(Some(again));
            }
            if !again.is_sessions || !call.is_sessions {
                break;
            }
        }
        // A fault in the client's own request is the client's to hear of.
        let is_clients = call.body.is_none() && self.other_ways.is_some() && !fallbacks::is_understood(refusal);
        if is_clients || (call.body.is_none() && !self.is_folded().await?) {
            return Ok(None);
        }
        self.other_ways.get_or_insert_with(|| call.way.others(refusal).iter().copied().collect());
        while let Some(way) = self.other_ways.as_mut().and_then(VecDeque::pop_front) {
            let lessons = self.claim.held.lessons.after(way, call.is_folded && !refusal.overflow);
            let is_futile = refusal.overflow && way == Way::WithoutThinking;
            if !is_futile
                && let Some(again) = self.by_way(way, &lessons).await?
                && !self.refused.contains(&again.body)
            {
                self.lessons = lessons;
                return Ok(Some(again));
            }
        }
        Ok(None)
    }

    /// Learns from a refusal that is understood. Says whether the session's next request may succeed.
    async fn learn(&mut self, call: &UpstreamCall, refusal: &ProviderError) -> Result<bool, Fault> {
        if !call.is_sessions {
            // The whole history was tried first, and the folded one is what is left.
            return Ok(refusal.overflow && self.other_ways.is_none() && !self.must_fit);
        }
        let mut refusal = refusal.clone();
        // The session keeps less room for the reply than the client's cap, so that may be all that was wrong.
        let window = refusal.limit.or(self.client_request.window).filter(|_| refusal.overflow && !refusal.is_of_input);
        if let (Some(window), Some(sent)) = (window, call.cap)
            && let Some(room) = window::room(self.client_request.body.cap(), Some(window)).filter(|room| *room < sent)
        {
            let is_news = self.lessons.stated_window.replace(window) != Some(window) || !self.must_fit;
            self.claim.held.lessons.stated_window = Some(window);
            self.claim.reopen(self.client_request, &self.lessons).await?;
            refusal.requested = refusal.requested.map(|requested| requested.saturating_sub(sent - room));
            if is_news && refusal.requested.is_none_or(|requested| requested <= window) {
                return Ok(true);
            }
        }
        if !fallbacks::is_understood(&refusal) || !self.client_request.message_list.has_reply(0) {
            return Ok(false);
        }
        Ok(timeout(SUMMARY_WAIT + SESSION_WAIT, self.claim.turn()?.request_error(&refusal)).await??.retry)
    }

    async fn by_way(&mut self, way: Way, lessons: &Lessons) -> Result<Option<UpstreamCall>, Fault> {
        let whole = self.as_it_came(false, 0);
        Ok(match way {
            Way::AsItCame => Some(whole),
            Way::WithoutThinking => folded_body::without_thinking(self.client_request)?.map(|fields| UpstreamCall {
                way,
                body: Some(folded_body::bytes(&fields)),
                ..whole
            }),
            Way::Folded | Way::FoldedWithListedTools | Way::FoldedWithoutTools => {
                self.claim.reopen(self.client_request, lessons).await?;
                let request = in_time(self.claim.turn()?.render()).await?;
                Some(self.of_session(way, &request).await?)
            }
        })
    }
}
