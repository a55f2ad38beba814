//! Plays a conversation through the engine on the caller's thread, with no runtime.

use super::{Transcript, TranscriptEntry};
use crate::{
    engine::{Arrival, Chosen, Decided, Engine, SentRequest, SessionView},
    log::{Event, EventKind, Trigger, TurnOutcome},
    meter::Sizer,
    model::{Error, Role, Seq, Summary, SummaryError, Usage},
    policy::{
        self, Availability, BackgroundSummary, Move, Order, SummarizerStatus, Timing, rewrite::Proposal, span::Keep,
    },
    settings::Settings,
    summary::{self, Draft, Next},
    tools::answers,
    wire::{Header, Message, Request},
};

type Model = Box<dyn FnMut(&Request) -> Result<Summary, SummaryError>>;

/// Replays a transcript with the same decisions as a runtime, and the same result every time.
///
/// It is for trying settings out, and needs no tokio. Its one difference from a runtime is time: a
/// summary that a runtime would make in the background is always ready by the next step.
///
/// ```
/// use foldlog::{Api, Driver, Route, Settings, Transcript};
///
/// let transcript = Transcript::parse(&std::fs::read("examples/sample.json")?)?;
/// let header = transcript.header(Route::new(Api::OpenAi, "openai", "a-model").window(6000));
/// let mut largest = 0;
/// Driver::new(Settings::default(), header)?.play(&transcript, |_reply, request| {
///     largest = largest.max(request.map_or(0, |request| request.tokens()));
/// })?;
/// assert!((1..6000).contains(&largest));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Driver {
    engine: Engine,
    events: Vec<Event>,
    model: Option<Model>,
    last_request: Option<SentRequest>,
    /// A summary that waits for the next step, or for the end of the turn.
    background: Option<Written>,
    /// Whether the last summary failed. The model is then left alone until the next step.
    failed: bool,
    /// Whether the agent waits for the user. Only then does a user message begin a turn.
    awaits_user: bool,
    /// The latest of the transcript's times.
    now_ms: u64,
}

/// A compaction that holds the lock, and how its summary turned out.
struct Written {
    id: Seq,
    chosen: Chosen,
    draft: Result<Draft, Error>,
    stands_in: bool,
}

impl Driver {
    /// An empty session with this header. Its summaries are digests, unless it is given a model.
    pub fn new(settings: Settings, header: Header) -> Result<Self, Error> {
        Self::with_sizer(policy::sizer(settings.into(), None), header)
    }

    pub(super) fn with_sizer(sizer: Sizer, header: Header) -> Result<Self, Error> {
        sizer.settings.validate()?;
        let mut driver = Self {
            engine: Engine::new(SessionView::default(), sizer),
            events: Vec::new(),
            model: None,
            last_request: None,
            background: None,
            failed: false,
            awaits_user: true,
            now_ms: 0,
        };
        driver.commit(driver.engine.set_header(header.into())?)?;
        Ok(driver)
    }

    /// Has `model` answer the summary calls. They go by the header's route.
    #[must_use]
    pub fn summarizer(self, model: impl FnMut(&Request) -> Result<Summary, SummaryError> + 'static) -> Self {
        Self { model: Some(Box::new(model)), ..self }
    }

    /// Feeds the transcript's messages to the session. Before each reply, `on_step` is given that reply
    /// and the request that a host would have sent for it, or why there was none.
    pub fn play(
        &mut self,
        transcript: &Transcript,
        mut on_step: impl FnMut(&TranscriptEntry, Result<Request, Error>),
    ) -> Result<(), Error> {
        for entry in transcript.entries_for(self.engine.cx().settings.preset) {
            if is_step(&entry) {
                on_step(&entry, self.pre_step());
            }
            self.take(&entry, None)?;
        }
        self.end_turn()
    }

    /// The log so far. Its times are the transcript's, or zero if it has none.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The session as it stands.
    pub fn view(&self) -> &SessionView {
        self.engine.view()
    }
}

/// What a host does.
impl Driver {
    /// Logs one of a transcript's messages at its own time. `usage` is for a reply.
    pub(super) fn take(&mut self, entry: &TranscriptEntry, usage: Option<Usage>) -> Result<(), Error> {
        self.now_ms = self.now_ms.max(entry.time_ms.unwrap_or(0));
        let message = entry.message.clone();
        match message.role() {
            _ if entry.injected => self.append(Arrival::injected(message)?),
            Role::Assistant => {
                self.awaits_user = message.call_ids().is_empty();
                self.reply(message, usage)
            }
            Role::User if self.awaits_user => {
                self.awaits_user = false;
                self.begin_turn(message)
            }
            Role::Tool => {
                self.resume_turn()?;
                self.append(Arrival::by_role(message, None))
            }
            Role::User | Role::System => self.append(Arrival::by_role(message, None)),
        }
    }

    pub(crate) fn begin_turn(&mut self, message: Message) -> Result<(), Error> {
        self.end_turn()?;
        self.last_request = None;
        self.decide(|engine| engine.begin_turn(Some(Arrival::of_user(message)?))).map(drop)
    }

    pub(crate) fn append(&mut self, arrival: Arrival) -> Result<(), Error> {
        self.decide(|engine| engine.append(arrival)).map(drop)
    }

    pub(crate) fn reply(&mut self, message: Message, usage: Option<Usage>) -> Result<(), Error> {
        let request = self.last_request.take();
        self.append(Arrival { request, ..Arrival::by_role(message, usage) })
    }

    pub(crate) fn pre_step(&mut self) -> Result<Request, Error> {
        self.resume_turn()?;
        self.failed = false;
        if self.engine.is_automatic()
            && let Err(error) = self.make_moves(Trigger::Pressure)
            && self.engine.behaviour().promises_fit
        {
            return Err(error);
        }
        let (request, sent) = self.engine.request()?;
        self.last_request = Some(sent);
        Ok(request)
    }

    fn resume_turn(&mut self) -> Result<(), Error> {
        if self.engine.state().turn.is_none() {
            self.decide(|engine| engine.begin_turn(None))?;
        }
        Ok(())
    }

    fn end_turn(&mut self) -> Result<(), Error> {
        if self.engine.state().turn.is_some() {
            self.commit(vec![EventKind::TurnEnd { outcome: TurnOutcome::Ended }])?;
        }
        // Its failure is in the log, and stops nothing.
        let _ = self.commit_background();
        Ok(())
    }
}

/// What the actors do.
impl Driver {
    fn make_moves(&mut self, trigger: Trigger) -> Result<(), Error> {
        let mut planner = self.engine.planner(trigger);
        let mut background = if self.background.is_some() { BackgroundSummary::Ready } else { BackgroundSummary::None };
        loop {
            let model = match self.model {
                None => Availability::Absent,
                Some(_) if self.failed => Availability::Resting,
                Some(_) => Availability::Ready,
            };
            let status = SummarizerStatus { model, background, discouraged: self.failed };
            let outcome = match planner.next(self.engine.cx(), status) {
                Move::Send => return Ok(()),
                Move::Refuse(error) => return Err(error),
                Move::Tell(remedy) => self.commit(vec![EventKind::Remedy(remedy)]),
                Move::Rewrite(rewriter) => {
                    let proposal = Proposal::of(&*rewriter, self.engine.cx());
                    self.decide(|engine| Ok(proposal.into_events(engine.state()))).map(drop)
                }
                Move::Summarize(order) => self.summarize(order),
                Move::CommitBackground | Move::AwaitLock => self.commit_background(),
                Move::CompactAtSafePoint => self.compact_at_safe_point(),
            };
            match outcome {
                Err(error) if !planner.survives(&error) => return Err(error),
                _ if self.background.is_some() => background = BackgroundSummary::Running,
                _ => background = BackgroundSummary::None,
            }
        }
    }

    fn compact_at_safe_point(&mut self) -> Result<(), Error> {
        let Some(span) = self.engine.worthwhile_span()? else { return Ok(()) };
        let trigger = Trigger::SafePoint;
        self.summarize(Order {
            trigger,
            span,
            keep: Keep::UserRequest,
            forced: false,
            digest: false,
            timing: Timing::Now,
        })
    }

    fn summarize(&mut self, order: Order) -> Result<(), Error> {
        let Order { trigger, span, keep, digest, timing, .. } = order;
        let then = self.engine.clone();
        if trigger == Trigger::SafePoint {
            self.commit(vec![EventKind::Notice { text: answers::NOTICE.into() }])?;
        }
        let chosen = Chosen { trigger, command: None, then: then.view().clone(), span, keep };
        let id = self.decide(|engine| engine.begin_compaction(&chosen))?;
        let draft = match &mut self.model {
            Some(model) if !digest => write(&then, &chosen, model),
            _ => Ok(Draft::Digest),
        };
        self.background = Some(Written { id, chosen, draft, stands_in: digest && self.model.is_some() });
        if timing == Timing::Background { Ok(()) } else { self.commit_background() }
    }

    fn commit_background(&mut self) -> Result<(), Error> {
        let Some(Written { id, chosen, draft, stands_in }) = self.background.take() else { return Ok(()) };
        let outcome = self.decide(|engine| engine.commit_compaction(id, &chosen, draft?, stands_in));
        if let Err(error) = &outcome {
            self.failed = true;
            self.commit(self.engine.fail_compaction(id, error.to_string(), None))?;
        }
        outcome.map(drop)
    }

    fn decide<T>(&mut self, decide: impl FnOnce(&Engine) -> Decided<T>) -> Result<T, Error> {
        let (events, value) = decide(&self.engine)?;
        self.commit(events)?;
        Ok(value)
    }

    fn commit(&mut self, kinds: Vec<EventKind>) -> Result<(), Error> {
        for event in self.engine.numbered(kinds, self.now_ms) {
            self.engine.apply(&event)?;
            self.events.push(event);
        }
        Ok(())
    }
}

/// Whether a host would have sent a request for this entry.
pub(super) fn is_step(entry: &TranscriptEntry) -> bool {
    !entry.injected && entry.message.role() == Role::Assistant
}

fn write(engine: &Engine, chosen: &Chosen, model: &mut Model) -> Result<Draft, Error> {
    let cx = engine.cx();
    let route = engine.state().route().ok_or(Error::NoHeader)?.clone();
    let mut writing = engine.writing(chosen.span.clone(), route, None);
    loop {
        match writing.next(cx)? {
            Next::Call { request, .. } => drop(writing.answer(cx, model(&request))?),
            Next::ReadSpan => {
                let nodes = writing.plan.nodes(cx).iter();
                writing.give_text(cx, nodes.map(|node| summary::as_text(node.source, node.message())).collect());
            }
            Next::Done(draft, _) => return Ok(draft),
        }
    }
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Driver").field("events", &self.events.len()).finish_non_exhaustive()
    }
}
