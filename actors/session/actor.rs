//! How a session answers its messages.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::{
    journal::Journal,
    mail::{Claim, Decide, Mail, Rendered, SessionMessage, TurnRef},
    slot::{Slot, Tenure},
};
use crate::{
    engine::{Arrival, Chosen, Decided, Engine, History, Overlap},
    log::{EventKind, Source, TurnOutcome},
    model::{Error, Seq, StoreError},
    wire::Header,
};

pub(super) struct SessionActor;

pub(super) struct Live {
    slot: Arc<Slot>,
    journal: Journal,
}

impl Actor for SessionActor {
    type Msg = Mail;
    type State = Live;
    type Arguments = Arc<Slot>;

    async fn pre_start(&self, _: ActorRef<Mail>, slot: Arc<Slot>) -> Result<Live, ActorProcessingErr> {
        Ok(Live { journal: Journal::new(slot.clone()), slot })
    }

    async fn handle(&self, myself: ActorRef<Mail>, mail: Mail, live: &mut Live) -> Result<(), ActorProcessingErr> {
        let Mail { message, counted } = mail;
        drop(counted);
        // Boxed, so that an idle actor does not carry room for its largest handler.
        Box::pin(live.handle(&myself, message)).await;
        Ok(())
    }
}

impl Live {
    async fn handle(&mut self, myself: &ActorRef<Mail>, message: SessionMessage) {
        match message {
            SessionMessage::Open(answer) => answer.send(self.open().await),
            SessionMessage::Read(answer) => answer.send(self.read().await),
            SessionMessage::Peek(answer) => answer.send(Box::pin(self.peek()).await),
            SessionMessage::Tenant(name, answer) => answer.send(Box::pin(self.open_as(name)).await),
            SessionMessage::ReadInTurn(turn, answer) => {
                answer.send(self.require_turn(&turn).await.map(|()| self.journal.engine.clone()));
            }
            SessionMessage::Render(turn, answer) => answer.send(self.render(&turn).await),
            SessionMessage::SetHeader(header, answer) => answer.send(self.set_header(*header).await),
            SessionMessage::BeginTurn(arrival, answer) => answer.send(self.begin_turn(arrival).await),
            SessionMessage::BeginRun(header, words, answer) => {
                answer.send(Box::pin(self.begin_run(*header, words)).await)
            }
            SessionMessage::EndTurn(turn, answer) => answer.send(self.end_turn(&turn).await),
            SessionMessage::Append(turn, arrival, answer) => answer.send(self.append(turn, arrival).await),
            SessionMessage::Abort(turn, partial, answer) => answer.send(Box::pin(self.abort(&turn, partial)).await),
            SessionMessage::Rewind(to, answer) => answer.send(Box::pin(self.journal.rewind(to)).await),
            SessionMessage::Sync(header, history, answer) => answer.send(Box::pin(self.sync(header, &history)).await),
            SessionMessage::Fingerprints(answer) => {
                answer.send(Box::pin(self.journal.client_copy()).await.map(|copy| copy.fingerprints()));
            }
            SessionMessage::BeginCompaction(chosen, answer) => answer.send(self.begin_compaction(&chosen).await),
            SessionMessage::Transact { slow, decide, answer } => answer.send(self.transact(slow, decide).await),
            SessionMessage::CloseAbandoned => {
                // If the store cannot take the closing events now, the next use writes them.
                let _ = self.read().await;
                self.journal.publish();
            }
            SessionMessage::RetireIfIdle if self.slot.queued() > 0 || self.slot.is_busy() => {}
            SessionMessage::RetireIfIdle => self.retire(myself).await,
            SessionMessage::Retire(answer) => {
                self.retire(myself).await;
                answer.send(Ok(()));
            }
            #[cfg(feature = "proxy")]
            SessionMessage::Abandon(answer) => {
                self.journal.close_as(Tenure::Fenced).await;
                answer.send(Ok(()));
            }
            SessionMessage::Redact(redactor, answer) => answer.send(self.journal.redact(&redactor).await),
            SessionMessage::Delete(events, answer) => answer.send(self.delete(events).await),
        }
    }

    async fn open(&mut self) -> Result<(), Error> {
        self.slot.memory().take_back();
        match self.journal.ready().await {
            // Another process has deleted it, which this one did not know until now.
            Err(Error::Store(StoreError::NoSession)) => {
                self.slot.memory().take_back();
                self.journal.ready().await
            }
            outcome => outcome,
        }
    }

    async fn read(&mut self) -> Result<Engine, Error> {
        if let Err(error) = self.journal.ready().await
            && !self.journal.is_loaded()
            && self.slot.memory().tenure != Tenure::Deleted
        {
            return Err(error);
        }
        Ok(self.journal.engine.clone())
    }

    async fn peek(&mut self) -> Result<Engine, Error> {
        let store = &self.slot.environment.store;
        if !self.journal.is_loaded() && store.read(&self.slot.id, 0, 1).await == Err(StoreError::NoSession) {
            return Ok(self.journal.engine.clone());
        }
        self.read().await
    }

    async fn open_as(&mut self, tenant: Arc<str>) -> Result<(), Error> {
        // Opening fences the session's writer and ends its turn, which another tenant must not be able to do.
        if !matches!(self.slot.memory().tenure, Tenure::Writer(_)) {
            match crate::store::load(&*self.slot.environment.store, &self.slot.id).await {
                Ok(view) if view.state().next > 0 && view.tenant() != Some(&tenant) => return Err(Error::WrongTenant),
                Ok(_) | Err(StoreError::NoSession) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.open().await?;
        self.transact(false, Box::new(|engine| Ok(engine.set_tenant(tenant, false)?.0))).await
    }

    async fn require_turn(&mut self, turn: &TurnRef) -> Result<(), Error> {
        let may_be_open = {
            let memory = self.slot.memory();
            memory.tenure != Tenure::Deleted && memory.turn.admits(turn)
        };
        if may_be_open {
            self.journal.ready().await?;
        }
        if may_be_open && self.journal.engine.state().turn == Some(turn.id) { Ok(()) } else { Err(Error::TurnEnded) }
    }

    async fn render(&mut self, turn: &TurnRef) -> Result<Rendered, Error> {
        self.require_turn(turn).await?;
        let (request, sent) = self.journal.engine.request()?;
        self.slot.memory().last_request = Some(sent);
        Ok(Rendered { request, engine: self.journal.engine.clone() })
    }

    async fn transact(&mut self, slow: bool, decide: Decide) -> Result<(), Error> {
        self.journal.ready().await?;
        let events = self.journal.decide(slow, decide).await?;
        self.journal.commit(events).await
    }

    async fn set_header(&mut self, header: Header) -> Result<(), Error> {
        self.journal.ready().await?;
        let engine = &self.journal.engine;
        let slow = engine.cx().sizer.is_slow(header.bytes()) && !engine.has_header(&header);
        self.transact(slow, Box::new(|engine| engine.set_header(header.into()))).await
    }

    async fn begin_turn(&mut self, arrival: Option<Arrival>) -> Result<Claim, Error> {
        self.journal.ready().await?;
        // Refuses a second turn before anything is changed.
        let (resume, id) = self.journal.engine.begin_turn(None)?;
        self.slot.memory().last_request = None;
        // If an earlier attempt got its message into the log, this turn goes on with that.
        match arrival.filter(|arrival| self.already_written(arrival).is_none()) {
            Some(arrival) => self.write(arrival, id + 1, |engine, arrival| engine.begin_turn(Some(arrival))).await?,
            None => self.journal.commit(resume).await?,
        }
        Ok(self.slot.memory().turn.grant(id))
    }

    async fn begin_run(&mut self, header: Header, words: Option<Arrival>) -> Result<Claim, Error> {
        self.journal.ready().await?;
        match self.journal.engine.state() {
            state if state.turn.is_some() => return Err(Error::Busy),
            state if words.is_none() && !state.awaits_reply => return Err(Error::NothingToResume),
            _ => self.set_header(header).await?,
        }
        self.begin_turn(words).await
    }

    async fn end_turn(&mut self, turn: &TurnRef) -> Result<(), Error> {
        match self.require_turn(turn).await {
            Ok(()) => self.journal.commit(vec![EventKind::TurnEnd { outcome: TurnOutcome::Ended }]).await,
            Err(Error::TurnEnded) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn abort(&mut self, turn: &TurnRef, partial: Option<Arrival>) -> Result<(), Error> {
        self.require_turn(turn).await?;
        let request = self.slot.memory().last_request;
        let partial = partial.map(|partial| Arrival { request, ..partial });
        self.transact(true, Box::new(|engine| engine.abort(partial))).await?;
        self.slot.memory().last_request = None;
        Ok(())
    }

    async fn sync(&mut self, header: Arc<Header>, history: &History) -> Result<(Claim, Overlap), Error> {
        let (turn, overlap) = self.journal.sync(header, history).await?;
        let mut memory = self.slot.memory();
        memory.last_request = None;
        memory.unacknowledged = None;
        Ok((memory.turn.grant(turn), overlap))
    }

    async fn append(&mut self, turn: Option<TurnRef>, mut arrival: Arrival) -> Result<Seq, Error> {
        match turn {
            Some(turn) => self.require_turn(&turn).await?,
            None => self.journal.ready().await?,
        }
        if let Some(seq) = self.already_written(&arrival) {
            return Ok(seq);
        }
        let seq = self.journal.engine.state().next;
        let is_reply = arrival.source == Source::Model;
        if is_reply {
            arrival.request = self.slot.memory().last_request;
            let is_unbilled = arrival.request.is_some() && arrival.usage.is_none();
            metrics::counter!("foldlog_unbilled_steps_total").increment(is_unbilled.into());
        }
        self.write(arrival, seq, Engine::append).await?;
        if is_reply {
            self.slot.memory().last_request = None;
        }
        Ok(seq)
    }

    /// The seq of this message, if it is a retry of a write that went through unacknowledged.
    fn already_written(&self, arrival: &Arrival) -> Option<Seq> {
        let (seq, earlier) = self.slot.memory().unacknowledged.take_if(|(_, other)| other.source == arrival.source)?;
        let state = self.journal.engine.state();
        let logged = state.surface.find(seq).filter(|node| node.source == arrival.source)?;
        let is_logged =
            logged.rewrite.is_some() || logged.item.message.json() == state.scrubber().json(earlier.message.json());
        (earlier.message == arrival.message && is_logged).then_some(seq)
    }

    /// Logs a message, which will have `seq`, and remembers it until the store has acknowledged it.
    async fn write(
        &mut self,
        arrival: Arrival,
        seq: Seq,
        decide: fn(&Engine, Arrival) -> Decided<Seq>,
    ) -> Result<(), Error> {
        let slow = self.journal.engine.cx().sizer.is_slow(arrival.message.json().len());
        let pending = (seq, arrival.clone());
        let (events, _) = self.journal.decide(slow, move |engine| decide(engine, arrival)).await?;
        let earlier = self.slot.memory().unacknowledged.replace(pending);
        self.journal.commit(events).await?;
        self.slot.memory().unacknowledged = earlier;
        Ok(())
    }

    async fn begin_compaction(&mut self, chosen: &Chosen) -> Result<Claim, Error> {
        self.journal.ready().await?;
        let (events, id) = self.journal.engine.begin_compaction(chosen)?;
        // Claimed first, so that the lock is never seen without its holder.
        let claim = self.slot.memory().compaction.grant(id);
        self.journal.commit(events).await?;
        Ok(claim)
    }

    async fn delete(&mut self, events: Option<u64>) -> Result<(), Error> {
        let store = &self.slot.environment.store;
        match events {
            None => store.delete(&self.slot.id).await?,
            Some(_) if self.slot.is_busy() => return Err(Error::Busy),
            Some(events) => store.delete_unchanged(&self.slot.id, events).await?,
        }
        self.journal.close_as(Tenure::Deleted).await;
        Ok(())
    }

    async fn retire(&mut self, myself: &ActorRef<Mail>) {
        self.journal.close().await;
        // A sender counts its message before it looks for the actor, so none is lost to this stop.
        let mut address = self.slot.address();
        if self.slot.queued() == 0 {
            address.actor = None;
            myself.stop(None);
        }
    }
}
