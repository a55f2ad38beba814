//! A host's hooks and backends.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use foldlog::{
    Api, Backend, Compaction, Compactor, Error, EventKind, HookError, Hooks, Message, Session, SessionId,
    StandardBackend, Upcoming, Verdict, async_trait,
    event::{Remedy, Trigger},
};

use crate::rig::{Rig, Setup, markers_in, never, until, words};

#[derive(Clone)]
enum Hook {
    Says(Verdict),
    Fails,
    Panics,
    Hangs,
    Records(Arc<Mutex<Vec<String>>>),
}

impl Hook {
    async fn act(&self, note: String) -> Result<Verdict, HookError> {
        match self {
            Self::Says(verdict) => return Ok(verdict.clone()),
            Self::Fails => return Err("no luck".into()),
            Self::Panics => std::panic::resume_unwind(Box::new(())),
            Self::Hangs => std::future::pending().await,
            Self::Records(notes) => notes.lock().unwrap().push(note),
        }
        Ok(Verdict::Proceed)
    }

    async fn start(self) -> Rig {
        Setup::new(Api::OpenAi).builder(move |builder| builder.hooks(self.clone())).start().await
    }
}

#[async_trait]
impl Hooks for Hook {
    async fn before(&self, upcoming: &Upcoming) -> Result<Verdict, HookError> {
        self.act(format!("before {} {:?} {}", upcoming.session, upcoming.trigger, upcoming.preview.take.len())).await
    }

    async fn after(&self, session: &SessionId, compaction: &Compaction) -> Result<(), HookError> {
        self.act(format!("after {session} {}", compaction.summary.shadowed.len())).await.map(drop)
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_see_a_compaction_before_and_after() {
    let notes = Arc::new(Mutex::default());
    let mut rig = Hook::Records(notes.clone()).start().await;
    rig.load(6, 500).await;
    rig.compact().await;
    rig.runtime.shutdown().await;
    assert_eq!(*notes.lock().unwrap(), ["before chat Manual 5", "after chat 5"]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_can_add_a_focus_or_supply_the_summary() {
    let mut rig = Hook::Says(Verdict::Focus("the schema".into())).start().await;
    rig.load(6, 500).await;
    rig.compact().await;
    assert!(rig.model.last_instruction().ends_with("the schema"));

    let mut rig = Hook::Says(Verdict::Summary("All is well.".into())).start().await;
    rig.load(6, 500).await;
    assert_eq!((&*rig.compact().await.summary.text, rig.model.calls()), ("All is well.", 0));
}

#[tokio::test(start_paused = true)]
async fn a_veto_holds_until_the_request_would_not_fit() {
    let mut rig = Hook::Says(Verdict::Veto).start().await;
    rig.load(16, 520).await;
    assert_eq!(rig.session.compact_now(&never()).await, Err(Error::Vetoed));
    assert_eq!((markers_in(&rig.chat("More.", "Done.").await).len(), rig.compactions().await), (16, 0));
    rig.chat(words(2000), "Done.").await;
    assert_eq!((rig.compactions().await, rig.refused), (1, 0));
    assert_eq!(rig.remedies(|remedy| matches!(remedy, Remedy::Vetoed { overruled: true, .. })).await, 1);
}

#[tokio::test(start_paused = true)]
async fn no_hook_breaks_a_turn() {
    let useless = [String::new(), words(20_000)].map(|text| Hook::Says(Verdict::Summary(text)));
    for hook in [Hook::Fails, Hook::Panics, Hook::Hangs].into_iter().chain(useless) {
        let mut rig = hook.clone().start().await;
        rig.load(24, 500).await;
        rig.chat("Go on.", "Done.").await;
        assert_eq!((rig.compactions().await, rig.refused), (1, 0));
        if !matches!(hook, Hook::Says(_)) {
            until(async || rig.remedies(|remedy| matches!(remedy, Remedy::HookFailed { .. })).await == 2).await;
        }
    }
}

/// Keeps the last two messages, and writes its own summary.
struct KeepTwo;

#[async_trait]
impl Backend for KeepTwo {
    async fn compact_if_needed(&self, compactor: &Compactor) -> Result<Option<Compaction>, Error> {
        if compactor.view().await?.surface().len() > 6 { self.compact_now(compactor).await } else { Ok(None) }
    }

    async fn compact_now(&self, compactor: &Compactor) -> Result<Option<Compaction>, Error> {
        let end = compactor.view().await?.surface().len() - 3;
        compactor.replace(0..=end, format!("Folded for {:?}.", compactor.trigger())).await.map(Some)
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_of_the_hosts_is_behind_pressure_and_the_command() {
    let mut rig = Setup::new(Api::OpenAi).builder(|builder| builder.backend(KeepTwo)).start().await;
    rig.load(8, 200).await;
    assert!(rig.chat("Go on.", "Done.").await.contains("Folded for Pressure."));
    rig.load(4, 200).await;
    let compaction = rig.session.compact_command("", &never()).await.unwrap().compaction.unwrap();
    assert_eq!(
        (compaction.trigger, &*compaction.summary.text, rig.model.calls()),
        (Trigger::Manual, "Folded for Manual.", 0)
    );
}

/// Passes every call on to the shipped backend.
struct PassesOn;

#[async_trait]
impl Backend for PassesOn {
    async fn compact_if_needed(&self, compactor: &Compactor) -> Result<Option<Compaction>, Error> {
        StandardBackend.compact_if_needed(compactor).await
    }

    async fn compact_now(&self, compactor: &Compactor) -> Result<Option<Compaction>, Error> {
        StandardBackend.compact_now(compactor).await
    }

    async fn compact_region(&self, compactor: &Compactor, range: RangeInclusive<usize>) -> Result<Compaction, Error> {
        StandardBackend.compact_region(compactor, range).await
    }
}

/// A safe point whose summary is slow, and then a step that cannot be sent without a summary.
async fn log_of_two_compactions(setup: Setup) -> Vec<EventKind> {
    let mut rig = setup.start().await;
    rig.model.script().delay = Duration::from_secs(30);
    rig.load(14, 500).await;
    rig.session.mark_safe_point().await.unwrap();
    let turn = rig.turn("Go on.").await;
    rig.step(&turn).await;
    rig.model.called(1).await;
    rig.reply(&turn, Message::assistant("Done.")).await;
    rig.session.settle().await;
    turn.end().await.unwrap();

    rig.load(20, 500).await;
    rig.chat("And now?", "Done.").await;
    assert_eq!(rig.compactions().await, 2);
    rig.events().await.into_iter().map(|event| event.kind).collect()
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_changes_nothing_logs_the_same_as_none() {
    let names = |log: &[EventKind]| log.iter().map(EventKind::name).collect::<Vec<_>>();
    for setup in [Setup::new as fn(Api) -> Setup, |api| Setup::new(api).reference()] {
        let expected = log_of_two_compactions(setup(Api::OpenAi)).await;
        for with_backend in [
            setup(Api::OpenAi).builder(|builder| builder.backend(StandardBackend)),
            setup(Api::OpenAi).builder(|builder| builder.backend(PassesOn)),
        ] {
            let log = log_of_two_compactions(with_backend).await;
            assert_eq!(names(&log), names(&expected));
            assert_eq!(log, expected);
        }
    }
}

/// Adds over half a window after each of the first six compactions.
#[derive(Clone)]
struct AddsInput {
    session: Arc<OnceLock<Session>>,
    /// How many turns of the scheduler it lets pass first.
    delay: usize,
    added: Arc<AtomicUsize>,
}

#[async_trait]
impl Hooks for AddsInput {
    async fn after(&self, _: &SessionId, _: &Compaction) -> Result<(), HookError> {
        for _ in 0..self.delay {
            // `yield_now` would wait until no other task can run.
            tokio::spawn(async {}).await?;
        }
        if self.added.fetch_add(1, Ordering::Relaxed) < 6 {
            self.session.get().unwrap().inject(words(6000)).await?;
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_fits_even_if_input_arrives_after_each_compaction() {
    // One of these delays puts the input between the last check of pressure and the rendering.
    for delay in 0..8 {
        let hook = AddsInput { session: Arc::default(), delay, added: Arc::default() };
        let session = hook.session.clone();
        let mut rig = Setup::new(Api::OpenAi).builder(move |builder| builder.hooks(hook.clone())).start().await;
        session.set(rig.session.clone()).unwrap();
        rig.load(10, 500).await;
        let turn = rig.turn("Go on.").await;
        rig.session.inject(words(6000)).await.unwrap();
        let request = turn.pre_step().await.unwrap();
        assert!(!request.is_over(), "{} tokens, with a delay of {delay}", request.tokens());
    }
}
