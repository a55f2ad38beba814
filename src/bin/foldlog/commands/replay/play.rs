//! Plays one transcript to a runtime, and sends each step if it is told to.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use foldlog::{
    Error, Forecaster, Preset, Request, Session, SessionId, Turn, Usage,
    provider::{Client, SendError},
    replay::Player,
    report::SessionReport,
    store::{self, MemoryStore, Store, StoreError},
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::{
    args::{PRESETS, name_of},
    terminal::thousands,
    transcript::Setup,
};

pub struct Replayer<'a> {
    pub setup: &'a Setup,
    pub id: &'a SessionId,
    /// Where to send each step.
    pub client: Option<&'a Client>,
}

/// A replay under one preset.
pub struct Played {
    pub preset: Preset,
    pub outcomes: Outcomes,
    pub report: SessionReport,
}

/// What only the host knows of a replay. The rest is in the log.
#[derive(Default, Serialize)]
pub struct Outcomes {
    pub steps: u64,
    pub failed_steps: u64,
    pub first_failure: Option<String>,
}

/// A step's request and the provider's usage, or why the step failed.
type Stepped = Result<(Request, Option<Usage>)>;

impl Replayer<'_> {
    /// Opens the store for a session with no messages. A refusal changes nothing.
    pub async fn open(&self, location: &str) -> Result<Arc<dyn Store>> {
        // Only a runtime can judge the settings, the header and the pins together.
        let (preset, scratch) = (self.setup.preset(), Arc::new(MemoryStore::new()));
        self.setup.host((scratch, self.id), preset, (self.setup.replay_header(preset), None), async |_| Ok(())).await?;

        let store = store::open(location).await?;
        match store::load(&*store, self.id).await {
            Ok(view) if !view.surface().is_empty() => {
                bail!("session `{}` already has messages; choose another with --session", self.id)
            }
            Ok(_) | Err(StoreError::NoSession) => Ok(store),
            Err(error) => Err(error).context(format!("session `{}`", self.id)),
        }
    }

    pub async fn play(&self, preset: Preset, store: Arc<dyn Store>) -> Result<Played> {
        let header = self.setup.replay_header(preset);
        // Steps that are sent have the provider's own figures.
        let forecaster = self.client.is_none().then(|| Forecaster::new(&self.setup.transcript, header.clone()));
        let work = async |session: &Session| self.feed(session, preset, forecaster.as_ref()).await;
        let outcomes = self.setup.host((store.clone(), self.id), preset, (header, forecaster.as_ref()), work).await?;
        Ok(Played { preset, outcomes, report: SessionReport::read(&*store, self.id).await? })
    }

    async fn feed(&self, session: &Session, preset: Preset, forecaster: Option<&Forecaster>) -> Result<Outcomes> {
        let entries = self.setup.transcript.entries_for(preset);
        // It draws itself only on a terminal.
        let progress = ProgressBar::new(entries.iter().filter(|entry| entry.is_step()).count() as u64)
            .with_style(ProgressStyle::with_template("{prefix} preset {wide_bar} step {human_pos} of {human_len}")?)
            .with_prefix(name_of(PRESETS, preset))
            .with_finish(ProgressFinish::AndClear);
        let (mut player, mut outcomes) = (Player::new(session, forecaster), Outcomes::default());
        for entry in entries.iter() {
            if let (Some(clock), Some(time_ms)) = (&self.setup.clock, entry.time_ms) {
                clock.pass(time_ms, session).await;
            }
            if !entry.is_step() {
                player.add(entry).await?;
                continue;
            }
            outcomes.steps += 1;
            match self.step(player.turn().await?, entry.index).await? {
                Ok((request, mut usage)) => {
                    // The recorded reply joins the history, and not the one that the usage was for.
                    usage.iter_mut().for_each(|usage| usage.completion_tokens = preset.measure(&entry.message));
                    player.reply(entry, Some(&request), usage).await?;
                }
                Err(error) => {
                    outcomes.failed_steps += 1;
                    outcomes.first_failure.get_or_insert_with(|| format!("message {}: {error:#}", entry.index));
                    session.note_failed_step(&format!("{error:#}")).await?;
                    player.reply(entry, None, None).await?;
                }
            }
            progress.inc(1);
        }
        player.end().await?;
        Ok(outcomes)
    }

    /// Fails only if the replay cannot go on.
    async fn step(&self, turn: &Turn, index: usize) -> Result<Stepped, Error> {
        loop {
            let request = match turn.pre_step().await {
                Ok(request) => request,
                Err(error @ (Error::Store(_) | Error::Crashed | Error::ShutDown)) => return Err(error),
                Err(error) => return Ok(Err(error.into())),
            };
            let outcome = match self.client {
                Some(client) => match client.send(&request, &[("x-replay-step", &index.to_string())]).await {
                    Ok(reply) => Ok(reply.usage.filter(|usage| usage.prompt_tokens > 0)),
                    Err(SendError::Provider(error)) if turn.request_error(&error).await?.retry => continue,
                    Err(error) => Err(error.into()),
                },
                None if request.is_over() => Err(anyhow!(
                    "a prompt of {} tokens and an output cap of {} do not fit the window",
                    thousands(request.tokens()),
                    thousands(request.max_output().unwrap_or(0)),
                )),
                None => Ok(None),
            };
            return Ok(outcome.map(|usage| (request, usage)));
        }
    }
}
