//! The SessionActor: the only writer of one log. It waits for the store, and never for a model.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tracing::Instrument;

use super::{
    Reply, Session, SessionRequest, Subscription, Turn,
    compaction::{Begin, Bracket},
    host::command,
    journal::Journal,
    link::{Link, Ticket},
    pressure,
};
use crate::{
    engine::intake::Arrival,
    log::{EventKind, Source, State, TurnOutcome},
    meter::Sizer,
    model::{Error, Role, Seq},
    render::Renderer,
    wire::{Header, Request},
};

pub(super) struct Mail {
    pub(super) letter: Letter,
    pub(super) ticket: Ticket,
}

type Decide = Box<dyn FnOnce(&State, &Sizer) -> Result<Vec<EventKind>, Error> + Send>;

pub(super) enum Letter {
    Host(SessionRequest),
    /// The host opens the session, which also takes it back from another writer.
    Open(Reply<()>),
    View(Reply<Arc<State>>),
    /// The request as things stand, with no check of pressure.
    Render(Seq, Reply<Request>),
    Transact {
        slow: bool,
        decide: Decide,
        reply: Reply<()>,
    },
    Begin(Box<Begin>, Reply<Bracket>),
    /// The claim travels with the letter, so that the turn is not found abandoned meanwhile.
    EndTurn(Arc<Seq>, Option<Reply<()>>),
    /// A bracket's holder is gone.
    Sweep,
    /// Put the session away if it is idle or, with a reply port, whatever it is doing.
    Retire(Option<Reply<()>>),
    Delete(Reply<()>),
}

pub(super) struct SessionActor;

pub(super) struct Live {
    link: Link,
    journal: Journal,
    renderer: Renderer,
}

impl Actor for SessionActor {
    type Msg = Mail;
    type State = Live;
    type Arguments = Link;

    async fn pre_start(&self, _: ActorRef<Mail>, link: Link) -> Result<Live, ActorProcessingErr> {
        Ok(Live { journal: Journal::new(link.clone()), link, renderer: Renderer::default() })
    }

    async fn handle(&self, myself: ActorRef<Mail>, mail: Mail, live: &mut Live) -> Result<(), ActorProcessingErr> {
        let Mail { letter, ticket } = mail;
        drop(ticket);
        // Boxed, so that an idle actor does not carry room for its largest handler.
        Box::pin(live.handle(&myself, letter)).await;
        Ok(())
    }
}

/// A caller that has gone needs no answer.
fn answer<T>(reply: Reply<T>, result: Result<T, Error>) {
    let _ = reply.send(result);
}

impl Live {
    async fn handle(&mut self, myself: &ActorRef<Mail>, letter: Letter) {
        match letter {
            Letter::Host(request) => self.serve(request).await,
            Letter::Open(reply) => {
                self.journal.unfence();
                self.renderer = Renderer::default();
                answer(reply, self.journal.ready().await);
            }
            Letter::View(reply) => answer(reply, self.read().await.cloned()),
            Letter::Render(turn, reply) => answer(reply, self.in_turn(turn).await.and_then(|()| self.render())),
            Letter::Transact { slow, decide, reply } => answer(reply, self.transact(slow, decide).await),
            Letter::Begin(begin, reply) => answer(reply, self.begin_compaction(&begin).await),
            Letter::EndTurn(claim, reply) => {
                let ended = self.end_turn(*claim).await;
                drop(claim);
                reply.into_iter().for_each(|reply| answer(reply, ended.clone()));
            }
            Letter::Sweep => {
                let _ = self.journal.ready().await;
                self.journal.publish();
            }
            Letter::Retire(reply) => self.retire(myself, reply).await,
            Letter::Delete(reply) => answer(reply, self.delete().await),
        }
    }

    async fn serve(&mut self, request: SessionRequest) {
        let link = self.link.clone();
        match request {
            SessionRequest::SetHeader(header, reply) => answer(reply, self.set_header(*header).await),
            SessionRequest::BeginTurn(message, reply) => {
                answer(reply, self.begin_turn(message.map(Arrival::of_user).transpose()).await)
            }
            SessionRequest::Append(turn, message, usage, reply) => {
                answer(reply, self.append(turn, Ok(Arrival::by_role(message, usage))).await)
            }
            SessionRequest::Inject(message, reply) => {
                answer(reply, self.append(None, Arrival::injected(message)).await)
            }
            SessionRequest::Steer(message, reply) => answer(reply, self.append(None, Arrival::of_user(message)).await),
            SessionRequest::Status(reply) => answer(reply, self.read().await.map(|state| state.status())),
            SessionRequest::Subscribe(from, reply) => answer(reply, Ok(Subscription::new(link, from))),
            SessionRequest::Handle(reply) => answer(reply, Ok(Session { link })),
            SessionRequest::PreStep(turn, cancel, reply) => {
                let span = tracing::info_span!("step", session = %link.slot.id, turn);
                // Most steps need nothing done, and are answered without a word to the monitor.
                match self.in_turn(turn).await.map(|()| pressure::is_calm(&link, self.journal.state())) {
                    Ok(false) => self.hand_off(
                        reply,
                        async move { pressure::pre_step(&link, turn, &cancel).await }.instrument(span),
                    ),
                    calm => answer(reply, span.in_scope(|| calm.and_then(|_| self.render()))),
                }
            }
            SessionRequest::RequestError(turn, error, cancel, reply) => match self.in_turn(turn).await {
                Ok(()) => self.hand_off(reply, async move { pressure::request_error(&link, error, &cancel).await }),
                Err(error) => answer(reply, Err(error)),
            },
            SessionRequest::Compact(arguments, cancel, reply) => {
                self.hand_off(reply, async move { command::run(&link, arguments, &cancel).await })
            }
        }
    }

    /// Answers from a task of its own, so that the session goes on answering meanwhile.
    fn hand_off<T: Send + 'static>(
        &self,
        reply: Reply<T>,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) {
        self.link.shared.tasks.spawn(async move { answer(reply, work.await) });
    }

    /// The state for a reader, who is served even while the store is failing.
    async fn read(&mut self) -> Result<&Arc<State>, Error> {
        match self.journal.ready().await {
            Err(error) if !self.journal.is_readable() => Err(error),
            _ => Ok(self.journal.state()),
        }
    }

    async fn in_turn(&mut self, turn: Seq) -> Result<(), Error> {
        self.journal.ready().await?;
        if self.journal.state().turn == Some(turn) { Ok(()) } else { Err(Error::TurnEnded) }
    }

    fn render(&mut self) -> Result<Request, Error> {
        let state = self.journal.state();
        self.link.memo().sent = Some((state.changed, state.estimate()));
        self.renderer.request(state, state.layout(), state.sizes())
    }

    async fn transact(&mut self, slow: bool, decide: Decide) -> Result<(), Error> {
        self.journal.ready().await?;
        let events = self.journal.decide(slow, decide).await?;
        self.journal.commit(events).await
    }

    async fn set_header(&mut self, header: Header) -> Result<(), Error> {
        self.journal.ready().await?;
        let sizer = &self.link.shared.sizer;
        let slow = sizer.is_slow(header.bytes()) && !self.journal.state().has_header(&header, sizer);
        self.transact(slow, Box::new(|state, sizer| state.decide_header(header.into(), sizer))).await
    }

    async fn begin_turn(&mut self, arrival: Result<Option<Arrival>, Error>) -> Result<Turn, Error> {
        let arrival = arrival?;
        self.journal.ready().await?;
        let (state, id) = (self.journal.state(), self.journal.state().next);
        if state.turn.is_some() {
            return Err(Error::Busy);
        }
        self.link.memo().sent = None;
        // If an earlier attempt got its message into the log, this turn goes on with that.
        let arrival = arrival.filter(|arrival| self.already_written(arrival).is_none());
        let start = vec![EventKind::TurnStart { resumed: arrival.is_none() }];
        match arrival {
            Some(arrival) => self.write(start, arrival).await.map(drop)?,
            None => self.journal.commit(start).await?,
        }
        let claim = self.link.memo().turn.grant(id);
        Ok(Turn::new(self.link.clone(), claim))
    }

    async fn end_turn(&mut self, turn: Seq) -> Result<(), Error> {
        match self.in_turn(turn).await {
            Ok(()) => self.journal.commit(vec![EventKind::TurnEnd { outcome: TurnOutcome::Ended }]).await,
            Err(Error::TurnEnded) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn append(&mut self, turn: Option<Seq>, arrival: Result<Arrival, Error>) -> Result<Seq, Error> {
        let arrival = arrival?;
        match turn {
            Some(turn) => self.in_turn(turn).await?,
            None => self.journal.ready().await?,
        }
        match self.already_written(&arrival) {
            Some(seq) => Ok(seq),
            None => self.write(Vec::new(), arrival).await,
        }
    }

    /// The seq of this message, if it is a retry of a write that went through unacknowledged.
    fn already_written(&self, arrival: &Arrival) -> Option<Seq> {
        let (seq, _, message) = self.link.memo().doubt.take_if(|(_, source, _)| *source == arrival.source)?;
        let logged = self.journal.state().surface.find(seq).filter(|node| node.source == arrival.source)?;
        (message == arrival.message && (logged.rewrite.is_some() || logged.item.message == message)).then_some(seq)
    }

    async fn write(&mut self, before: Vec<EventKind>, arrival: Arrival) -> Result<Seq, Error> {
        let state = self.journal.state();
        let (seq, source, message) = (state.next + before.len() as Seq, arrival.source, arrival.message.clone());
        let sent = self.link.memo().sent.filter(|_| message.role() == Role::Assistant);
        let answered = sent.map(|(changed, estimate)| state.answered(changed, estimate));
        let slow = self.link.shared.sizer.is_slow(message.json().len());
        let events =
            self.journal.decide(slow, move |state, sizer| arrival.decide(state, before, answered, sizer)).await?;

        let earlier = self.link.memo().doubt.replace((seq, source, message));
        self.journal.commit(events).await?;
        let mut memo = self.link.memo();
        memo.doubt = earlier;
        memo.sent.take_if(|_| source == Source::Model);
        Ok(seq)
    }

    async fn begin_compaction(&mut self, begin: &Begin) -> Result<Bracket, Error> {
        self.journal.ready().await?;
        let open = begin.open(self.journal.state())?;
        // Claimed first, so that the lock is never seen without its holder.
        let claim = self.link.memo().bracket.grant(open.id);
        self.journal.commit(vec![EventKind::CompactionStart { trigger: open.trigger, command: open.command }]).await?;
        Ok(Bracket::new(self.link.clone(), open, claim))
    }

    async fn delete(&mut self) -> Result<(), Error> {
        self.link.shared.store.delete(&self.link.slot.id).await?;
        self.journal.close().await;
        self.journal.publish();
        self.renderer = Renderer::default();
        let mut memo = self.link.memo();
        (memo.doubt, memo.sent) = (None, None);
        Ok(())
    }

    async fn retire(&mut self, myself: &ActorRef<Mail>, reply: Option<Reply<()>>) {
        if reply.is_none() && (self.link.slot.queued() > 0 || self.link.memo().is_busy()) {
            return;
        }
        self.journal.close().await;
        self.renderer = Renderer::default();
        // A sender takes its ticket before it looks for the actor, so no mail is lost to this stop.
        let mut memo = self.link.memo();
        if self.link.slot.queued() == 0 {
            memo.actor = None;
            myself.stop(None);
        }
        drop(memo);
        reply.into_iter().for_each(|reply| answer(reply, Ok(())));
    }
}
