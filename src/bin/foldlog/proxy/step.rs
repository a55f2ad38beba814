//! One step of a client's agent. It may take several calls: after an overflow, and for recall.

use anyhow::{Context, Result};
use foldlog::{Message, ProviderError, Request, ToolCall, Turn, Usage, provider::Reply};

use super::{
    Proxy,
    asked::Asked,
    conversation::Claim,
    outlet::{Ending, Outlet},
    relay::{Outcome, Relay},
    sync,
    tuning::{RECALL_ROUNDS, REFUSED_ROUNDS, STORE_WAIT},
    upstream,
};

const NO_MORE_RECALL: &str = "No more lookups are possible in this step. Go on with what you have.";

struct Step<'a> {
    proxy: &'a Proxy,
    asked: &'a Asked<'a>,
    claim: Claim,
    relay: Relay<'a>,
    /// How many calls have been made.
    calls: usize,
    /// How many of them were answered with calls for recall alone.
    recalls: usize,
}

/// Serves the step, all but its ending. After an error the client has been sent nothing.
pub async fn serve(proxy: &Proxy, asked: &Asked<'_>, outlet: &mut Outlet) -> Result<Ending> {
    let opened = tokio::time::timeout(STORE_WAIT, sync::open(proxy, asked)).await;
    let claim = opened.context("the store did not answer in time")??;
    let own_tools = claim.opening.as_ref().map(|opening| opening.own_tools.clone()).unwrap_or_default();
    let relay = Relay::new(asked.form, own_tools, outlet);
    let mut step = Step { proxy, asked, claim, relay, calls: 0, recalls: 0 };
    loop {
        match step.call().await {
            Ok(None) => {}
            Ok(Some(ending)) => return Ok(ending),
            Err(error) if step.relay.is_streaming() => {
                proxy.tally.note_failure("a reply was broken off", &error);
                return Ok(step.relay.failure("the session failed in the middle of a reply; ask again"));
            }
            Err(error) => return Err(error),
        }
    }
}

impl Step<'_> {
    fn turn(&self) -> &Turn {
        self.claim.turn.as_ref().expect("a sync leaves a turn open")
    }

    /// Makes one call, and gives the ending unless another must follow.
    async fn call(&mut self) -> Result<Option<Ending>> {
        let request = self.turn().pre_step().await?;
        let window = self.turn().session().status().await?.window;
        let body = self.asked.outgoing(&request, window)?;
        let sent_bytes = body.len();
        let answer = self.send(&request, body).await;
        let (outcome, ending) = self.relay.read(answer).await;
        let reply = match outcome {
            Outcome::Refused(error) if self.recovers(&error).await? => return Ok(None),
            Outcome::Refused(_) | Outcome::Unread => return Ok(Some(ending)),
            Outcome::Reply(reply) => reply,
        };

        let usage = reply.usage.unwrap_or(Usage::new(request.tokens(), 0));
        let (own, clients): (Vec<_>, Vec<_>) = reply.message.calls().into_iter().partition(|call| self.is_own(call));
        if !own.is_empty() && clients.is_empty() && self.recalls < RECALL_ROUNDS + REFUSED_ROUNDS {
            self.proxy.tally.add_hidden_call(usage);
            self.turn().append_hidden(reply.message, reply.usage).await?;
            self.answer(&own).await?;
            self.recalls += 1;
            return Ok(None);
        }

        self.count(usage, sent_bytes);
        let shown = self.relay.shown(&ending);
        let logged = tokio::time::timeout(STORE_WAIT, self.log(reply, &own, shown)).await;
        // The client has the reply, and the next sync brings it back.
        if let Err(error) = logged.context("the store did not answer in time").flatten() {
            self.proxy.tally.note_failure("a reply was not logged", &error);
        }
        if clients.is_empty() {
            self.claim.turn = None;
        }
        Ok(Some(ending))
    }

    async fn send(&mut self, request: &Request, body: Vec<u8>) -> reqwest::Result<reqwest::Response> {
        let incoming = self.asked.incoming;
        let headers = match self.calls {
            0 => upstream::for_new_body(&incoming.headers),
            _ => upstream::for_further_call(&incoming.headers),
        };
        self.calls += 1;
        let mut post = self.proxy.client.post(incoming.url.clone()).headers(headers);
        for (name, value) in request.http_headers() {
            post = post.header(name, value);
        }
        post.body(body).send().await
    }

    /// Whether the request has been changed so that it is worth sending again. The library bounds that.
    async fn recovers(&mut self, error: &ProviderError) -> Result<bool> {
        // The room for the reply goes by the window, which the refusal may have shown to be smaller.
        let mut has_lower_cap = false;
        if error.overflow && error.limit.is_some() {
            let room = |claim: &Claim| claim.opening.as_ref().and_then(|opening| opening.header.route().max_output);
            let before = room(&self.claim);
            let header = sync::read_opening(self.proxy, self.asked, &mut self.claim, error.limit)?;
            has_lower_cap = room(&self.claim) < before;
            if has_lower_cap {
                self.turn().session().set_header(header).await?;
            }
        }
        let recovers = self.turn().request_error(error).await?.retry || has_lower_cap;
        metrics::counter!("foldlog_proxy_resends_total").increment(recovers.into());
        Ok(recovers)
    }

    fn is_own(&self, call: &ToolCall) -> bool {
        self.claim.opening.as_ref().is_some_and(|opening| opening.own_tools.contains(&call.name.as_str()))
    }

    /// Logs an answer to each of the proxy's own calls.
    async fn answer(&self, calls: &[ToolCall]) -> Result<()> {
        for call in calls {
            let found = if self.recalls < RECALL_ROUNDS { self.turn().dispatch(call).await? } else { None };
            let refusal = || Message::tool_error(self.asked.form.rules().api, &call.id, NO_MORE_RECALL);
            self.turn().append_hidden(found.unwrap_or_else(refusal), None).await?;
            metrics::counter!("foldlog_proxy_recalls_total").increment(1);
        }
        Ok(())
    }

    /// Logs the reply that the client gets. The model sees the answers to `own` with those of the client.
    async fn log(&mut self, reply: Reply, own: &[ToolCall], shown: Option<Message>) -> Result<()> {
        let shown = shown.filter(|shown| shown.fingerprint() != reply.message.fingerprint());
        match shown {
            Some(shown) => self.turn().append_shown_as(reply.message, reply.usage, &shown).await?,
            None => self.turn().append_reply(reply.message, reply.usage).await?,
        };
        self.answer(own).await?;
        Ok(sync::remember(&self.claim, self.turn().session()).await?)
    }

    /// The client's request is not counted, so its tokens are taken to be as dense as those that were sent.
    fn count(&mut self, usage: Usage, sent_bytes: usize) {
        let scale = self.asked.incoming.body.len() as f64 / sent_bytes as f64;
        let received = (usage.prompt_tokens as f64 * scale) as u64;
        let repeated = std::mem::replace(&mut self.claim.received, received).min(received);
        self.proxy.tally.add_step(&self.claim.conversation.id, usage, received, repeated);
    }
}
