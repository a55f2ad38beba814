//! Seeded sessions that change form at any point, against a strict provider of each form.
//!
//! `FOLDLOG_SEEDS` sets how many. With `FOLDLOG_BODIES`, a folder, the bodies are saved there too.

use std::{
    collections::HashSet,
    io::Write,
    path::Path,
    sync::{Arc, Mutex},
};

use fastrand::Rng;
use foldlog::{
    Api, EventKind, Message, Request, Rewrite, Runtime, Session, Summarizer, Summary, SummaryCall, SummaryError, Turn,
    async_trait,
    provider::Profile,
    store::{self, MemoryStore},
};
use futures_util::TryStreamExt;
use serde_json::Value;

use crate::{
    FORMS,
    model::{self, Says},
    strict,
};

const WINDOW: u64 = 12_000;
const TURNS: usize = 14;

/// What the providers have seen, over all seeds.
#[derive(Default)]
struct Seen {
    steps: usize,
    faults: Vec<String>,
    changes: HashSet<(Api, Api)>,
    summarized: HashSet<Api>,
    masked: HashSet<Api>,
    shortened: HashSet<Api>,
}

#[derive(Clone, Default)]
struct Providers(Arc<Mutex<Seen>>);

impl Providers {
    fn receive(&self, request: &Request) -> Value {
        let api = request.route().api;
        let text = request.to_json();
        let body = serde_json::from_str(&text).unwrap();
        let mut seen = self.0.lock().unwrap();
        seen.faults.extend(strict::judge(api, &body).err().map(|fault| format!("{api:?}: {fault}")));
        // A span that is sent as text, in one message, quotes its reasoning.
        let leaks =
            |other: &Api| *other != api && request.messages().len() > 1 && text.contains(&model::thought(*other));
        seen.faults
            .extend(FORMS.into_iter().filter(leaks).map(|other| format!("{api:?} was sent {other:?}'s thinking")));
        if let Some(folder) = std::env::var_os("FOLDLOG_BODIES") {
            let path = Path::new(&folder).join(format!("{api:?}.jsonl").to_lowercase());
            writeln!(std::fs::File::options().create(true).append(true).open(path).unwrap(), "{text}").unwrap();
        }
        body
    }
}

#[async_trait]
impl Summarizer for Providers {
    fn profile(&self) -> Profile {
        Profile::new("mock", "model")
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        self.receive(&call.request);
        self.0.lock().unwrap().summarized.insert(call.request.route().api);
        Ok(Summary::new(" the".repeat(150)))
    }
}

struct Host {
    rng: Rng,
    session: Session,
    providers: Providers,
    api: Api,
    /// The form that the header's tools were written in.
    first: Api,
    serial: usize,
}

impl Host {
    fn words(&mut self) -> String {
        let tokens = match self.rng.u8(..40) {
            0 => 14_000,
            1..16 => self.rng.usize(300..1200),
            _ => self.rng.usize(1..40),
        };
        " the".repeat(tokens)
    }

    async fn maybe_change_form(&mut self) {
        if self.rng.u8(..6) > 0 {
            return;
        }
        let to = FORMS[self.rng.usize(..FORMS.len())];
        self.providers.0.lock().unwrap().changes.insert((self.api, to));
        self.api = to;
        let header = model::header(self.first, WINDOW).with_route(model::route(to, WINDOW));
        self.session.set_header(header).await.unwrap();
    }

    async fn turn(&mut self, number: usize) {
        let asked = format!("Question {number}.");
        let message = match self.rng.u8(..4) {
            0 => model::user_with(self.api, &asked, model::media(self.api, self.rng.bool())),
            _ => Message::user(&asked),
        };
        let turn = self.session.begin_turn(message).await.unwrap();
        for step in (0..self.rng.usize(1..6)).rev() {
            self.maybe_change_form().await;
            if self.rng.u8(..12) == 0 {
                self.session.inject(Message::system("It is noon.")).await.unwrap();
            }
            let request = turn.pre_step().await.unwrap();
            assert!(request.to_json().contains(&asked) && !request.is_over());
            let body = self.providers.receive(&request);
            self.providers.0.lock().unwrap().steps += 1;
            self.reply(&turn, &body, step > 0).await;
            self.session.settle().await;
        }
        turn.end().await.unwrap();
    }

    async fn reply(&mut self, turn: &Turn, body: &Value, goes_on: bool) {
        self.serial += 1;
        let calls = if goes_on { self.rng.usize(..4) } else { 0 };
        let says = Says {
            serial: self.serial,
            reasons: self.rng.bool(),
            text: (calls == 0 || self.rng.bool()).then(|| self.words()),
            calls: (0..calls).map(|_| self.words()).collect(),
            variant: self.rng.usize(..84),
        };
        let reply = says.reply(self.api, body);
        turn.append(reply.clone()).await.unwrap();
        self.maybe_change_form().await;
        let mut calls = reply.calls();
        self.rng.shuffle(&mut calls);
        for call in calls {
            let text = self.words();
            let result = match self.rng.u8(..12) {
                0 => continue,
                1 => Message::tool_error(self.api, &call.id, text),
                2 => Message::tool_result(self.api, "stray", text),
                3 | 4 => model::result_with_image(self.api, &call.id, &call.name, &text),
                _ => Message::tool_result(self.api, &call.id, text),
            };
            // Only the session takes a result for no call, as from a history that is loaded.
            turn.session().append(result).await.unwrap();
        }
    }
}

async fn run(seed: u64, providers: &Providers) {
    let store = Arc::new(MemoryStore::new());
    let count = |text: &str| text.len().div_ceil(4) as u64;
    let builder = Runtime::builder().store(store.clone()).counter(count).summarizer(providers.clone());
    let runtime = builder.start().await.unwrap();
    let session = runtime.session("s").await.unwrap();
    let api = FORMS[seed as usize % FORMS.len()];
    session.set_header(model::header(api, WINDOW)).await.unwrap();
    let mut host =
        Host { rng: Rng::with_seed(seed), session, providers: providers.clone(), api, first: api, serial: 0 };
    for number in 0..TURNS {
        host.turn(number).await;
    }
    let live = host.session.view().await.unwrap().request().unwrap().to_json();
    runtime.shutdown().await;

    let stored = store::load(&*store, host.session.id()).await.unwrap();
    assert!(stored.request().unwrap().to_json() == live, "seed {seed}: a reload renders differently");
    let events: Vec<_> = store::events(&*store, host.session.id(), 0).try_collect().await.unwrap();
    let mut seen = providers.0.lock().unwrap();
    assert!(seen.faults.is_empty(), "seed {seed}: {:?}", seen.faults);
    for event in events {
        match event.kind {
            EventKind::Replacement { rewrite: Rewrite::Masked, item, .. } => seen.masked.extend(item.message.api()),
            EventKind::Replacement { rewrite: Rewrite::Shortened, item, .. } => {
                seen.shortened.extend(item.message.api())
            }
            _ => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_request_is_accepted_whatever_forms_the_history_is_in() {
    let seeds = std::env::var("FOLDLOG_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    let providers = Providers::default();
    for seed in 0..seeds {
        run(seed, &providers).await;
    }
    let seen = providers.0.lock().unwrap();
    println!("{} steps", seen.steps);
    assert_eq!(seen.changes.len(), FORMS.len() * FORMS.len());
    for forms in [&seen.summarized, &seen.masked, &seen.shortened] {
        assert_eq!(*forms, HashSet::from(FORMS));
    }
}
