//! Plays a transcript's messages to a session, as the host that recorded them would have.

use foldlog::{Error, Message, Preset, Role, Session, Transcript, TranscriptEntry, Turn, Usage};

/// One thing for the host to do.
pub enum Cue {
    /// Ask the model, and get this reply, which has this index in the file.
    Step(usize, Message),
    Input(Input),
}

/// A message that is not the model's.
pub enum Input {
    User(Message),
    Result(Message),
    Context(Message),
}

impl Cue {
    pub fn of(entry: &TranscriptEntry) -> Self {
        let message = entry.message.clone();
        match message.role() {
            Role::Assistant => Self::Step(entry.index, message),
            _ if entry.injected => Self::Input(Input::Context(message)),
            Role::Tool => Self::Input(Input::Result(message)),
            _ => Self::Input(Input::User(message)),
        }
    }
}

pub fn cues(transcript: &Transcript, preset: Preset) -> Vec<Cue> {
    transcript.entries_for(preset).iter().map(Cue::of).collect()
}

/// Keeps track of turns, which a transcript does not mark.
pub struct Feeder<'a> {
    session: &'a Session,
    turn: Option<Turn>,
    /// Whether the agent is waiting for the user: at the start, and after a reply with no calls.
    idle: bool,
}

impl<'a> Feeder<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, turn: None, idle: true }
    }

    /// The open turn. A transcript may have steps with no request before them.
    pub async fn turn(&mut self) -> Result<&Turn, Error> {
        let turn = match self.turn.take() {
            Some(turn) => turn,
            None => self.session.resume_turn().await?,
        };
        Ok(self.turn.insert(turn))
    }

    pub async fn input(&mut self, input: Input) -> Result<(), Error> {
        match input {
            Input::User(message) if self.idle => {
                self.end().await?;
                (self.turn, self.idle) = (Some(self.session.begin_turn(message).await?), false);
                Ok(())
            }
            Input::User(message) => self.session.steer(message).await.map(drop),
            Input::Result(message) => self.turn().await?.append(message).await.map(drop),
            Input::Context(message) => self.session.inject(message).await.map(drop),
        }
    }

    pub async fn reply(&mut self, message: Message, usage: Option<Usage>) -> Result<(), Error> {
        self.idle = message.calls().is_empty();
        self.turn().await?.append_reply(message, usage).await.map(drop)
    }

    pub async fn end(&mut self) -> Result<(), Error> {
        match self.turn.take() {
            Some(turn) => turn.end().await,
            None => Ok(()),
        }
    }
}
