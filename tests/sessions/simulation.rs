//! Random histories, windows, faults, cancellations, reopenings and deletions, with the promise checked at each step.
//!
//! `FOLDLOG_SEED` is the first seed, and `FOLDLOG_STEPS` the number of steps to make in all.

use std::time::Duration;

use fastrand::Rng;
use foldlog::{
    Error, Event, Header, Message, ModelTool, Preset, Request, Seq, SessionView, Summary, SummaryError, Turn, store,
};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use crate::{
    provider::count,
    rig::{Model, Rig, Setup, never, route, unavailable, words},
    writers::{ALL_FORMS, Says, Writer},
};

const WINDOWS: [u64; 5] = [1500, 3000, 6000, 12_000, 30_000];
const SHORT_REQUEST: u64 = 200;
/// With less room than this, a checkpoint's own frame and summary can crowd out the user's words.
const ROOM_FOR_WORDS: i64 = 2000;
const STEPS_PER_SEED: usize = 100;

#[test]
fn every_request_fits_is_accepted_and_survives_a_reload() {
    let setting = |name, default: usize| std::env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let (first, steps) = (setting("FOLDLOG_SEED", 0), setting("FOLDLOG_STEPS", 1500));
    let seeds = first..first + steps.div_ceil(STEPS_PER_SEED);
    let failed: Vec<usize> =
        seeds.filter(|seed| std::panic::catch_unwind(|| run(*seed as u64)).is_err()).take(10).collect();
    assert!(failed.is_empty(), "failed with FOLDLOG_SEED in {failed:?}");
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run(seed: u64) {
    let mut world = World::new(Rng::with_seed(seed)).await;
    while world.steps < STEPS_PER_SEED {
        world.turn().await;
        world.check_new_events().await;
    }
    world.check_log().await;
    world.check_restarts();
}

struct World {
    rng: Rng,
    rig: Rig,
    steps: usize,
    /// Whether the session changes its wire form now and then.
    translates: bool,
    /// The size of the system prompt, tools and instructions.
    lead: u64,
    /// What the host's counter makes of 100 tokens.
    counted_percent: u64,
    pins: Vec<(Seq, String)>,
    /// The user's latest words.
    request: String,
    /// All of the user's short messages, and the least room that the session has had.
    short_requests: Vec<String>,
    least_room: i64,
    /// Every message that was handed in, and the log as it was last read.
    given: Vec<Message>,
    log: Vec<Event>,
    replayed: SessionView,
}

impl World {
    async fn new(mut rng: Rng) -> Self {
        let api = ALL_FORMS[rng.usize(..ALL_FORMS.len())];
        let setup = Setup::sized(api, 0).builder(|builder| builder.counter(count)).with(|settings| {
            settings.masking = rng.u8(..5) > 0;
            settings.background = rng.u8(..5) > 0;
            settings.pruner = (rng.u8(..4) == 0).then(Default::default);
            settings.threshold_ratio = [0.8, 0.8, 0.5, 1.0][rng.usize(..4)];
            settings.retain_tokens = (rng.u8(..4) == 0).then(|| rng.u64(..4000));
        });
        let rig = setup.start().await;
        let (pins, request, short_requests, given, log, replayed) = Default::default();
        let translates = rng.bool();
        let mut world = Self {
            rng,
            rig,
            translates,
            steps: 0,
            lead: 0,
            counted_percent: 100,
            pins,
            request,
            short_requests,
            least_room: i64::MAX,
            given,
            log,
            replayed,
        };
        world.change_route().await;
        world
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.rng.u32(..one_in) == 0
    }

    fn writer(&mut self) -> Writer<'_> {
        Writer { api: self.rig.api, rng: &mut self.rng }
    }

    fn window(&self) -> u64 {
        self.rig.setup.provider.window
    }

    /// Mostly small, sometimes a good part of the window, and now and then several windows.
    fn text(&mut self) -> String {
        let window = self.window() as usize;
        let most = [40, 40, 200, 200, window / 10, window / 10, window / 3][self.rng.usize(..7)];
        let tokens = if self.chance(40) { self.rng.usize(window / 2..window * 3) } else { self.rng.usize(4..most) };
        let text = self.rig.next_marked(tokens);
        match self.rng.u8(..12) {
            0 => text.replace(" the", "語"),
            1 => text.replace(" the the the the", "\n\"q\"\\ src/a/b.rs"),
            _ => text,
        }
    }

    async fn change_route(&mut self) {
        let window = WINDOWS[self.rng.usize(..WINDOWS.len())];
        if self.translates {
            self.rig.api = ALL_FORMS[self.rng.usize(..ALL_FORMS.len())];
        }
        let mut route = route(self.rig.api, window);
        let seems_not_to_check = self.chance(4);
        let family = if seems_not_to_check { "claude-sonnet-4" } else { "model" };
        route.model = format!("{family}-{}", self.rng.u32(..));
        // The host may have the window wrong, or not know it.
        route.window = [Some(window), Some(window), Some(window), Some(window * 4), None][self.rng.usize(..5)];
        route.max_output = Some(window / [16, 16, 8, 3][self.rng.usize(..4)]);
        let system = [10, 10, window / 5, window / 2, window * 4 / 5][self.rng.usize(..5)];
        let mut header = Header::new(route).system(words(system as usize));
        self.lead = system;
        if self.translates {
            header = header.translating();
        }
        if self.chance(2) {
            header = header.model_tools(ModelTool::ALL).instructions("The standing rule.");
            self.lead += 330;
        }
        let provider = &mut self.rig.setup.provider;
        provider.window = window;
        provider.density = [1.0, 1.0, 1.0, 0.8, 1.3, 2.0][self.rng.usize(..6)];
        (provider.gives_figures, provider.reports_usage) = (self.rng.u8(..4) > 0, self.rng.u8(..4) > 0);
        provider.checks_thinking_unexpectedly = seems_not_to_check;
        provider.requires_thinking = self.rng.u8(..5) == 0;
        provider.most_images = if self.rng.u8(..4) == 0 { self.rng.usize(1..4) } else { usize::MAX };
        // Under half of what the largest window holds, and well above its system prompt.
        provider.most_bytes = if self.rng.u8(..3) == 0 && system <= 6000 { 50_000 } else { usize::MAX };
        self.rig.model.script().provider = *provider;
        self.rig.session.set_header(header.clone()).await.unwrap();
        self.rig.setup.header = header;
    }

    fn change_summarizer(&mut self) {
        let (model, window) = (self.rig.model.clone(), self.window());
        model.script().delay = Duration::from_secs([0, 0, 1, 30][self.rng.usize(..4)]);
        model.script().provider.window = if self.chance(5) { window / 2 } else { window };
        match self.rng.u8(..12) {
            0 => model.fails(unavailable()),
            1 => model.fails(SummaryError::Truncated),
            2 => model.fails(SummaryError::ToolCall),
            3 => model.says("JUNK: I cannot help."),
            4 => model.says(words(window as usize)),
            5 => model.writes(Model::echo),
            _ => model.writes(|call| Ok(Summary::new(words(call.request.max_output().unwrap() as usize / 3 + 40)))),
        }
    }

    async fn give(&mut self, turn: &Turn, message: Message) {
        self.given.push(message.clone());
        match turn.append(message.clone()).await {
            // Only the session takes a result for no call, as from a history that is loaded.
            Err(foldlog::Error::NoSuchCall(_)) => turn.session().append(message).await.unwrap(),
            logged => logged.unwrap(),
        };
    }

    async fn turn(&mut self) {
        self.between_turns().await;
        self.new_request();
        let images = if self.chance(20) { self.rng.usize(1..12) } else { 0 };
        let message = Writer { api: self.rig.api, rng: &mut self.rng }.user(&self.request, images);
        self.given.push(message.clone());
        let turn = self.rig.turn(message).await;
        for _ in 0..self.rng.usize(1..20) {
            self.meddle(&turn).await;
            if self.step(&turn).await.is_none() {
                return self.change_route().await;
            }
            if !self.answer(&turn).await {
                break;
            }
        }
        if self.chance(8) {
            self.reopen().await;
        }
    }

    fn check_restarts(&self) {
        assert_eq!(self.rig.runtime.stats().restarts, 0, "an actor, or work that it handed off, panicked");
    }

    /// Starts a new runtime, perhaps with another counter, and perhaps after one with the other preset.
    async fn reopen(&mut self) {
        if self.chance(3) {
            let percent = [90, 100, 110][self.rng.usize(..3)];
            self.counted_percent = percent;
            let counter = move |text: &str| (count(text) * percent).div_ceil(100);
            self.rig.setup = self.rig.setup.clone().builder(move |builder| builder.counter(counter));
        }
        if self.chance(3) {
            self.reopen_under(Preset::Reference).await;
            self.log_tool_use().await;
        }
        self.reopen_under(Preset::Default).await;
        let turn = self.rig.session.resume_turn().await.unwrap();
        self.step(&turn).await;
        turn.end().await.unwrap();
    }

    async fn reopen_under(&mut self, preset: Preset) {
        self.check_restarts();
        self.rig.setup.settings.preset = preset;
        self.rig.reopen().await;
    }

    /// A turn with no step, because the reference does not promise that a request fits.
    async fn log_tool_use(&mut self) {
        let turn = self.rig.session.resume_turn().await.unwrap();
        for _ in 0..self.rng.usize(1..6) {
            let says = Says { thinking: None, text: None, calls: vec![self.call()] };
            let serial = self.rng.usize(..);
            let reply = self.writer().reply(says, &Value::Null, serial);
            self.give(&turn, reply).await;
            let text = if self.chance(4) { words(2 * self.window() as usize) } else { self.text() };
            self.give(&turn, Message::tool_result(self.rig.api, "c0", text)).await;
        }
        turn.end().await.unwrap();
    }

    /// The session is then created again, empty.
    async fn delete(&mut self) {
        self.rig.runtime.delete(self.rig.session.id()).await.unwrap();
        self.rig.runtime.session(self.rig.session.id()).await.unwrap();
        self.pins.clear();
        self.short_requests.clear();
        self.least_room = i64::MAX;
        self.given.clear();
        self.log.clear();
        self.replayed = SessionView::default();
        self.change_route().await;
    }

    async fn between_turns(&mut self) {
        let session = self.rig.session.clone();
        match self.rng.u8(..12) {
            0 => self.change_route().await,
            1 => drop(session.compact_command("", &never()).await.unwrap()),
            2 => drop(session.undo(self.rng.bool()).await),
            3 => {
                let text = format!("pin{}y", self.rng.u32(..)) + &words(self.rng.usize(..self.window() as usize / 8));
                self.pins.extend(session.pin_text(&text).await.map(|pin| (pin, text)));
            }
            4 => drop(session.pin_message(self.rng.u64(..=self.log.len() as u64)).await),
            5 => {
                for (pin, _) in session.view().await.unwrap().pins() {
                    session.unpin(pin).await.unwrap();
                }
                self.pins.clear();
            }
            6 if self.chance(3) => self.delete().await,
            _ => {}
        }
    }

    fn new_request(&mut self) {
        self.request = self.text();
        if count(&self.request) <= SHORT_REQUEST {
            self.short_requests.push(self.request.clone());
        }
    }

    async fn steer(&mut self) {
        self.new_request();
        self.given.push(Message::user(&self.request));
        self.rig.session.steer(&*self.request).await.unwrap();
    }

    /// What can happen between two steps.
    async fn meddle(&mut self, turn: &Turn) {
        let session = self.rig.session.clone();
        tokio::time::advance(Duration::from_millis(self.rng.u64(..3000))).await;
        match self.rng.u8(..60) {
            0..=4 => self.change_summarizer(),
            5 | 6 => self.steer().await,
            7 | 8 => {
                let message = Message::user(self.text());
                self.given.push(message.clone());
                session.inject(message).await.unwrap();
            }
            9 => {
                let id = format!("c{}", self.rng.u8(..4));
                let stray = Message::tool_result(self.rig.api, &id, self.text());
                self.give(turn, stray).await;
            }
            10 => session.mark_safe_point().await.unwrap(),
            11 => session.cancel().await,
            12 | 13 => drop(tokio::time::timeout(Duration::from_millis(500), turn.pre_step()).await),
            14 => drop(session.compact_region(self.rng.usize(..6)..=self.rng.usize(..20), &never()).await),
            _ => {}
        }
    }

    /// Checks the promise. There is no request only if what is fixed leaves no room.
    async fn step(&mut self, turn: &Turn) -> Option<Request> {
        self.steps += 1;
        let (provider, outcome) = (self.rig.setup.provider, self.rig.try_step(turn).await);
        let view = self.rig.session.view().await.unwrap();
        let pinned: u64 = view
            .pins()
            .map(|(_, pin)| count(&pin.text()) + 20 + 1600 * pin.json().matches("AAAA").count() as u64)
            .sum();
        let cap = self.rig.setup.header.route().max_output.unwrap();
        // foldlog goes by the higher of the provider's count and the host's.
        let density = provider.density.max(self.counted_percent as f64 / 100.0).max(1.0);
        let room = ((provider.window - cap) as f64 / density) as i64 - (self.lead + pinned) as i64;
        let room = room.min((provider.most_bytes / 6) as i64 - (self.lead + pinned) as i64);
        // A window that was guessed can be smaller than the provider's.
        let status = view.status();
        let known_room = status.threshold.map_or(room, |threshold| threshold as i64 - status.fixed_tokens as i64);
        self.least_room = self.least_room.min(room).min(known_room);
        let request = match outcome {
            Ok(request) => request,
            Err(Error::NoRoom { .. } | Error::Backend(_)) if room < 300 + provider.window as i64 / 50 => return None,
            Err(error) => panic!("stuck with room for {room}: {error}\n{}", self.account().await),
        };
        let texts = &self.rig.sent;
        assert!(!request.is_over(), "over the window\n{}", self.account().await);
        assert!(!texts.contains("JUNK"), "a refusal was kept\n{}", self.account().await);
        let is_emptied = |message: &Message| message.answers().count() > 0 && message.text().is_empty();
        let given_empty = self.given.iter().any(is_emptied);
        assert!(
            given_empty || !request.messages().iter().any(is_emptied),
            "a result was emptied\n{}",
            self.account().await
        );
        assert!(self.pins.iter().all(|(_, pin)| texts.contains(pin)), "a pin was lost");
        assert_eq!(texts.matches("The standing rule.").count(), request.tools().count().min(1));
        let is_sent = |words: &String| {
            let quoted = json!(words).to_string();
            texts.contains(&quoted[1..quoted.len() - 1])
        };
        if (count(&self.request) as i64) < room / 4 - 100 {
            assert!(is_sent(&self.request), "lost the request with room for {room}\n{}", self.account().await);
        }
        // The current request comes first.
        if count(&self.request) as i64 > room.min(known_room) / 2 && is_sent(&self.request) {
            self.least_room = 0;
        }
        let said: u64 = self.short_requests.iter().map(|words| count(words) + 4).sum();
        if self.least_room >= ROOM_FOR_WORDS && (said as i64) < self.least_room / 20 {
            assert!(self.short_requests.iter().all(is_sent), "lost the user's words\n{}", self.account().await);
        }
        Some(request)
    }

    /// What led up to a failure.
    async fn account(&self) -> String {
        let mut events = self.rig.events().await;
        events.retain(|event| {
            event.kind.name() != "replacement"
                && event.message().is_none_or(|(_, message)| message.answers().count() == 0)
        });
        let recent: String = events
            .iter()
            .rev()
            .take(16)
            .rev()
            .map(|event| format!("\n{} {:.200}", event.seq, format!("{:?}", event.kind)))
            .collect();
        format!(
            "{:?}, a request of {}\n{:?}{recent}",
            self.rig.setup.provider,
            count(&self.request),
            self.rig.session.status().await
        )
    }

    /// Logs a reply and its results. Returns whether the turn goes on.
    async fn answer(&mut self, turn: &Turn) -> bool {
        let calls =
            if self.chance(30) { self.rng.usize(10..80) } else { [0, 1, 1, 1, 1, 1, 2, 3][self.rng.usize(..8)] };
        let says = Says {
            thinking: self.chance(3).then(|| self.text()),
            text: (calls == 0).then(|| self.text()),
            calls: (0..calls).map(|_| self.call()).collect(),
        };
        let reply = Writer { api: self.rig.api, rng: &mut self.rng }.reply(says, &self.rig.body, self.steps);
        // A summary may land, or the user speak, while the model is answering.
        if self.chance(20) {
            self.rig.session.settle().await;
        }
        if self.chance(30) {
            self.steer().await;
        }
        self.given.push(reply.clone());
        self.rig.reply(turn, reply.clone()).await;
        for call in reply.calls() {
            let ours = turn.dispatch(&call).await.unwrap();
            let result = ours.unwrap_or_else(|| {
                let text = self.text();
                self.writer().result(&call.id, &text)
            });
            if !self.chance(25) {
                self.give(turn, result).await;
            }
        }
        calls > 0
    }

    fn call(&mut self) -> (&'static str, Value) {
        let path = format!("/repo/src/file{}.rs", self.rng.u8(..6));
        match self.rng.u8(..40) {
            0 => ("compact_now", json!({})),
            1 => ("recall_read", json!({ "seq": self.rng.u64(..=self.log.len() as u64) })),
            2 | 3 => ("todo_write", json!({ "todos": [{ "content": self.text(), "status": "completed" }] })),
            4..=10 => ("edit", json!({ "path": path, "old": self.text(), "new": "x" })),
            11..=24 => ("read_file", json!({ "path": path })),
            _ => ("bash", json!({ "command": "make" })),
        }
    }

    /// The events so far fold to the live state, and so does a reload.
    async fn check_new_events(&mut self) {
        self.rig.session.status().await.unwrap();
        let live = self.rig.session.view().await.unwrap();
        let (store, id) = (&*self.rig.setup.store, self.rig.session.id());
        let events: Vec<Event> = store::events(store, id, self.log.len() as Seq).try_collect().await.unwrap();
        for event in events.into_iter().take_while(|event| event.seq < live.status().next_seq) {
            self.replayed.apply(&Event::decode(&event.encode()).unwrap()).unwrap();
            self.log.push(event);
        }
        assert!(self.replayed == live, "a replay differs from the live state");
        let loaded = store::load(store, id).await.unwrap();
        assert!(
            loaded == live || loaded.status().next_seq > live.status().next_seq,
            "a reload differs from the live state"
        );
    }

    /// The log has only grown, and holds all that was handed in.
    async fn check_log(&self) {
        assert!(self.rig.events().await.starts_with(&self.log));
        let logged = self.log.iter().filter(|event| event.kind.name() == "message");
        assert!(logged.filter_map(|event| Some(event.message()?.1)).eq(&self.given));
    }
}
