//! One step of a client's agent. It may take several calls: after an overflow, and for recall.

use anyhow::Result;
use foldlog::{Message, ProviderError, Request, Route, ToolCall, Turn, Usage, provider::Reply};

use super::{
    Proxy,
    asked::Asked,
    conversation::Claim,
    identity,
    outlet::{Ending, Outlet},
    place::Placer,
    relay::{Outcome, Relay},
    storage::in_time,
    sync,
    tuning::{RECALL_ROUNDS, REFUSED_ROUNDS, SMALL_SIDE_BYTES, STORE_WAIT, SUMMARY_WAIT},
    upstream::{self, Incoming},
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

/// Serves the request, all but its ending. After `None` or an error the client has been sent nothing, and the
/// request is to pass through.
pub async fn serve(proxy: &Proxy, asked: &Asked<'_>, outlet: &mut Outlet) -> Result<Option<Ending>> {
    let placer = Placer::new(&proxy.runtime, asked);
    if let Some(mut claim) = in_time(STORE_WAIT, placer.claim()).await? {
        sync::sync(proxy, asked, &mut claim).await?;
        let own_tools = claim.opening.as_ref().map(|opening| opening.own_tools.clone()).unwrap_or_default();
        let relay = Relay::new(asked, own_tools, outlet);
        return Step { proxy, asked, claim, relay, calls: 0, recalls: 0 }.run().await.map(Some);
    }
    if asked.body.bytes <= SMALL_SIDE_BYTES {
        return Ok(None);
    }

    // A large side request, such as a client's own compaction, is folded only if it is refused as it came.
    let Incoming { url, headers, body, .. } = asked.incoming;
    let as_it_came = proxy.client.post(url.clone()).headers(upstream::for_reading(headers)).body(body.clone());
    let mut relay = Relay::new(asked, Vec::new(), outlet);
    let (outcome, ending) = relay.read(as_it_came.send().await).await;
    if !matches!(outcome, Outcome::Refused(error) if error.overflow) {
        return Ok(Some(ending));
    }
    let folded = async {
        let mut claim = placer.new_scratch().await?;
        sync::sync(proxy, asked, &mut claim).await?;
        Step { proxy, asked, claim, relay, calls: 1, recalls: 0 }.run().await
    };
    Ok(Some(folded.await.unwrap_or_else(|error| {
        proxy.tally.note_failure("a side request stayed too long", &error);
        ending
    })))
}

impl Step<'_> {
    async fn run(mut self) -> Result<Ending> {
        let mut has_synced_again = false;
        loop {
            match self.call().await {
                Ok(None) => {}
                Ok(Some(ending)) => return Ok(ending),
                Err(error) if self.relay.is_streaming() => {
                    self.proxy.tally.note_failure("a reply was broken off", &error);
                    return Ok(self.relay.failure("the session failed in the middle of a reply; ask again"));
                }
                // A sync that had nothing to write does not notice that another proxy has had the session.
                Err(error) if sync::was_taken(&error) && !has_synced_again => {
                    has_synced_again = true;
                    sync::sync(self.proxy, self.asked, &mut self.claim).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn turn(&self) -> &Turn {
        self.claim.turn.as_ref().expect("a sync leaves a turn open")
    }

    /// Makes one call, and gives the ending unless another must follow.
    async fn call(&mut self) -> Result<Option<Ending>> {
        let request = in_time(SUMMARY_WAIT + STORE_WAIT, self.turn().pre_step()).await?;
        let window = self.turn().session().status().await?.window;
        let body = self.asked.outgoing(&request, window)?;
        let sent_bytes = body.len();
        let answer = self.send(&request, body).await;
        let (outcome, ending) = self.relay.read(answer).await;
        let reply = match outcome {
            Outcome::Refused(error) if self.recovers(&error).await? => return Ok(None),
            Outcome::Refused(error) => return self.fail(&error.to_string(), ending).await,
            Outcome::Unread => return self.fail("the upstream gave no reply that could be read", ending).await,
            Outcome::Reply(reply) => reply,
        };

        let usage = reply.usage.unwrap_or(Usage::new(request.tokens(), 0));
        let (own, clients): (Vec<_>, Vec<_>) = reply.message.calls().into_iter().partition(|call| self.is_own(call));
        if !own.is_empty() && clients.is_empty() && self.recalls < RECALL_ROUNDS + REFUSED_ROUNDS {
            self.proxy.tally.add_hidden_call(request.route(), usage);
            self.turn().append_hidden(reply.message, reply.usage).await?;
            self.answer(&own).await?;
            self.recalls += 1;
            return Ok(None);
        }

        if self.claim.scratch.is_some() {
            return Ok(Some(ending));
        }
        self.count(request.route(), usage, sent_bytes);
        let shown = self.relay.shown(&ending);
        // The client has the reply, and the next sync brings it back.
        if let Err(error) = in_time(STORE_WAIT, self.log(reply, &own, shown)).await {
            self.proxy.tally.note_failure("a reply was not logged", &error);
        }
        if clients.is_empty() {
            self.claim.turn = None;
        }
        Ok(Some(ending))
    }

    /// Logs why the step has no reply. The client gets the upstream's own answer whether or not that succeeds.
    async fn fail(&self, cause: &str, ending: Ending) -> Result<Option<Ending>> {
        let cause = identity::without_keys(cause, &self.asked.incoming.headers, &self.asked.incoming.url);
        if let Err(error) = in_time(STORE_WAIT, self.turn().session().note_failed_step(&cause)).await {
            self.proxy.tally.note_failure("a failed step was not logged", &error);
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
    fn count(&mut self, route: &Route, usage: Usage, sent_bytes: usize) {
        let scale = self.asked.body.bytes as f64 / sent_bytes as f64;
        let received = (usage.prompt_tokens as f64 * scale) as u64;
        let repeated = std::mem::replace(&mut self.claim.received, received).min(received);
        self.proxy.tally.add_step(&self.claim.conversation.id, route, usage, received, repeated);
    }
}
