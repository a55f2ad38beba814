//! A runtime with one session, a scripted summarizer, and the moves of a host.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use foldlog::{
    Api, Builder, CancellationToken, Compaction, Error, Event, EventKind, Header, Message, ProviderError, Request,
    Route, Runtime, Session, Settings, Summarizer, Summary, SummaryCall, SummaryError, ToolCall, Turn, Usage,
    async_trait,
    event::Remedy,
    provider::Profile,
    store::{MemoryStore, Store},
};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::provider::{Provider, Refusal, body_of};

pub const FORMS: [Api; 2] = [Api::OpenAi, Api::Anthropic];

/// Text of this many tokens, by the provider's count and by the real tokenizer's.
pub fn words(tokens: usize) -> String {
    " the".repeat(tokens)
}

/// A unique word.
pub fn marker(number: usize) -> String {
    format!("mark{number}x")
}

pub fn marked(number: usize, tokens: usize) -> String {
    marker(number) + &words(tokens.saturating_sub(3))
}

pub fn markers_in(text: &str) -> Vec<usize> {
    text.split("mark").skip(1).filter_map(|rest| rest.split_once('x')?.0.parse().ok()).collect()
}

/// A reply that calls tools: each an id, a name and arguments.
pub fn calling(api: Api, calls: &[(&str, &str, Value)]) -> Message {
    let call = |(id, name, arguments): &(&str, &str, Value)| match api {
        Api::OpenAi => {
            json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments.to_string() } })
        }
        Api::Responses => {
            json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string() })
        }
        Api::Gemini => json!({ "functionCall": { "id": id, "name": name, "args": arguments } }),
        _ => json!({ "type": "tool_use", "id": id, "name": name, "input": arguments }),
    };
    let calls: Value = calls.iter().map(call).collect();
    let reply = match api {
        Api::OpenAi => json!({ "role": "assistant", "tool_calls": calls }),
        Api::Responses => calls,
        Api::Gemini => json!({ "role": "model", "parts": calls }),
        _ => json!({ "role": "assistant", "content": calls }),
    };
    Message::from_value(&reply).unwrap()
}

pub fn image(api: Api, data: &str) -> Value {
    match api {
        Api::OpenAi => json!({ "type": "image_url", "image_url": { "url": format!("data:image/png;base64,{data}") } }),
        _ => json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": data } }),
    }
}

pub fn overflow() -> ProviderError {
    ProviderError::classify(400, "The input exceeds the context window of this model.")
}

pub fn unavailable() -> SummaryError {
    ProviderError::classify(503, "Service unavailable").into()
}

pub fn never() -> CancellationToken {
    CancellationToken::new()
}

/// Waits for a condition that no event announces. The clock is paused, so this takes no time.
pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..100_000 {
        if holds().await {
            return;
        }
        tokio::time::advance(Duration::from_millis(10)).await;
    }
    panic!("the condition never came to hold");
}

type Writes = Arc<dyn Fn(&SummaryCall) -> Result<Summary, SummaryError> + Send + Sync>;

/// A summarizer behind a strict provider. By default it answers with the markers that it was shown,
/// padded to 200 tokens.
#[derive(Clone)]
pub struct Model {
    pub profile: Profile,
    script: Arc<Mutex<Script>>,
    paused: watch::Sender<bool>,
    started: watch::Sender<usize>,
}

pub struct Script {
    pub provider: Provider,
    pub delay: Duration,
    pub calls: Vec<SummaryCall>,
    /// The bodies of the calls that got a summary.
    pub answered: Vec<String>,
    pub malformed: Vec<String>,
    writes: Writes,
}

impl Model {
    pub fn new(window: u64) -> Self {
        let (calls, answered, malformed) = Default::default();
        let script = Script {
            provider: Provider::new(window),
            delay: Duration::ZERO,
            calls,
            answered,
            malformed,
            writes: Arc::new(Self::echo),
        };
        let (paused, started) = Default::default();
        Self { profile: Profile::new("fake", "model"), script: Arc::new(script.into()), paused, started }
    }

    pub fn echo(call: &SummaryCall) -> Result<Summary, SummaryError> {
        let mut markers = markers_in(&call.request.to_json());
        markers.sort_unstable();
        markers.dedup();
        let text = markers.iter().map(|number| marker(*number) + " ").collect::<String>();
        Ok(Summary::new(text + &words(200usize.saturating_sub(3 * markers.len()))))
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    pub fn writes(&self, writes: impl Fn(&SummaryCall) -> Result<Summary, SummaryError> + Send + Sync + 'static) {
        self.script().writes = Arc::new(writes);
    }

    pub fn says(&self, text: impl Into<String>) {
        let text = text.into();
        self.writes(move |_| Ok(Summary::new(&text)));
    }

    pub fn fails(&self, error: SummaryError) {
        self.writes(move |_| Err(error.clone()));
    }

    pub fn pause(&self, paused: bool) {
        self.paused.send_replace(paused);
    }

    pub fn calls(&self) -> usize {
        *self.started.borrow()
    }

    pub async fn called(&self, times: usize) {
        let mut started = self.started.subscribe();
        let called = tokio::time::timeout(Duration::from_secs(3600), started.wait_for(|calls| *calls >= times));
        called.await.expect("the summarizer was not called").unwrap();
    }

    pub fn last_call(&self) -> SummaryCall {
        self.script().calls.last().unwrap().clone()
    }

    pub fn last_instruction(&self) -> String {
        self.last_call().request.messages().last().unwrap().text()
    }
}

#[async_trait]
impl Summarizer for Model {
    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        self.script().calls.push(call.clone());
        self.started.send_modify(|calls| *calls += 1);
        self.paused.subscribe().wait_for(|paused| !paused).await.unwrap();
        let (provider, delay) = {
            let script = self.script();
            (script.provider, script.delay)
        };
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        match provider.judge(call.request.route().api, &body_of(&call.request)) {
            Ok(_) => {}
            Err(Refusal::Stated(error)) => return Err(error.into()),
            Err(Refusal::Malformed(problem)) => self.script().malformed.push(problem),
        }
        let writes = self.script().writes.clone();
        let summary = writes(&call)?;
        self.script().answered.push(call.request.to_json());
        Ok(summary)
    }
}

/// A window of 10,000 tokens, pressure from 8,000 and a tail of 2,000, unless changed.
#[derive(Clone)]
pub struct Setup {
    pub settings: Settings,
    pub header: Header,
    pub provider: Provider,
    pub model: Model,
    pub store: Arc<dyn Store>,
    build: Arc<dyn Fn(Builder) -> Builder + Send + Sync>,
    summarizes: bool,
}

pub fn route(api: Api, window: u64) -> Route {
    Route::new(api, "fake", "model").window(window)
}

impl Setup {
    pub fn new(api: Api) -> Self {
        Self::sized(api, 10_000).with(|settings| settings.retain_tokens = Some(2000))
    }

    /// The default settings in this window.
    pub fn sized(api: Api, window: u64) -> Self {
        Self {
            settings: Settings::default(),
            header: Header::new(route(api, window)),
            provider: Provider::new(window),
            model: Model::new(window),
            store: Arc::new(MemoryStore::new()),
            build: Arc::new(|builder| builder),
            summarizes: true,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    pub fn reference(mut self) -> Self {
        self.provider.alternates = false;
        self.model.script().provider.alternates = false;
        self.with(|settings| (settings.preset, settings.max_tokens) = (foldlog::Preset::Reference, 600))
    }

    pub fn header(self, change: impl FnOnce(Header) -> Header) -> Self {
        Self { header: change(self.header), ..self }
    }

    /// Changes the provider behind both steps and summaries.
    pub fn provider(mut self, change: impl FnOnce(&mut Provider)) -> Self {
        change(&mut self.provider);
        self.model.script().provider = self.provider;
        self
    }

    pub fn builder(self, build: impl Fn(Builder) -> Builder + Send + Sync + 'static) -> Self {
        Self { build: Arc::new(build), ..self }
    }

    pub fn no_model(self) -> Self {
        Self { summarizes: false, ..self }
    }

    pub async fn start(self) -> Rig {
        let mut builder = (self.build)(Runtime::builder().store(self.store.clone()).settings(self.settings.clone()));
        if self.summarizes {
            builder = builder.summarizer(self.model.clone());
        }
        let runtime = builder.start().await.unwrap();
        Rig::join(self, runtime, "chat").await
    }
}

pub struct Rig {
    pub setup: Setup,
    pub runtime: Runtime,
    pub session: Session,
    pub model: Model,
    pub api: Api,
    /// How many requests the provider has refused as too long.
    pub refused: usize,
    /// The provider's count of the last request.
    pub prompt: u64,
    /// The body of the last request, as text and parsed.
    pub sent: String,
    pub body: Value,
    /// Numbers the markers and the ids of calls.
    pub serial: usize,
}

impl Rig {
    pub async fn new() -> Self {
        Setup::new(Api::OpenAi).start().await
    }

    async fn join(setup: Setup, runtime: Runtime, id: &str) -> Self {
        let session = runtime.session(id).await.unwrap();
        session.set_header(setup.header.clone()).await.unwrap();
        let (model, api) = (setup.model.clone(), setup.header.route().api);
        Self {
            setup,
            runtime,
            session,
            model,
            api,
            refused: 0,
            prompt: 0,
            sent: String::new(),
            body: Value::Null,
            serial: 0,
        }
    }

    /// Another session of the same runtime.
    pub async fn neighbour(&self, id: &str) -> Self {
        Self::join(self.setup.clone(), self.runtime.clone(), id).await
    }

    pub async fn reopen(&mut self) {
        self.runtime.shutdown().await;
        let fresh = self.setup.clone().start().await;
        (self.runtime, self.session) = (fresh.runtime.clone(), fresh.session.clone());
    }

    pub fn next_marked(&mut self, tokens: usize) -> String {
        self.serial += 1;
        marked(self.serial - 1, tokens)
    }

    /// Logs marked messages with no step, the user's and the model's in turn.
    pub async fn load(&mut self, messages: usize, tokens: usize) {
        for index in 0..messages {
            let text = self.next_marked(tokens);
            self.session
                .append(if index % 2 == 0 { Message::user(text) } else { Message::assistant(text) })
                .await
                .unwrap();
        }
    }

    pub async fn turn(&self, text: impl Into<Message>) -> Turn {
        self.session.begin_turn(text).await.unwrap()
    }

    /// The request that the provider accepted, after any overflows.
    pub async fn try_step(&mut self, turn: &Turn) -> Result<Request, Error> {
        loop {
            let request = turn.pre_step().await?;
            self.sent = request.to_json();
            self.body = serde_json::from_str(&self.sent).unwrap();
            match self.setup.provider.judge(self.api, &self.body) {
                Ok(prompt) => {
                    self.prompt = prompt;
                    return Ok(request);
                }
                Err(Refusal::Malformed(problem)) => panic!("malformed request in {:?} form: {problem}", self.api),
                Err(Refusal::Stated(error)) => {
                    self.refused += 1;
                    let recovery = turn.request_error(&error).await?;
                    if !recovery.retry {
                        return Err(recovery.error.unwrap_or(Error::Backend(format!("no retry after: {error}"))));
                    }
                }
            }
        }
    }

    /// The body of the accepted request.
    pub async fn step(&mut self, turn: &Turn) -> String {
        self.try_step(turn).await.unwrap();
        self.sent.clone()
    }

    /// The same once any background summary that the step starts has landed.
    pub async fn settled_step(&mut self, turn: &Turn) -> String {
        self.step(turn).await;
        self.session.settle().await;
        self.step(turn).await
    }

    pub async fn reply(&self, turn: &Turn, reply: Message) {
        let usage = self.setup.provider.reports_usage.then(|| Usage::new(self.prompt, 1));
        turn.append_reply(reply, usage).await.unwrap();
    }

    /// A whole turn of one step. Returns its request.
    pub async fn chat(&mut self, text: impl Into<Message>, reply: &str) -> String {
        let turn = self.turn(text).await;
        let sent = self.step(&turn).await;
        self.reply(&turn, Message::assistant(reply)).await;
        turn.end().await.unwrap();
        self.session.settle().await;
        sent
    }

    /// Whether the session has had this many compactions. It fails a test whose loop would otherwise never end.
    pub async fn has_compacted(&self, times: u64) -> bool {
        let status = self.session.status().await.unwrap();
        assert!(status.next_seq < 2000, "only {} compactions in {} events", status.compactions, status.next_seq);
        status.compactions >= times
    }

    /// Logs a reply with one call, which is left unanswered.
    pub async fn call(&mut self, turn: &Turn, name: &str, arguments: Value) -> ToolCall {
        self.serial += 1;
        let reply = calling(self.api, &[(&format!("call{}", self.serial), name, arguments)]);
        self.reply(turn, reply.clone()).await;
        reply.calls().remove(0)
    }

    /// A step whose reply calls a tool, and the result. Returns the step's request.
    pub async fn use_tool(&mut self, turn: &Turn, name: &str, arguments: Value, result: &str) -> String {
        let sent = self.step(turn).await;
        let call = self.call(turn, name, arguments).await;
        turn.append(Message::tool_result(self.api, &call.id, result)).await.unwrap();
        sent
    }

    /// A step whose reply calls one of foldlog's tools. Returns the tool's answer.
    pub async fn ask(&mut self, turn: &Turn, name: &str, arguments: Value) -> String {
        self.step(turn).await;
        let call = self.call(turn, name, arguments).await;
        let result = turn.dispatch(&call).await.unwrap().unwrap();
        turn.append(result.clone()).await.unwrap();
        result.text()
    }

    pub async fn compact(&self) -> Compaction {
        self.session.compact_now(&never()).await.unwrap().unwrap()
    }

    pub async fn tokens(&self) -> u64 {
        self.session.status().await.unwrap().tokens
    }

    pub async fn compactions(&self) -> u64 {
        self.session.status().await.unwrap().compactions
    }

    /// The body that the next step would have if nothing were done first.
    pub async fn surface(&self) -> String {
        self.session.view().await.unwrap().request().unwrap().to_json()
    }

    pub async fn events(&self) -> Vec<Event> {
        let events = foldlog::store::events(&*self.setup.store, self.session.id(), 0);
        futures_util::TryStreamExt::try_collect(events).await.unwrap()
    }

    pub async fn count(&self, name: &str) -> usize {
        self.events().await.iter().filter(|event| event.kind.name() == name).count()
    }

    pub async fn remedies(&self, is_wanted: impl Fn(&Remedy) -> bool) -> usize {
        self.events()
            .await
            .iter()
            .filter(|event| matches!(&event.kind, EventKind::Remedy(remedy) if is_wanted(remedy)))
            .count()
    }

    /// Why each failed compaction failed.
    pub async fn failures(&self) -> Vec<String> {
        let reason = |event: Event| if let EventKind::CompactionEnd { error, .. } = event.kind { error } else { None };
        self.events().await.into_iter().filter_map(reason).collect()
    }

    /// Asserts that each of the markers so far is on the surface or was shown to the summarizer.
    pub async fn assert_none_dropped(&self, markers: usize) {
        let seen = markers_in(&(self.surface().await + &self.model.script().answered.concat()));
        assert_eq!((0..markers).filter(|number| !seen.contains(number)).collect::<Vec<_>>(), [0; 0]);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let malformed = self.model.script().malformed.clone();
        assert!(malformed.is_empty() || std::thread::panicking(), "malformed summary requests: {malformed:?}");
    }
}
