//! One step of a client's agent. It may take several calls: after a refusal, and for recall.

use http::HeaderValue;
use tokio::time::Instant;

use super::{
    ProxyError, ProxyState,
    attempts::{CallChooser, UpstreamCall},
    claim::{ConversationClaim, KeyVerdict},
    client_request::ClientRequest,
    error::{Fault, in_time},
    fallbacks,
    relay::{AnswerRest, CallOutcome, ReplyRelay},
    response_sender::{ResponseSender, ResponseTail},
    tuning::HIDDEN_ROUNDS,
};
use crate::{
    engine::{Arrival, Shown},
    model::{Error, ProviderError, Tariff, ToolCall, Usage},
    provider::{Credentials, unframed},
    wire::{Message, ModelTool, Pieces, Reply, Stage},
};

/// Codex's server gives this with a turn's first reply, and expects it with each later call of the turn.
const TURN_STATE: &str = "x-codex-turn-state";
const NOT_RUN: &str = "This call was not run, because another in the same reply was faulty. Make it again.";

/// What follows a call.
enum AfterCall {
    Call(UpstreamCall),
    End(ResponseTail),
}

struct Refusal {
    error: ProviderError,
    rest: AnswerRest,
    /// Whether it is what the client would have got alone.
    is_of_own_request: bool,
}

pub(super) struct ClientStep<'a> {
    proxy: &'a ProxyState,
    client_request: &'a ClientRequest<'a>,
    attempts: CallChooser<'a>,
    relay: ReplyRelay<'a>,
    /// The refusal that the client gets if no further call succeeds.
    refusal: Option<Refusal>,
    calls: usize,
    hidden_rounds: usize,
    turn_state: Option<HeaderValue>,
}

impl<'a> ClientStep<'a> {
    pub(super) fn new(
        proxy: &'a ProxyState,
        client_request: &'a ClientRequest<'a>,
        claim: &'a mut ConversationClaim,
        sender: &'a mut ResponseSender,
    ) -> Self {
        Self {
            relay: ReplyRelay::new(client_request.body.form, client_request.body.fields.is_true("stream"), sender),
            attempts: CallChooser::new(proxy, client_request, claim),
            refusal: None,
            calls: 0,
            hidden_rounds: 0,
            turn_state: None,
            proxy,
            client_request,
        }
    }

    /// Serves the request, all but its ending, unless the client hangs up first.
    pub(super) async fn run(mut self, hang_up: impl Future<Output = ()>) -> Option<ResponseTail> {
        let start = Instant::now();
        let ending = tokio::select! {
            biased;
            () = hang_up => None,
            ending = self.make_calls() => Some(ending),
        };
        let unfinished = self.relay.usage_so_far.take();
        self.bill_failure(unfinished).await;
        if ending.is_none() {
            let cause = format!("the client hung up after {} s, with no whole reply", start.elapsed().as_secs());
            let _ = in_time(self.attempts.claim.session.note_failed_step(&cause)).await;
        }
        ending
    }

    async fn make_calls(&mut self) -> ResponseTail {
        let mut next = AfterCall::Call(self.attempts.usual_call().await);
        loop {
            match next {
                AfterCall::Call(call) => next = self.make(call).await,
                AfterCall::End(ending) => return ending,
            }
        }
    }

    async fn make(&mut self, call: UpstreamCall) -> AfterCall {
        let mut exchange = self.client_request.exchange.clone().for_reading();
        if let Some(body) = &call.body {
            exchange = exchange.with_body(body.clone());
        }
        if self.calls > 0 {
            exchange = exchange.further();
        }
        if let Some(state) = &self.turn_state {
            exchange.headers.entry(TURN_STATE).or_insert_with(|| state.clone());
        }
        self.calls += 1;
        let answer = match exchange.send(&*self.proxy.transport).await {
            Ok(answer) => answer,
            Err(error) => return self.fail(&error.to_string(), AnswerRest::Failure(error)).await,
        };
        if answer.status().is_success() {
            self.attempts.claim.key = KeyVerdict::Accepted;
            self.turn_state = self.turn_state.take().or_else(|| answer.headers().get(TURN_STATE).cloned());
        }
        // Only a model that has seen a fold can call the recall tools, or copy a placeholder.
        let own_tools = ModelTool::RECALL.iter().filter(|_| call.is_folded && self.client_request.takes_tools);
        self.relay.hidden.names = own_tools.map(|tool| tool.name()).collect();
        let Pieces { form, fields, .. } = self.client_request.body;
        self.relay.held_from = match call.is_folded && self.client_request.takes_tools {
            true if form.has_output_format(fields) => Stage::Content,
            true => Stage::Call,
            false => Stage::Ending,
        };
        match self.relay.read(unframed(answer)).await {
            (CallOutcome::Reply(reply), rest) => self.after_reply(&call, reply, rest).await,
            (CallOutcome::Refused(refusal), rest) => self.after_refusal(call, refusal, rest).await,
            (CallOutcome::Unread(usage), rest) => {
                self.bill_failure(usage).await;
                self.fail("the upstream gave no reply that could be read", rest).await
            }
        }
    }

    async fn after_refusal(&mut self, call: UpstreamCall, error: ProviderError, rest: AnswerRest) -> AfterCall {
        if fallbacks::is_for_key(&error) {
            self.attempts.claim.key = KeyVerdict::Refused;
        }
        let is_about_body = fallbacks::is_understood(&error) || fallbacks::may_be_for_body(&error);
        let again = if is_about_body { self.attempts.after_refusal(&call, &error).await } else { None };
        let latest = Refusal { is_of_own_request: call.body.is_none(), error, rest };
        // An overflow on a later try says nothing of why an earlier one failed.
        let stands = |earlier: &Refusal| {
            latest.error.overflow || (earlier.is_of_own_request && is_about_body && !latest.error.retryable)
        };
        let refusal = self.refusal.take().filter(stands).unwrap_or(latest);
        let Some(again) = again else { return self.fail(&refusal.error.to_string(), refusal.rest).await };
        metrics::counter!("foldlog_proxy_resends_total").increment(1);
        self.refusal = Some(refusal);
        self.relay.next_call();
        AfterCall::Call(again)
    }

    async fn after_reply(&mut self, call: &UpstreamCall, reply: Reply, rest: AnswerRest) -> AfterCall {
        self.attempts.note_reply(call);
        self.refusal = None;
        let usage = reply.usage.unwrap_or(Usage::new(call.tokens, 0));
        let calls = reply.message.calls();
        let (own, clients): (Vec<_>, Vec<_>) = calls.iter().partition(|call| self.is_own(call));
        let has_copy = call.is_folded && self.has_copied_placeholder(&clients).await;
        if has_copy || (!own.is_empty() && clients.is_empty()) {
            let can_go_on = self.hidden_rounds < HIDDEN_ROUNDS + usize::from(!has_copy) && !self.relay.has_sent_held;
            if can_go_on {
                self.relay.hidden.all = has_copy;
                self.relay.go_on(rest, usage.completion_tokens).await;
                self.count_hidden(usage);
                return self.hide(reply, &calls).await;
            }
            if has_copy || !reply.message.has_text() || self.relay.held_from == Stage::Content {
                self.bill_failure(reply.usage).await;
                let error = if has_copy { ProxyError::CopiedPlaceholder } else { ProxyError::EndlessRecall };
                return self.fail(&error.to_string(), AnswerRest::Failure(error)).await;
            }
        }
        let (ending, shown) = self.relay.end(rest);
        self.count(call, usage);
        // The client has the reply, and the next sync brings it back.
        if let Err(fault) = in_time(self.log(call, reply, shown, &own, clients.is_empty())).await {
            self.proxy.tally.note_failure("a reply was not logged", &fault);
        }
        AfterCall::End(ending)
    }

    fn is_own(&self, call: &ToolCall) -> bool {
        self.relay.hidden.names.contains(&call.name.as_str())
    }

    async fn has_copied_placeholder(&mut self, calls: &[&ToolCall]) -> bool {
        let Ok(turn) = self.attempts.claim.turn() else { return false };
        // A call that was cut off is the client's to deal with, as it would be alone.
        for call in calls.iter().filter(|call| !call.is_cut_off()) {
            if let Ok(Some(_)) = in_time(turn.screen(call)).await {
                return true;
            }
        }
        false
    }

    /// Logs a reply that the client does not get, and answers its calls. Then the step goes on.
    async fn hide(&mut self, reply: Reply, calls: &[ToolCall]) -> AfterCall {
        self.hidden_rounds += 1;
        let logged = async {
            self.attempts.claim.turn()?.append_hidden(reply.message, reply.usage).await?;
            self.answer(&calls.iter().collect::<Vec<_>>()).await?;
            // Recall that will not end loses its tools, for this step.
            if self.hidden_rounds == HIDDEN_ROUNDS {
                self.attempts.withdraw_tools().await?;
            }
            Ok(())
        };
        if let Err(fault) = in_time::<_, Fault>(logged).await {
            self.proxy.tally.note_failure("a request went upstream as it came", &fault);
            self.attempts.claim.close();
            return AfterCall::Call(self.attempts.as_it_came(false, 0));
        }
        AfterCall::Call(self.attempts.usual_call().await)
    }

    /// Logs an answer to each of these calls, which the client does not get.
    async fn answer(&mut self, calls: &[&ToolCall]) -> Result<(), Error> {
        let turn = self.attempts.claim.turn()?;
        for call in calls {
            let not_run = || Message::tool_error(self.client_request.header.route.api, &call.id, NOT_RUN);
            turn.append_hidden(turn.dispatch(call).await?.unwrap_or_else(not_run), None).await?;
            metrics::counter!("foldlog_proxy_recalls_total").increment(self.is_own(call).into());
        }
        Ok(())
    }

    /// Logs the reply that the client gets. The model sees the answers to `own` with those of the client.
    async fn log(
        &mut self,
        call: &UpstreamCall,
        reply: Reply,
        shown: Option<Message>,
        own: &[&ToolCall],
        ends_turn: bool,
    ) -> Result<(), Fault> {
        let shown = shown.map(|shown| shown.fingerprint()).filter(|shown| *shown != reply.message.fingerprint());
        let arrival =
            Arrival { shown: shown.map_or(Shown::Whole, Shown::As), ..Arrival::by_role(reply.message, reply.usage) };
        let turn = self.attempts.claim.turn()?;
        if call.is_sessions {
            turn.log(arrival).await?;
        } else if call.is_in_place_of_fold {
            turn.append_in_shadow(arrival).await?;
        } else {
            turn.append_aside(arrival).await?;
        }
        self.answer(own).await?;
        if let Some(turn) = self.attempts.claim.held.turn.take_if(|_| ends_turn) {
            turn.end().await?;
        }
        Ok(())
    }

    async fn bill_failure(&mut self, usage: Option<Usage>) {
        let Some(usage) = usage else { return };
        self.count_hidden(usage);
        if let Err(fault) = in_time(self.attempts.claim.session.record_failed_step(usage)).await {
            self.proxy.tally.note_failure("a failed step was not billed", &fault);
        }
    }

    /// Logs why the step has no reply. The client gets the upstream's own answer whether or not that succeeds.
    async fn fail(&mut self, cause: &str, rest: AnswerRest) -> AfterCall {
        let exchange = self.client_request.exchange;
        let cause = Credentials::of(&exchange.headers, &exchange.url).hide(cause);
        let _ = in_time(self.attempts.claim.session.note_failed_step(&cause)).await;
        AfterCall::End(self.relay.end(rest).0)
    }

    fn tariff(&self) -> Tariff {
        self.proxy.runtime.settings(&self.client_request.tenant.name).tariff(&self.client_request.header.route)
    }

    fn count_hidden(&self, usage: Usage) {
        self.proxy.tally.add_call(&self.tariff(), usage);
    }

    /// The client's request is not counted, so its tokens are taken to be as dense as those that were sent.
    fn count(&self, call: &UpstreamCall, usage: Usage) {
        let scale = call.body.as_ref().map_or(1.0, |sent| self.client_request.body.bytes as f64 / sent.len() as f64);
        let received = (usage.prompt_tokens as f64 * scale) as u64;
        let ConversationClaim { conversation, first_event, .. } = &*self.attempts.claim;
        self.proxy.tally.add_step((&conversation.id, *first_event), &self.tariff(), usage, received);
    }
}
