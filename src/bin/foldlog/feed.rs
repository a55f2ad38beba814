//! Plays a transcript's messages to a session, as the host that recorded them would have.

use std::collections::HashMap;

use foldlog::{Error, Message, Preset, Role, Session, TranscriptEntry, Turn, Usage};

const STAND_IN: &str = "Interrupted.";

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
    fn of(entry: &TranscriptEntry) -> Self {
        let message = entry.message.clone();
        match message.role() {
            Role::Assistant => Self::Step(entry.index, message),
            Role::Tool => Self::Input(Input::Result(message)),
            _ if entry.injected => Self::Input(Input::Context(message)),
            _ => Self::Input(Input::User(message)),
        }
    }
}

pub fn cues(entries: &[TranscriptEntry], preset: Preset) -> Vec<Cue> {
    match preset {
        Preset::Reference => paired(entries),
        _ => entries.iter().map(Cue::of).collect(),
    }
}

/// The `reference` preset repairs no request, because the agent loop that it was made for answers every
/// call before the next step. So results move up to their calls, a call with none gets a stand-in, and
/// a result with no call, which that loop could not have logged, is left out.
fn paired(entries: &[TranscriptEntry]) -> Vec<Cue> {
    // From the end, so that a result goes to the latest reply before it that used its id.
    let mut unclaimed: HashMap<&str, Vec<usize>> = HashMap::new();
    let mut claimed = vec![false; entries.len()];
    let mut cues = Vec::new();
    for (position, entry) in entries.iter().enumerate().rev() {
        if entry.message.role() == Role::Tool {
            entry.message.answers().for_each(|id| unclaimed.entry(id).or_default().push(position));
            continue;
        }
        let (mut results, mut stand_ins) = (Vec::new(), Vec::new());
        for call in entry.message.calls() {
            match unclaimed.get_mut(call.id.as_str()).and_then(Vec::pop) {
                Some(result) if std::mem::replace(&mut claimed[result], true) => {}
                Some(result) => results.push(result),
                None => {
                    stand_ins.push(Message::tool_error(entry.message.api().unwrap_or_default(), &call.id, STAND_IN))
                }
            }
        }
        results.sort_unstable();
        cues.extend(results.into_iter().rev().map(|result| Cue::of(&entries[result])));
        cues.extend(stand_ins.into_iter().rev().map(|stand_in| Cue::Input(Input::Context(stand_in))));
        cues.push(Cue::of(entry));
    }
    cues.reverse();
    cues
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
