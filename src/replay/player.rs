//! Plays a transcript's messages to a session of a runtime, as the host that recorded them would have.

use super::{Forecaster, TranscriptEntry};
use crate::{
    actors::{Session, Turn},
    log::Note,
    model::{Error, Role, Usage},
    wire::Request,
};

/// Logs a transcript's entries in a session, and keeps track of the turns, which a transcript does not mark.
///
/// For an entry that [is a step](TranscriptEntry::is_step), ask the [`turn`](Self::turn) for its request, and then log
/// the [`reply`](Self::reply). Give any other entry to [`add`](Self::add).
#[derive(Debug)]
pub struct Player<'a> {
    session: &'a Session,
    forecaster: Option<&'a Forecaster>,
    turn: Option<Turn>,
}

impl<'a> Player<'a> {
    /// With a forecaster, whose header and counter the session must have, its costs come out as that one's estimate.
    pub fn new(session: &'a Session, forecaster: Option<&'a Forecaster>) -> Self {
        Self { session, forecaster, turn: None }
    }

    /// The open turn. A transcript may have steps with no words of the user's before them.
    pub async fn turn(&mut self) -> Result<&Turn, Error> {
        let turn = match self.turn.take() {
            Some(turn) => turn,
            None => self.session.resume_turn().await?,
        };
        Ok(self.turn.insert(turn))
    }

    /// Logs an entry, and makes no request for it.
    pub async fn add(&mut self, entry: &TranscriptEntry) -> Result<(), Error> {
        let message = entry.message.clone();
        match message.role() {
            _ if entry.injected => self.session.inject(message).await.map(drop),
            Role::Assistant | Role::Tool => self.turn().await?.append(message).await.map(drop),
            _ if self.session.view().await?.state().begins_turn(&message) => {
                self.end().await?;
                self.turn = Some(self.session.begin_turn(message).await?);
                Ok(())
            }
            _ => self.session.steer(message).await.map(drop),
        }
    }

    /// Logs a step's recorded reply. `request` is what it answers, unless the step has failed, and `usage` is what a
    /// provider has just reported for that.
    pub async fn reply(
        &mut self,
        reply: &TranscriptEntry,
        request: Option<&Request>,
        usage: Option<Usage>,
    ) -> Result<(), Error> {
        let note = match self.forecaster {
            Some(forecaster) => forecaster.note(self.session.view().await?.state().lead.rules.preset, reply, request),
            None => reply.note(request.is_none()),
        };
        if note != Default::default() {
            self.session.log_aside(note.event()).await?;
        }
        self.turn().await?.append_reply(reply.message.clone(), usage).await.map(drop)
    }

    /// Ends the open turn, if there is one.
    pub async fn end(&mut self) -> Result<(), Error> {
        match self.turn.take() {
            Some(turn) => turn.end().await,
            None => Ok(()),
        }
    }
}
