//! Random sessions that change form at any point, against a strict provider of each form.
//!
//! A failing session is shrunk to a short one, and printed. `FOLDLOG_SEEDS` sets how many there are. With
//! `FOLDLOG_BODIES`, a folder, the bodies are saved there too.

use std::{
    collections::HashSet,
    io::Write,
    path::Path,
    sync::{Arc, Mutex},
};

use foldlog::{
    Api, EventKind, Message, Request, Runtime, Session, Summarizer, Summary, SummaryCall, SummaryError, Turn,
    async_trait,
    event::Rewrite,
    provider::Profile,
    store::{self, MemoryStore},
};
use futures_util::TryStreamExt;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use serde_json::Value;

use crate::{
    FORMS,
    model::{self, Says},
};

const WINDOW: u64 = 12_000;
const MOST_TURNS: usize = 20;

/// What the providers have seen, over all sessions.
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
        seen.faults.extend(model::judge(api, &body).err().map(|fault| format!("{api:?}: {fault}")));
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

/// One turn: the user's message has an image if `media` is true, and a PDF if it is false.
#[derive(Clone, Debug)]
struct TurnPlan {
    media: Option<bool>,
    steps: Vec<StepPlan>,
}

#[derive(Clone, Debug)]
struct StepPlan {
    /// A change of form before the request, and one between the reply and its results.
    forms: [Option<Api>; 2],
    has_system_message: bool,
    reasons: bool,
    text: Option<Words>,
    calls: Vec<CallPlan>,
    variant: usize,
}

#[derive(Clone, Debug)]
struct CallPlan {
    content: Words,
    result: (Outcome, Words),
    /// Results come in the order of this.
    delay: u8,
}

#[derive(Clone, Copy, Debug)]
enum Outcome {
    Text,
    Image,
    Error,
    Stray,
    Missing,
}

/// A text of this many tokens.
#[derive(Clone, Copy, Debug)]
struct Words(usize);

impl Words {
    fn text(self) -> String {
        " the".repeat(self.0)
    }
}

fn turns() -> impl Strategy<Value = Vec<TurnPlan>> {
    use Outcome::*;
    let words = || prop_oneof![24 => 1..40_usize, 15 => 300..1200_usize, 1 => Just(14_000)].prop_map(Words);
    let outcome = prop_oneof![7 => Just(Text), 2 => Just(Image), 3 => select(&[Error, Stray, Missing])];
    let call = (words(), (outcome, words()), any::<u8>());
    let call = call.prop_map(|(content, result, delay)| CallPlan { content, result, delay });
    let form = || option::weighted(1.0 / 6.0, select(&FORMS));
    let seldom = proptest::bool::weighted(1.0 / 12.0);
    let step = ([form(), form()], seldom, any::<bool>(), option::of(words()), vec(call, 0..4), 0..84_usize);
    let step = step.prop_map(|(forms, has_system_message, reasons, text, calls, variant)| StepPlan {
        forms,
        has_system_message,
        reasons,
        text,
        calls,
        variant,
    });
    let turn = (option::weighted(0.25, any::<bool>()), vec(step, 1..6));
    vec(turn.prop_map(|(media, steps)| TurnPlan { media, steps }), 1..=MOST_TURNS)
}

struct Host {
    session: Session,
    providers: Providers,
    api: Api,
    /// The form that the header's tools were written in.
    first: Api,
    serial: usize,
}

impl Host {
    async fn change_form(&mut self, to: Option<Api>) {
        let Some(to) = to else { return };
        self.providers.0.lock().unwrap().changes.insert((self.api, to));
        self.api = to;
        let header = model::header(self.first, WINDOW).with_route(model::route(to, WINDOW));
        self.session.set_header(header).await.unwrap();
    }

    async fn turn(&mut self, number: usize, plan: &TurnPlan) {
        let asked = format!("Question {number}.");
        let message = match plan.media {
            Some(is_image) => model::user_with(self.api, &asked, model::media(self.api, is_image)),
            None => Message::user(&asked),
        };
        let turn = self.session.begin_turn(message).await.unwrap();
        for (step, done) in plan.steps.iter().zip(1..) {
            self.change_form(step.forms[0]).await;
            if step.has_system_message {
                self.session.inject(Message::system("It is noon.")).await.unwrap();
            }
            let request = turn.pre_step().await.unwrap();
            assert!(request.to_json().contains(&asked) && !request.is_over());
            let body = self.providers.receive(&request);
            self.providers.0.lock().unwrap().steps += 1;
            self.reply(&turn, &body, step, done < plan.steps.len()).await;
            self.session.settle().await;
        }
        turn.end().await.unwrap();
    }

    async fn reply(&mut self, turn: &Turn, body: &Value, step: &StepPlan, goes_on: bool) {
        self.serial += 1;
        let plans = if goes_on { &step.calls[..] } else { &[] };
        let says = Says {
            serial: self.serial,
            reasons: step.reasons,
            text: step.text.or(plans.is_empty().then_some(Words(1))).map(Words::text),
            calls: plans.iter().map(|call| call.content.text()).collect(),
            variant: step.variant,
        };
        let reply = says.reply(self.api, body);
        turn.append(reply.clone()).await.unwrap();
        self.change_form(step.forms[1]).await;
        let mut calls: Vec<_> = reply.calls().into_iter().zip(plans).collect();
        calls.sort_by_key(|(_, plan)| plan.delay);
        for (call, CallPlan { result: (outcome, words), .. }) in calls {
            let result = match outcome {
                Outcome::Text => Message::tool_result(self.api, &call.id, words.text()),
                Outcome::Image => model::result_with_image(self.api, &call.id, &call.name, &words.text()),
                Outcome::Error => Message::tool_error(self.api, &call.id, words.text()),
                Outcome::Stray => Message::tool_result(self.api, "stray", words.text()),
                Outcome::Missing => continue,
            };
            // Only the session takes a result for no call, as from a history that is loaded.
            turn.session().append(result).await.unwrap();
        }
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run(api: Api, turns: &[TurnPlan], providers: &Providers) {
    providers.0.lock().unwrap().faults.clear();
    let store = Arc::new(MemoryStore::new());
    let count = |text: &str| text.len().div_ceil(4) as u64;
    let builder = Runtime::builder().store(store.clone()).counter(count).summarizer(providers.clone());
    let runtime = builder.start().await.unwrap();
    let session = runtime.session("s").await.unwrap();
    session.set_header(model::header(api, WINDOW)).await.unwrap();
    let mut host = Host { session, providers: providers.clone(), api, first: api, serial: 0 };
    for (number, turn) in turns.iter().enumerate() {
        host.turn(number, turn).await;
    }
    let live = host.session.view().await.unwrap().request().unwrap().to_json();
    runtime.shutdown().await;

    let stored = store::load(&*store, host.session.id()).await.unwrap();
    assert!(stored.request().unwrap().to_json() == live, "a reload renders differently");
    let faults = providers.0.lock().unwrap().faults.clone();
    assert!(faults.is_empty(), "{faults:?}");
    let events: Vec<_> = store::events(&*store, host.session.id(), 0).try_collect().await.unwrap();
    let mut seen = providers.0.lock().unwrap();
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

#[test]
fn every_request_is_accepted_whatever_forms_the_history_is_in() {
    let cases = std::env::var("FOLDLOG_SEEDS").map_or(16, |seeds| seeds.parse().unwrap());
    // The same sessions every time, so that what they are asserted to cover is no matter of luck.
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 2000, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::default()));
    let providers = Providers::default();
    let outcome = runner.run(&(select(&FORMS), turns()), |(api, turns)| {
        run(api, &turns, &providers);
        Ok(())
    });
    outcome.unwrap();
    let seen = providers.0.lock().unwrap();
    println!("{} steps", seen.steps);
    assert_eq!(seen.changes.len(), FORMS.len() * FORMS.len());
    for forms in [&seen.summarized, &seen.masked, &seen.shortened] {
        assert_eq!(*forms, HashSet::from(FORMS));
    }
}
