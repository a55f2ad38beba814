//! From flags and files to a running session: the transcript, the settings, the route and the model.

use std::{env, fs::File, io::Read, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use foldlog::{
    Api, Forecaster, Header, ModelTool, Preset, Route, Runtime, Session, SessionId, Settings, Transcript, limits,
    provider::{Client, HttpSummarizer},
    store::Store,
};

use super::{
    TranscriptArgs,
    clock::{Clock, Timed},
    files,
};
use crate::{
    args::{APIS, name_of},
    settings_file,
    terminal::{self, thousands},
};

const DEFAULT_WINDOW: u64 = 128_000;

/// What a transcript is read for.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadFor {
    /// A replay that sends no steps. It stays in the transcript's form, and `--api` is only the summarizer's.
    Replay,
    /// A replay that sends each step, in the form of `--api`.
    Send,
    /// The estimate for one of a folder's logs.
    Estimate,
    /// One compaction, which is printed in the form of `--api`.
    Compact,
}

/// Everything that was read and checked before a store is touched.
pub struct Setup {
    pub transcript: Transcript,
    route: Route,
    /// The header, without foldlog's tools.
    header: Header,
    /// The endpoint at `--base-url`.
    pub client: Option<Client>,
    /// The transcript's time, if it has times.
    pub clock: Option<Clock>,
    settings: Settings,
    keeps_safe_points: bool,
    pins: Vec<String>,
}

impl Setup {
    /// `system` is a file that opens the system prompt.
    pub fn read(args: &TranscriptArgs, system: Option<&Path>, purpose: ReadFor) -> Result<Self> {
        Self::read_file(args.transcript.as_deref().context("name a transcript")?, args, system, purpose)
    }

    /// The same, for the transcript at `path`.
    pub fn read_file(path: &Path, args: &TranscriptArgs, system: Option<&Path>, purpose: ReadFor) -> Result<Self> {
        let mut settings = settings_file::load(args.config.as_deref())?;
        // Settings that were written for the reference say themselves whether its plugin's safe points are on.
        let keeps_safe_points = settings.preset == Preset::Reference;
        settings.preset = args.preset.unwrap_or(settings.preset);
        let mut transcript = files::read(path)?;
        if let Some(path) = system {
            transcript =
                transcript.with_system(read_text(path).with_context(|| format!("--system {}", path.display()))?);
        }
        for (what, count) in transcript.left_out().filter(|_| purpose != ReadFor::Estimate) {
            terminal::stderr(format!("note: left out {what}: {}", thousands(count as u64)));
        }
        // Of a folder's many logs, only damage is worth a note.
        for (what, count) in transcript.lost().filter(|_| purpose == ReadFor::Estimate) {
            terminal::stderr(format!("note: {}: left out {what}: {}", path.display(), thousands(count as u64)));
        }

        let api = args.api.or(transcript.api()).unwrap_or_default();
        let stays_in_form = matches!(purpose, ReadFor::Replay | ReadFor::Estimate);
        let form = if stays_in_form { transcript.api().unwrap_or(api) } else { api };
        let api_name = name_of(APIS, api);
        let model = args.model.as_deref().or(transcript.model());
        ensure!(model.is_some() || args.base_url.is_none(), "the transcript names no model, so give --model");
        let model = model.unwrap_or("unknown");

        // There is one provider here, so it goes by whatever name the settings know it by.
        let policy = settings.model_policies.iter().find(|policy| policy.model == model);
        let named = policy.map(|policy| policy.provider.as_str()).or(settings.summarization_provider.as_deref());
        let mut route = Route::new(form, named.filter(|name| !name.is_empty()).unwrap_or(api_name), model);
        route.max_output = args.max_output;
        let own_window = settings.model(&route).window.filter(|_| is_billed(&transcript));
        let window = args.window.or(own_window).unwrap_or(DEFAULT_WINDOW);
        args.check_cap(window)?;
        route.window = Some(window);

        let key = env::var("FOLDLOG_API_KEY").or_else(|_| env::var(key_variable(api)));
        let client =
            args.base_url.as_ref().map(|url| Client::new(api, url)?.key(&key.unwrap_or_default())).transpose()?;
        let header = header(&transcript, route.clone(), purpose)?;
        let clock = Clock::of(&transcript);
        Ok(Self { transcript, route, header, client, clock, settings, keeps_safe_points, pins: args.pin.clone() })
    }

    /// The preset that the flags or the settings ask for.
    pub fn preset(&self) -> Preset {
        self.settings.preset
    }

    pub fn window(&self) -> u64 {
        self.route.window.unwrap_or_default()
    }

    /// Whether the transcript has what its provider billed.
    pub fn is_billed(&self) -> bool {
        is_billed(&self.transcript)
    }

    /// The settings under one preset. The reference is set up as its own agent is, with the pruner and no
    /// safe points, and with a cap on summaries that a small window has room for.
    pub fn settings(&self, preset: Preset) -> Settings {
        let mut settings = self.settings.clone();
        settings.preset = preset;
        // The one URL stands for every provider.
        let policies = settings.model_policies.iter_mut().map(|policy| &mut policy.summarization_provider);
        for provider in policies.chain([&mut settings.summarization_provider]).flatten().filter(|name| !name.is_empty())
        {
            provider.clone_from(&self.route.provider);
        }
        if preset == Preset::Reference {
            let most = (self.window() / 8).max(1);
            settings.pruner.get_or_insert_default();
            if !self.keeps_safe_points {
                settings.safe_point_ratio = None;
            }
            settings.max_tokens = settings.max_tokens.min(most);
            for policy in &mut settings.model_policies {
                policy.max_tokens = policy.max_tokens.map(|cap| cap.min(most));
            }
        }
        settings
    }

    pub fn header(&self, tools: &[ModelTool]) -> Header {
        self.header.clone().model_tools(tools)
    }

    /// The default preset's placeholders name the recall tools, so it offers them.
    pub fn replay_header(&self, preset: Preset) -> Header {
        self.header(if preset == Preset::Reference { &[] } else { ModelTool::RECALL })
    }

    /// Starts a runtime, and hands `work` a session that has its header and pins, and that counts as any
    /// forecaster does. The runtime is shut
    /// down whatever happens, Ctrl-C included, so that a store's lease is not left to lapse.
    pub async fn host<T>(
        &self,
        (store, id): (Arc<dyn Store>, &SessionId),
        preset: Preset,
        (header, forecaster): (Header, Option<&Forecaster>),
        work: impl AsyncFnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        let mut builder = Runtime::builder().store(store).settings(self.settings(preset));
        if let Some(counter) = forecaster.and_then(|forecaster| forecaster.counter(preset)) {
            builder = builder.counter(counter);
        }
        let header = forecaster.map_or(header, |forecaster| forecaster.header().clone());
        let clock = self.clock.as_ref().map(Clock::rewound);
        if let Some(clock) = clock.clone() {
            builder = builder.clock(move || clock.now_ms());
        }
        if let Some(client) = self.client.clone() {
            let summarizer = HttpSummarizer::with_client(client, &self.route.model).provider(&self.route.provider);
            builder = match clock {
                Some(clock) => builder.summarizer(Timed(summarizer, clock)),
                None => builder.summarizer(summarizer),
            };
        }
        let runtime = builder.start().await?;
        let hosted = async {
            let session = runtime.session(id).await?;
            session.set_header(header).await?;
            for pin in &self.pins {
                session.pin_text(pin).await.context("--pin")?;
            }
            work(&session).await
        };
        let outcome = tokio::select! {
            outcome = hosted => outcome,
            Ok(()) = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
        };
        runtime.shutdown().await;
        outcome
    }
}

fn is_billed(transcript: &Transcript) -> bool {
    transcript.entries().iter().any(|entry| entry.usage.is_some_and(|usage| usage.prompt_tokens > 0))
}

fn key_variable(api: Api) -> &'static str {
    match api {
        Api::Anthropic => "ANTHROPIC_API_KEY",
        Api::Gemini => "GEMINI_API_KEY",
        _ => "OPENAI_API_KEY",
    }
}

/// A body's further fields, such as `thinking`, go with each step that is sent in its own form.
fn header(transcript: &Transcript, route: Route, purpose: ReadFor) -> Result<Header> {
    let same_form = match transcript.api() {
        Some(api) => api == route.api,
        None => matches!(route.api, Api::OpenAi | Api::Anthropic),
    };
    let mut header = transcript.header(route);
    if !same_form {
        let names: Vec<_> = transcript.fields().map(|(name, _)| name).collect();
        if !names.is_empty() {
            terminal::stderr(format!("note: left out fields of the other API: {}", names.join(", ")));
        }
        return Ok(header.translating());
    }
    if purpose == ReadFor::Send {
        for (name, json) in transcript.fields() {
            header = header.field(name, serde_json::from_str::<serde_json::Value>(json)?)?;
        }
    }
    Ok(header)
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limits::MESSAGE_BYTES.max as u64 + 1).read_to_end(&mut bytes)?;
    limits::MESSAGE_BYTES.check(bytes.len())?;
    let text = String::from_utf8(bytes).context("not UTF-8 text; save the file as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    ensure!(!text.trim().is_empty(), "the file is empty");
    Ok(text)
}
