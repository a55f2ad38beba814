//! `foldlog replay`: each recorded reply is a step, for which the runtime makes a request.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use foldlog::{
    Error, Preset, Request, Session, SessionId, Turn, Usage,
    provider::{Client, SendError},
    store::{self, MemoryStore, Store, StoreError},
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{
    args::{PRESETS, Replay, name_of},
    costs::Costs,
    estimate::Estimator,
    feed::{Cue, Feeder},
    history::History,
    page,
    report::{self, Report, Tally},
    saving::{self, Saving},
    setup::{Purpose, Setup},
    terminal::{self, counted, thousands},
};

pub async fn run(args: Replay) -> Result<()> {
    let Some(file) = args.conversation.file() else { return saving::of_folder(&args) };
    let purpose = if args.send { Purpose::Send } else { Purpose::Replay };
    let setup = Setup::read(&args.conversation, args.system.as_deref(), purpose)?;
    let id = args.session.clone().unwrap_or_else(|| named_after(file));
    if let Some(path) = &args.html {
        let inputs = [Some(file), args.conversation.config.as_deref(), args.system.as_deref()];
        page::check_destination(path, inputs.into_iter().flatten().chain(args.store.as_deref().map(Path::new)))?;
    }
    let player =
        Player { setup: &setup, id: &id, client: setup.client.as_ref().filter(|_| args.send), estimates: args.compare };
    let store = match &args.store {
        Some(location) => player.open(location).await?,
        None => Arc::new(MemoryStore::new()),
    };

    let (mut report, history) = player.play(setup.preset(), store.clone()).await?;
    if args.store.is_some() && setup.clock.is_some() {
        store::mark_imported(&*store, &id).await?;
    }
    // With --send, the provider's own figures are on the session's bill.
    report.saving = if args.send { None } else { Saving::of(&setup)? };
    report.costs = report.costs.beside_the_bill(&setup, report.saving)?;
    if let Some(path) = &args.html {
        page::write(path, &id, &history, &report.costs)?;
    }
    let mut compared = Vec::new();
    for (_, preset) in PRESETS.iter().filter(|_| args.compare) {
        compared.push(match *preset == setup.preset() {
            true => report.clone(),
            false => player.play(*preset, Arc::new(MemoryStore::new())).await?.0,
        });
    }
    match (args.json, args.compare) {
        (true, _) => report::print_json(&report, &compared)?,
        (false, true) => report::print_comparison(&compared)?,
        (false, false) => report::print(&report, &history)?,
    }

    let Tally { steps, failed_steps, first_failure: Some(first), .. } = report.tally else { return Ok(()) };
    ensure!(failed_steps < steps, "every step failed, the first at {first}");
    terminal::aside(format!(
        "warning: {} of {} failed, the first at {first}",
        thousands(failed_steps),
        counted(steps, "step")
    ));
    Ok(())
}

fn named_after(transcript: &Path) -> SessionId {
    let name = transcript.file_stem().filter(|stem| *stem != "-").and_then(|stem| stem.to_str()?.parse().ok());
    name.unwrap_or_else(|| SessionId::new("transcript").expect("a valid id"))
}

struct Player<'a> {
    setup: &'a Setup,
    id: &'a SessionId,
    /// Where to send each step.
    client: Option<&'a Client>,
    estimates: bool,
}

/// How a step went: its last request, if it got one, and the provider's usage or why it failed.
type Stepped = (Option<Request>, Result<Option<Usage>>);

impl Player<'_> {
    /// Opens the store for a session with no messages. A refusal changes nothing.
    async fn open(&self, location: &str) -> Result<Arc<dyn Store>> {
        // Only a runtime can judge the settings, the header and the pins together.
        let (preset, scratch) = (self.setup.preset(), Arc::new(MemoryStore::new()));
        self.setup.host((scratch, self.id), preset, self.setup.replay_header(preset), async |_| Ok(())).await?;

        let store = store::open(location).await?;
        match store::load(&*store, self.id).await {
            Ok(view) if !view.surface().is_empty() => {
                bail!("session `{}` already has messages; choose another with --session", self.id)
            }
            Ok(_) | Err(StoreError::NoSession) => Ok(store),
            Err(error) => Err(error).context(format!("session `{}`", self.id)),
        }
    }

    async fn play(&self, preset: Preset, store: Arc<dyn Store>) -> Result<(Report, History)> {
        let mut estimator = self.estimates.then(|| Estimator::new(self.setup.tariff()));
        let work = async |session: &Session| self.feed(session, preset, estimator.as_mut()).await;
        let tally = self.setup.host((store.clone(), self.id), preset, self.setup.replay_header(preset), work).await?;
        let history = History::read(&*store, self.id).await?;
        let estimate = estimator.map(|estimator| estimator.finish(&history));
        let costs = Costs::of(&history, &self.setup.settings(preset));
        Ok((Report::new(self.id, preset, self.setup.window(), tally, &history, costs, estimate), history))
    }

    async fn feed(&self, session: &Session, preset: Preset, mut estimator: Option<&mut Estimator>) -> Result<Tally> {
        let entries = self.setup.transcript.entries_for(preset);
        let cues: Vec<_> = entries.iter().map(Cue::of).collect();
        // It draws itself only on a terminal.
        let progress = ProgressBar::new(cues.iter().filter(|cue| matches!(cue, Cue::Step(..))).count() as u64)
            .with_style(ProgressStyle::with_template("{prefix} preset {wide_bar} step {human_pos} of {human_len}")?)
            .with_prefix(name_of(PRESETS, preset))
            .with_finish(ProgressFinish::AndClear);
        let (mut feeder, mut tally) = (Feeder::new(session), Tally::default());
        for (entry, cue) in entries.iter().zip(cues) {
            if let (Some(clock), Some(time_ms)) = (&self.setup.clock, entry.time_ms) {
                clock.pass(time_ms, session).await;
            }
            let (index, reply) = match cue {
                Cue::Step(index, reply) => (index, reply),
                Cue::Input(input) => {
                    feeder.input(input).await?;
                    continue;
                }
            };
            let (request, outcome) = self.step(feeder.turn().await?, index).await?;
            if let (Some(estimator), Some(request)) = (&mut estimator, &request) {
                estimator.count(request);
            }
            if let Err(error) = &outcome {
                session.note_failed_step(&format!("{error:#}")).await?;
            }
            let mut usage = tally.count(index, outcome);
            // The recorded reply joins the history, and not the one that the usage was for.
            if let Some(usage) = &mut usage {
                usage.completion_tokens = preset.measure(&reply);
            }
            feeder.reply(reply, usage).await?;
            progress.inc(1);
        }
        feeder.end().await?;
        Ok(tally)
    }

    /// Fails only if the replay cannot go on.
    async fn step(&self, turn: &Turn, index: usize) -> Result<Stepped, Error> {
        loop {
            let request = match turn.pre_step().await {
                Ok(request) => request,
                Err(error @ (Error::Store(_) | Error::Crashed | Error::ShutDown)) => return Err(error),
                Err(error) => return Ok((None, Err(error.into()))),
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
            return Ok((Some(request), outcome));
        }
    }
}
