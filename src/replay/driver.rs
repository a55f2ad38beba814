//! Plays a conversation through the engine on the caller's thread, with no runtime.

use super::{Transcript, TranscriptEntry};
use crate::{
    engine::{Arrival, Chosen, Decided, Engine, SentRequest, SessionView},
    log::{Event, EventKind, Note, Replayed, Trigger, TurnOutcome},
    meter::Sizer,
    model::{Error, Role, Seq, Summary, SummaryError, Usage},
    policy::{Availability, BackgroundSummary, Move, Order, SummarizerStatus, Timing, rewrite::Proposal, span::Keep},
    settings::Preset,
    summary::{self, Draft, Next},
    tools::answers,
    wire::{Header, Message, Request},
};

type StandInSummarizer = Box<dyn FnMut(&Request) -> Result<Summary, SummaryError>>;

/// Makes the same requests as a runtime whose `background` setting is off, and needs no tokio. It is not told of
/// refusals. A summary that is ordered for the background is ready by the next step.
pub(super) struct Driver {
    engine: Engine,
    events: Vec<Event>,
    model: Option<StandInSummarizer>,
    last_request: Option<SentRequest>,
    /// A summary that waits for the next step, or for the end of the turn.
    background: Option<Written>,
    /// Whether the last summary failed. The model is then left alone until the next step.
    failed: bool,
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
    pub(super) fn new(sizer: Sizer, header: Header) -> Result<Self, Error> {
        sizer.settings.validate()?;
        let mut driver = Self {
            engine: Engine::new(SessionView::default(), sizer),
            events: Vec::new(),
            model: None,
            last_request: None,
            background: None,
            failed: false,
            now_ms: 0,
        };
        driver.commit(driver.engine.set_header(header.into())?)?;
        Ok(driver)
    }

    /// Has `model` answer the summary calls. They go by the header's route.
    #[cfg(test)]
    pub(super) fn summarizer(self, model: impl FnMut(&Request) -> Result<Summary, SummaryError> + 'static) -> Self {
        Self { model: Some(Box::new(model)), ..self }
    }

    /// Feeds the transcript's messages to the session. Before each reply, `on_step` is given that reply and the request
    /// that a host would have sent for it, if one fits. It returns what to log of the step.
    pub(super) fn play(
        &mut self,
        transcript: &Transcript,
        mut on_step: impl FnMut(&TranscriptEntry, Option<&Request>) -> Replayed,
    ) -> Result<(), Error> {
        for entry in transcript.entries_for(self.preset()) {
            self.now_ms = self.now_ms.max(entry.time_ms.unwrap_or(0));
            if entry.is_step() {
                let note = on_step(&entry, self.pre_step().ok().as_ref().filter(|request| !request.is_over()));
                self.commit((note != Replayed::default()).then(|| note.event()).into_iter().collect())?;
            }
            self.add(entry)?;
        }
        self.end_turn()
    }

    pub(super) fn preset(&self) -> Preset {
        self.engine.cx().settings.preset
    }

    /// The log so far. Its times are the transcript's, or zero if it has none.
    pub(super) fn events(&self) -> &[Event] {
        &self.events
    }

    /// The session as it stands.
    #[cfg(test)]
    pub(super) fn view(&self) -> &SessionView {
        self.engine.view()
    }
}

/// What a host does.
impl Driver {
    fn add(&mut self, TranscriptEntry { message, injected, .. }: TranscriptEntry) -> Result<(), Error> {
        match message.role() {
            _ if injected => self.append(Arrival::injected(message)?),
            _ if self.engine.state().begins_turn(&message) => self.begin_turn(message),
            Role::Assistant => self.reply(message, None),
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

fn write(engine: &Engine, chosen: &Chosen, model: &mut StandInSummarizer) -> Result<Draft, Error> {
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
