//! What only the proxy asks of a session.

use super::{Session, Turn};
use crate::{
    actors::session::SessionMessage,
    engine::{Arrival, Engine, SessionView},
    log::EventKind,
    model::{Charge, Error, Purpose, Seq},
    wire::Request,
};

impl Turn {
    /// The next request as the session stands, with no new fold.
    pub(crate) async fn render(&self) -> Result<Request, Error> {
        let link = self.session().admitted()?;
        Ok(link.ask_retrying(|answer| SessionMessage::Render(self.turn.clone(), answer)).await?.request)
    }

    /// Logs a reply to some other request than the session's. Its usage is billed and teaches the meter nothing,
    /// and its signed thinking is not sent again.
    pub(crate) async fn append_aside(&self, reply: Arrival) -> Result<(), Error> {
        let append = move |engine: &Engine| {
            let charge = reply.usage.map(|usage| Charge::new(Purpose::Step, engine.state().route(), usage));
            let mut events = engine.append_stale(Arrival { usage: None, ..reply })?;
            events.extend(charge.map(|charge| EventKind::Spend(charge.into())));
            Ok((events, ()))
        };
        self.session().admitted()?.transact(true, append).await
    }

    /// Logs a reply as if it answered the session's request. Its usage is of the client's own, so that is only billed.
    pub(crate) async fn append_in_shadow(&self, reply: Arrival) -> Result<(), Error> {
        let usage = reply.usage;
        self.log(Arrival { usage: None, ..reply }).await?;
        let Some(usage) = usage else { return Ok(()) };
        let charge = Charge::new(Purpose::Step, self.session().view().await?.state().route(), usage);
        self.session().log_aside(EventKind::Spend(charge.into())).await
    }
}

impl Session {
    /// Takes over the folds of `parent`, from which it was forked just before `cut`.
    pub(crate) async fn carry_folds(&self, parent: SessionView, cut: Seq) -> Result<(), Error> {
        self.admitted()?.transact(true, move |engine| engine.carry_folds(parent.state(), cut)).await
    }

    /// Makes the runtime forget all that it knows of the session, and write nothing more to it.
    pub(crate) async fn abandon(&self) {
        self.port.coordinator.cancel();
        let link = self.port.link();
        // It fails only if the runtime has stopped.
        let _ = link.ask(SessionMessage::Abandon).await;
        link.send(SessionMessage::RetireIfIdle);
    }
}
