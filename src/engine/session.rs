//! All that the engine can be asked.

use std::{
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use super::{
    SessionView,
    compaction::{self, Chosen, Committed},
    intake::{self, Arrival, SentRequest},
    pins::{self, Pin},
    undo,
};
use crate::{
    log::{Answered, ClientCopy, Event, EventKind, Remedy, State, Trigger},
    meter::{Context, Meter, Sizer},
    model::{Charge, Error, ProviderError, Route, Seq, StoreError, Tokens, tuning::runtime::INLINE_SURFACE},
    policy::{
        self, Behaviour, Planner, Policy, Prune, SummarizerStatus,
        rewrite::Rewriter,
        span::{self, Keep, Preview},
    },
    render::Renderer,
    summary::{Draft, ReasoningRoom, SummaryPlan, Writing},
    wire::{Header, Request},
};

/// The events to log, and what the caller is told once they are.
pub(crate) type Decided<T> = Result<(Vec<EventKind>, T), Error>;

/// One session under one set of settings.
pub(crate) struct Engine {
    view: SessionView,
    sizer: Sizer,
    policy: &'static dyn Policy,
    renderer: Renderer,
}

/// A copy is cheap, and stays at the point of the log at which it was made.
impl Clone for Engine {
    fn clone(&self) -> Self {
        Self::new(self.view.clone(), self.sizer.clone())
    }
}

/// The state.
impl Engine {
    pub(crate) fn new(view: SessionView, sizer: Sizer) -> Self {
        Self { view, policy: policy::of(sizer.settings.preset), sizer, renderer: Renderer::default() }
    }

    /// Gives these events the next seqs.
    pub(crate) fn numbered(&self, kinds: Vec<EventKind>, time_ms: u64) -> Vec<Event> {
        kinds.into_iter().zip(self.state().next..).map(|(kind, seq)| Event::new(seq, time_ms, kind)).collect()
    }

    /// Folds in an event that has been stored.
    pub(crate) fn apply(&mut self, event: &Event) -> Result<(), StoreError> {
        self.view.apply(event)
    }

    pub(crate) fn view(&self) -> &SessionView {
        &self.view
    }

    /// Has the view keep the client's copy from now on, or stop keeping it.
    pub(crate) fn set_client_copy(&mut self, copy: Option<Arc<ClientCopy>>) {
        self.view.set_client_copy(copy);
    }

    pub(crate) fn state(&self) -> &State {
        self.view.state()
    }

    pub(crate) fn meter(&self) -> Meter<'_> {
        self.view.meter(self.policy)
    }

    pub(crate) fn cx(&self) -> Context<'_> {
        Context::new(self.meter(), &self.sizer)
    }

    /// Whether going through the whole surface takes too long for an async worker.
    pub(crate) fn is_large(&self) -> bool {
        self.state().surface.size() > INLINE_SURFACE
    }

    pub(crate) fn behaviour(&self) -> Behaviour {
        self.policy.behaviour()
    }

    /// The request as things stand, and what its reply must be logged with.
    pub(crate) fn request(&mut self) -> Result<(Request, SentRequest), Error> {
        let request = self.view.render(self.policy, &mut self.renderer)?;
        Ok((request, SentRequest { as_of: self.state().changed, estimate: self.meter().estimate() }))
    }
}

/// Input.
impl Engine {
    /// Whether this header is in force, and was sized under today's settings.
    pub(crate) fn has_header(&self, header: &Header) -> bool {
        let state = self.state();
        state.header.as_deref() == Some(header) && state.lead.rules == self.sizer.settings.rules(&header.route)
    }

    pub(crate) fn set_header(&self, header: Arc<Header>) -> Result<Vec<EventKind>, Error> {
        let header = self.state().scrubbed(&header)?.unwrap_or(header);
        if self.has_header(&header) { Ok(Vec::new()) } else { intake::header(self.cx(), header) }
    }

    /// Opens a turn with the user's message or, with none, goes on with their last request. Gives the turn's id.
    pub(crate) fn begin_turn(&self, arrival: Option<Arrival>) -> Decided<Seq> {
        let id = self.state().next;
        if self.state().turn.is_some() {
            return Err(Error::Busy);
        }
        let mut events = vec![EventKind::TurnStart { resumed: arrival.is_none() }];
        if let Some(arrival) = arrival {
            events.extend(intake::message(self.cx(), self.behaviour(), arrival, id + 1)?);
        }
        Ok((events, id))
    }

    /// Gives the message's seq.
    pub(crate) fn append(&self, arrival: Arrival) -> Decided<Seq> {
        let seq = self.state().next;
        let shown = arrival.shown.event(seq);
        let mut events = intake::message(self.cx(), self.behaviour(), arrival, seq)?;
        events.extend(shown);
        Ok((events, seq))
    }

    /// Logs a reply that is to be sent without its signed thinking.
    pub(crate) fn append_stale(&self, reply: Arrival) -> Result<Vec<EventKind>, Error> {
        let (mut events, _) = self.append(reply)?;
        if let Some(EventKind::Message { answered, .. }) = events.first_mut() {
            answered.get_or_insert(Answered { estimate: self.meter().estimate(), ..Answered::default() }).stale = true;
        }
        Ok(events)
    }

    /// Names the session's tenant. One with history and no tenant is taken only if it `adopts`.
    pub(crate) fn set_tenant(&self, name: Arc<str>, adopts: bool) -> Decided<()> {
        match &self.state().tenant {
            Some(own) if *own == name => Ok((Vec::new(), ())),
            None if adopts || self.state().next == 0 => Ok((vec![EventKind::Tenant { name }], ())),
            _ => Err(Error::WrongTenant),
        }
    }

    /// Gives the pin's id.
    pub(crate) fn pin(&self, pin: Pin) -> Decided<Seq> {
        pins::pin(self.cx(), pin)
    }

    pub(crate) fn unpin(&self, pin: Seq) -> Decided<()> {
        pins::unpin(self.state(), pin)
    }

    /// Undoes the latest compaction, given the session just `before` its summary. Gives its id.
    pub(crate) fn undo(&self, before: &SessionView, force: bool) -> Decided<Seq> {
        let (event, compaction) = undo::event(self.state(), before.state())?;
        let mut after = self.clone();
        after.apply(&event).map_err(|_| Error::Changed)?;
        let meter = after.meter();
        if !force && !self.policy.has_room(meter) {
            return Err(Error::UndoTooLarge { tokens: meter.tokens().0, limit: meter.limit().unwrap_or_default().0 });
        }
        Ok((vec![event.kind], compaction))
    }
}

/// Pressure and overflow.
impl Engine {
    /// Whether the policy acts by itself.
    pub(crate) fn is_automatic(&self) -> bool {
        self.sizer.settings.auto && self.state().header.is_some()
    }

    /// Whether a step certainly needs nothing done first. It takes constant time.
    pub(crate) fn is_calm(&self, summarizer: SummarizerStatus) -> bool {
        self.policy.is_calm(self.cx(), summarizer)
    }

    /// What decides the moves before a step or, for [`Trigger::Overflow`], after a refusal.
    pub(crate) fn planner(&self, trigger: Trigger) -> Box<dyn Planner> {
        self.policy.planner(trigger)
    }

    /// Whether a safe point calls for a compaction. After an undo it does not, while the request can be sent.
    pub(crate) fn safe_point_is_due(&self) -> bool {
        self.cx().is_at_safe_point() && !(self.state().undone && self.policy.has_room(self.meter()))
    }

    /// Whether this refusal is one to reduce history for, and tries are left.
    pub(crate) fn recovers_from(&self, error: &ProviderError) -> bool {
        let has_tries = self.state().overflow_retries < self.cx().resolved().max_overflow_retries;
        let has_remedy = error.overflow || (error.objection.is_some() && !self.learn_from(error).is_empty());
        self.sizer.settings.auto && has_tries && has_remedy
    }

    /// What to log about a refusal before the planner runs.
    pub(crate) fn learn_from(&self, error: &ProviderError) -> Vec<EventKind> {
        self.policy.learn_from_overflow(self.cx(), error).into_iter().map(EventKind::Remedy).collect()
    }

    /// Gives whether to send again, which is worth it only if the request is no longer the `refused` one.
    pub(crate) fn retry_after(&self, refused: &Self) -> Decided<bool> {
        let retry = self.state().edited != refused.state().edited || self.meter().cap() < refused.meter().cap();
        Ok((retry.then_some(EventKind::Remedy(Remedy::Retry)).into_iter().collect(), retry))
    }

    /// One pass of the pruner over the whole surface.
    pub(crate) fn pruning(&self) -> Arc<dyn Rewriter> {
        Arc::new(Prune { end: usize::MAX, policy: self.policy })
    }
}

/// Compactions.
impl Engine {
    /// The largest balanced span of older history.
    pub(crate) fn largest_span(&self) -> Result<Option<Range<usize>>, Error> {
        self.policy.largest_span(self.cx())
    }

    /// The same, unless it is too small to be worth a call.
    pub(crate) fn worthwhile_span(&self) -> Result<Option<Range<usize>>, Error> {
        let stays = |span: &Range<usize>| self.policy.staying(self.cx(), span, Keep::UserRequest);
        Ok(self.largest_span()?.filter(|span| span::is_worth_a_call(self.state(), &stays(span))))
    }

    /// Checks a range that a host has named.
    pub(crate) fn checked_span(&self, range: &RangeInclusive<usize>) -> Result<Range<usize>, Error> {
        span::checked(self.state(), range, || self.policy.cuts(self.state()))
    }

    pub(crate) fn preview(&self, span: &Range<usize>, keep: Keep) -> Preview {
        let stays = self.policy.staying(self.cx(), span, keep);
        Preview::of(self.cx(), span, &stays, self.policy.expected_quotes(self.cx(), &stays))
    }

    /// Takes the lock for a span that was chosen at this or an earlier point. Gives the compaction's id.
    pub(crate) fn begin_compaction(&self, chosen: &Chosen) -> Decided<Seq> {
        compaction::begin(self.state(), self.policy, chosen)
    }

    /// The calls that get a summary of this span from the model of `route`.
    pub(crate) fn writing(&self, span: Range<usize>, route: Route, focus: Option<String>) -> Writing {
        let adapts = self.behaviour().adapts_summaries;
        let plans_caching = self.behaviour().plans_caching;
        let asks = self.policy.instruction(route.window.map(Tokens));
        Writing::new(SummaryPlan {
            span,
            route,
            focus,
            shorter: false,
            room: ReasoningRoom::Usual,
            adapts,
            plans_caching,
            layout: self.policy.layout(),
            asks,
        })
    }

    /// The summary, the checkpoint and the end of compaction `id`. `stands_in` says that a digest is in
    /// place of a model's summary.
    pub(crate) fn commit_compaction(
        &self,
        id: Seq,
        chosen: &Chosen,
        draft: Draft,
        stands_in: bool,
    ) -> Decided<Committed> {
        compaction::commit(self.cx(), self.policy, id, chosen, draft, stands_in)
    }

    /// Ends compaction `id` as failed, if it is still open.
    pub(crate) fn fail_compaction(&self, id: Seq, reason: String, charge: Option<Charge>) -> Vec<EventKind> {
        let end = EventKind::CompactionEnd { compaction: id, error: Some(reason), charge: charge.map(Box::new) };
        (self.state().lock == Some(id)).then_some(end).into_iter().collect()
    }
}
