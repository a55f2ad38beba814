//! Every call of the store fails in turn, in each kind of compaction.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use foldlog::{
    CancellationToken, Error, Event, EventKind, Message, Preset, ProviderError, Runtime, Seq, SessionId, Settings,
    ToolCall, async_trait,
    event::Trigger,
    store::{self, Epoch, MemoryStore, SessionInfo, Snapshot, Store, StoreError},
};

use crate::{
    host::{WINDOW, assert_in_step, builder, chat, compact, header, start, tag, words},
    support::{id, log, put},
};

#[derive(Clone, Copy, Debug, Default)]
enum Fault {
    /// The call does nothing.
    #[default]
    Refused,
    /// The call is carried out, and its answer is lost.
    Unanswered,
    /// Another writer takes the session just before the call.
    Taken,
}

#[derive(Default)]
struct Flaky {
    sound: MemoryStore,
    plan: Mutex<Plan>,
}

#[derive(Default)]
struct Plan {
    fault: Fault,
    /// The numbers of the calls that fail.
    failing: Range<usize>,
    calls: Vec<&'static str>,
}

impl Flaky {
    /// Makes these calls fail, counting from the next, and returns those made under the last plan.
    fn fail(&self, fault: Fault, failing: Range<usize>) -> Vec<&'static str> {
        std::mem::replace(&mut *self.plan.lock().unwrap(), Plan { fault, failing, calls: Vec::new() }).calls
    }

    fn mend(&self) -> Vec<&'static str> {
        self.fail(Fault::Refused, 0..0)
    }

    async fn call<T>(
        &self,
        name: &'static str,
        id: &SessionId,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let fault = {
            let plan = &mut *self.plan.lock().unwrap();
            plan.calls.push(name);
            plan.failing.contains(&(plan.calls.len() - 1)).then_some(plan.fault)
        };
        match fault {
            None => call.await,
            Some(Fault::Refused) => Err(StoreError::Full),
            Some(Fault::Unanswered) => call.await.and(Err(StoreError::Unavailable("no answer".into()))),
            Some(Fault::Taken) => self.sound.acquire(id).await.and(call.await),
        }
    }
}

#[async_trait]
impl Store for Flaky {
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError> {
        self.call("acquire", id, self.sound.acquire(id)).await
    }

    async fn release(&self, id: &SessionId, epoch: Epoch) -> Result<(), StoreError> {
        self.call("release", id, self.sound.release(id, epoch)).await
    }

    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError> {
        self.call("append", id, self.sound.append(id, epoch, events, snapshot)).await
    }

    async fn read(&self, id: &SessionId, from: Seq, limit: usize) -> Result<Vec<Event>, StoreError> {
        self.call("read", id, self.sound.read(id, from, limit)).await
    }

    async fn snapshot(&self, id: &SessionId) -> Result<Option<Snapshot>, StoreError> {
        self.call("snapshot", id, self.sound.snapshot(id)).await
    }

    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        self.sound.list(after, limit).await
    }

    async fn delete(&self, id: &SessionId) -> Result<(), StoreError> {
        self.call("delete", id, self.sound.delete(id)).await
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Pressure,
    Background,
    Overflow,
    SafePoint,
    Command,
    Region,
    Model,
}

impl Kind {
    fn trigger(self) -> Trigger {
        match self {
            Self::Pressure | Self::Background => Trigger::Pressure,
            Self::Overflow => Trigger::Overflow,
            Self::SafePoint => Trigger::SafePoint,
            Self::Command => Trigger::Manual,
            Self::Region => Trigger::Region,
            Self::Model => Trigger::Model,
        }
    }

    /// A log that is over the threshold only if that is what sets this kind off.
    async fn history(self, settings: &Settings) -> Vec<Event> {
        let runtime = builder(MemoryStore::new()).settings(settings.clone()).start().await.unwrap();
        let tokens = WINDOW * if self.trigger() == Trigger::Pressure { 80 } else { 55 } / 100;
        while chat(&runtime, "chat", 1).await.status().await.unwrap().tokens < tokens {}
        runtime.shutdown().await;
        log(runtime.store(), &id("chat")).await.unwrap()
    }

    /// Opens the session and sets this kind off. If the host is told whether it compacted, so does this.
    async fn run(self, runtime: &Runtime) -> Result<Option<bool>, Error> {
        let (session, cancel) = (runtime.session("chat").await?, CancellationToken::new());
        session.set_header(header()).await?;
        match self {
            Self::Command => return Ok(Some(session.compact_command("", &cancel).await?.failure.is_none())),
            Self::Region => return Ok(Some(session.compact_region(0..=7, &cancel).await.is_ok())),
            _ => {}
        }
        let turn = session.begin_turn("Go on.").await?;
        match self {
            Self::Overflow => {
                let error = ProviderError::classify(400, "prompt is too long: 2400 tokens > 2000 maximum");
                turn.request_error(&error).await?;
            }
            Self::SafePoint => session.mark_safe_point().await?,
            Self::Model => {
                let answer = turn.dispatch(&ToolCall::new("1", "compact_now", "{}")).await?.unwrap();
                return Ok(Some(answer.to_plain_text().contains("Compacted")));
            }
            _ => {}
        }
        turn.pre_step().await?;
        session.settle().await;
        turn.end().await.map(|()| None)
    }
}

struct Trial<'a> {
    kind: Kind,
    settings: &'a Settings,
    history: &'a [Event],
}

impl Trial<'_> {
    /// Returns the calls that were made of the store, and the log as they left it.
    async fn run(&self, fault: Fault, failing: Range<usize>) -> (Vec<&'static str>, Vec<Event>) {
        println!("{:?} under {:?}, with calls {failing:?} {fault:?}", self.kind, self.settings.preset);
        let (store, name) = (Arc::new(Flaky::default()), id("chat"));
        put(&store, &name, self.history).await;
        let runtime = builder(store.clone()).settings(self.settings.clone()).start().await.unwrap();
        store.fail(fault, failing.clone());
        let told = self.kind.run(&runtime).await;
        assert!(matches!(told, Ok(_) | Err(Error::Store(_))), "{told:?}");
        // With the clock paused, this returns when everything else has come to rest.
        tokio::time::sleep(Duration::from_millis(1)).await;
        let (calls, events) = (store.mend(), log(&store.sound, &name).await.unwrap());

        // Only if the store stayed silent can the host have been told of a failure that was none.
        let compacted = store::verify(&store.sound, &name).await.unwrap().compactions > 0;
        let in_doubt = matches!(fault, Fault::Unanswered) && failing.len() > 1;
        if let Ok(Some(told)) = told {
            assert!(told == compacted || (compacted && in_doubt), "the host was told {told}");
        }

        let session = runtime.session("chat").await.unwrap();
        session.settle().await;
        let status = session.status().await.unwrap();
        assert!(!status.compacting && !status.in_turn, "{status:?}");
        assert_in_step(&session, &store.sound).await;
        compact(&chat(&runtime, "chat", 3).await).await;
        assert_eq!(runtime.stats().restarts, 0);
        store.fail(fault, 0..1);
        runtime.shutdown().await;
        ([calls, store.mend()].concat(), events)
    }
}

async fn each_call_fails_in_turn(kind: Kind) {
    let presets = [Preset::Default, Preset::Reference];
    // The reference makes no summary in the background.
    for preset in presets.into_iter().filter(|preset| kind != Kind::Background || *preset == Preset::Default) {
        let mut settings = Settings::preset(preset);
        settings.background = kind != Kind::Pressure;
        let trial = Trial { kind, settings: &settings, history: &kind.history(&settings).await };

        let (calls, events) = trial.run(Fault::Refused, 0..0).await;
        let started = |event: &Event| matches!(event.kind, EventKind::CompactionStart { trigger, .. } if trigger == kind.trigger());
        assert!(events.iter().any(started) && events.iter().any(|event| event.kind.name() == "checkpoint"));
        assert_eq!(BTreeSet::from_iter(calls.clone()), ["acquire", "append", "read", "release", "snapshot"].into());

        for first in 0..calls.len() {
            let lengths = [1, 2, 3, 1000].into_iter();
            let outages = lengths.flat_map(|length| [(Fault::Refused, length), (Fault::Unanswered, length)]);
            for (fault, length) in outages.chain([(Fault::Taken, 1)]) {
                let trial = trial.run(fault, first..first + length);
                tokio::time::timeout(Duration::from_secs(60), trial).await.expect("something waits for ever");
            }
        }
    }
}

macro_rules! no_lock_stays_held {
    ($($test:ident: $kind:ident),+ $(,)?) => {$(
        #[tokio::test(start_paused = true)]
        async fn $test() {
            each_call_fails_in_turn(Kind::$kind).await;
        }
    )+};
}

no_lock_stays_held!(
    no_lock_stays_held_under_pressure: Pressure,
    no_lock_stays_held_in_the_background: Background,
    no_lock_stays_held_after_an_overflow: Overflow,
    no_lock_stays_held_at_a_safe_point: SafePoint,
    no_lock_stays_held_by_the_command: Command,
    no_lock_stays_held_by_a_region: Region,
    no_lock_stays_held_by_the_model: Model,
);

#[tokio::test]
async fn a_message_that_is_retried_is_logged_once_whatever_became_of_it() {
    // A write that goes unanswered is looked for at once, which is one more call.
    let (refused, unanswered) = (Fault::Refused, Fault::Unanswered);
    for (fault, calls, failures) in [(refused, 1, 1), (unanswered, 1, 0), (unanswered, 2, 1), (unanswered, 4, 3)] {
        let store = Arc::new(Flaky::default());
        let session = chat(&start(store.clone()).await, "chat", 0).await;
        macro_rules! retried {
            ($call:expr) => {{
                store.fail(fault, 0..calls);
                for _ in 0..failures {
                    assert!(matches!($call.await, Err(Error::Store(_))));
                }
                $call.await.unwrap()
            }};
        }
        let turn = retried!(session.begin_turn("ask"));
        let seqs = [
            retried!(turn.append(Message::assistant("reply"))),
            retried!(session.steer("steer")),
            retried!(session.inject("again")),
            session.inject("again").await.unwrap(),
        ];
        let events = log(&store, session.id()).await.unwrap();
        assert_eq!(events.iter().filter_map(tag).collect::<Vec<_>>(), ["ask", "reply", "steer", "again", "again"]);
        assert_eq!(seqs.map(|seq| tag(&events[seq as usize]).unwrap()), ["reply", "steer", "again", "again"]);
        assert_in_step(&session, &store).await;
    }
}

#[tokio::test]
async fn what_took_the_seq_of_a_failed_message_is_not_mistaken_for_it() {
    let store = Arc::new(Flaky::default());
    let session = chat(&start(store.clone()).await, "chat", 0).await;
    let turn = session.begin_turn("ask").await.unwrap();
    store.fail(Fault::Refused, 0..1);
    session.steer("steer").await.unwrap_err();
    let taken = session.inject(words("long").repeat(100)).await.unwrap();
    turn.pre_step().await.unwrap();
    assert!(session.view().await.unwrap().surface().iter().any(|node| node.original == taken && node.seq != taken));

    let seq = session.steer("steer").await.unwrap();
    assert_eq!(session.read(seq, 0, 100).await.unwrap().text, Message::user("steer").to_plain_text());
}
