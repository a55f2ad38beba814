//! A host in a process of its own, which says what was acknowledged to it and can be killed.
//!
//! The process is this test program, running [`host`].

use std::{
    collections::HashSet,
    env,
    io::{self, BufRead, BufReader, Write},
    process::{self, Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::Duration,
};

use foldlog::{
    Error, EventKind, History, Message, RewindTo, Runtime, Seq, Session, SessionId, SessionView,
    event::TurnOutcome,
    store::{self, Store, StoreError},
};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::{
    host::{header, start, tag, words},
    support::{eventually, log},
};

/// The start of what a redacting host says, and then redacts.
pub const SECRET: &str = "hunter2";

#[derive(Serialize, Deserialize)]
struct Orders {
    location: String,
    sessions: Vec<String>,
    /// Between one turn of a session and its next.
    pause: Duration,
    /// Whether it redacts instead of conversing.
    redacts: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// The message with this tag has this seq.
    Message(Seq, String),
    /// A compaction's checkpoint has this seq.
    Checkpoint(Seq),
    /// A rewind discarded the message with this seq.
    Discarded(Seq),
    Redacted,
    Owned(String),
    Fenced,
    Unavailable,
}

/// A session whose name starts with this edits its second question again and again.
pub const REWINDING: &str = "rewinding";

/// News, each with its session.
pub type Reports = Vec<(String, News)>;

pub struct Process {
    child: Child,
    reports: Arc<Mutex<Reports>>,
    /// Returns the lines that were not reports.
    reader: Option<JoinHandle<String>>,
}

impl Process {
    pub fn spawn(location: &str, sessions: &[String], pause: Duration) -> Self {
        Self::with(Orders { location: location.into(), sessions: sessions.into(), pause, redacts: false })
    }

    pub fn spawn_redacting(location: &str, session: &str) -> Self {
        let sessions = vec![session.into()];
        Self::with(Orders { location: location.into(), sessions, pause: Duration::ZERO, redacts: true })
    }

    fn with(orders: Orders) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "process::host", "--ignored", "--nocapture", "--quiet"]);
        command.env("FOLDLOG_ORDERS", serde_json::to_string(&orders).unwrap());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (lines, reports) = (BufReader::new(child.stdout.take().unwrap()).lines(), Arc::<Mutex<Reports>>::default());
        let heard = reports.clone();
        let reader = thread::spawn(move || {
            let mut logged = String::new();
            for line in lines.map(Result::unwrap) {
                match line.starts_with('[') {
                    true => heard.lock().unwrap().push(serde_json::from_str(&line).unwrap()),
                    false => logged += &line,
                }
            }
            logged
        });
        Self { child, reports, reader: Some(reader) }
    }

    #[cfg(feature = "postgres")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    #[cfg(feature = "postgres")]
    pub fn signal(&self, name: &str) {
        crate::support::run(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]));
    }

    /// Waits until this many sessions have reported, from now on, what `awaited` picks.
    pub async fn until(&mut self, sessions: usize, awaited: impl Fn(&News) -> bool) {
        let (mut read, mut seen) = (self.reports.lock().unwrap().len(), HashSet::new());
        eventually(async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the host has died");
            let reports = self.reports.lock().unwrap();
            seen.extend(reports[read..].iter().filter(|(_, news)| awaited(news)).map(|(session, _)| session.clone()));
            read = reports.len();
            (seen.len() >= sessions).then_some(())
        })
        .await
    }

    /// Returns as soon as it can after the first report that `awaited` picks.
    pub async fn until_first(&mut self, awaited: impl Fn(&News) -> bool) {
        while !self.reports.lock().unwrap().iter().any(|(_, news)| awaited(news)) {
            assert_eq!(self.child.try_wait().unwrap(), None, "the host has died");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Sends SIGKILL, and returns all that the process had reported, and what it had logged.
    pub fn kill(mut self) -> (Reports, String) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the host has died");
        self.child.kill().unwrap();
        let logged = self.reader.take().unwrap().join().unwrap();
        (std::mem::take(&mut self.reports.lock().unwrap()), logged)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl News {
    pub fn is_acknowledgement(&self) -> bool {
        matches!(self, Self::Message(..) | Self::Checkpoint(_))
    }
}

/// Asserts that a session's log is sound, has no message twice, and has each one that was acknowledged.
pub async fn assert_nothing_lost(store: &dyn Store, session: &SessionId, reports: &Reports) {
    store::verify(store, session).await.unwrap();
    let events = log(store, session).await.unwrap();
    for (_, news) in reports.iter().filter(|(name, _)| name == session.as_str()) {
        match news {
            News::Message(seq, sent) => assert_eq!(events.get(*seq as usize).and_then(tag).as_ref(), Some(sent)),
            News::Checkpoint(seq) => assert_eq!(events[*seq as usize].kind.name(), "checkpoint"),
            _ => {}
        }
    }

    let (mut view, mut tags) = (SessionView::default(), HashSet::new());
    for (event, seq) in events.iter().zip(0..) {
        view.apply(event).unwrap();
        let next = events.get(seq + 1).map(|next| &next.kind);
        match event.kind {
            EventKind::Message { .. } => assert!(tags.insert(tag(event)), "{session} has event {seq} twice"),
            EventKind::TurnStart { resumed: false, .. } => assert!(matches!(next, Some(EventKind::Message { .. }))),
            EventKind::Checkpoint { .. } => assert!(matches!(next, Some(EventKind::CompactionEnd { error: None, .. }))),
            EventKind::Boundary if view.status().in_turn => {
                assert!(matches!(next, Some(EventKind::TurnEnd { outcome: TurnOutcome::Interrupted, .. })));
            }
            _ => {}
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "other tests run it as a process"]
async fn host() {
    let Ok(orders) = env::var("FOLDLOG_ORDERS") else { return };
    // It does not outlive the test that started it.
    thread::spawn(|| {
        let _ = io::stdin().read_line(&mut String::new());
        process::exit(1)
    });
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_ansi(false).init();
    let Orders { location, sessions, pause, redacts } = serde_json::from_str(&orders).unwrap();
    let runtime = start(store::open(&location).await.unwrap()).await;
    join_all(sessions.iter().map(async |session| {
        loop {
            let outcome =
                if redacts { say_and_redact(&runtime, session).await } else { converse(&runtime, session).await };
            match outcome {
                Ok(()) => {}
                Err(Error::Store(StoreError::Owned { owner })) => report(session, News::Owned(owner)),
                Err(Error::Store(StoreError::Fenced)) => report(session, News::Fenced),
                // A turn whose session was taken while the store was out of reach is found to have ended.
                Err(Error::Store(StoreError::Unavailable(_) | StoreError::Conflict) | Error::TurnEnded) => {
                    report(session, News::Unavailable)
                }
                Err(error) => panic!("{session}: {error}"),
            }
            tokio::time::sleep(pause).await;
        }
    }))
    .await;
}

/// One turn. The window is small, so there is a compaction every few of them.
async fn converse(runtime: &Runtime, name: &str) -> Result<(), Error> {
    let session = runtime.session(name).await?;
    if name.starts_with(REWINDING) {
        return edit_and_rewind(&session).await;
    }
    session.set_header(header()).await?;
    let [question, answer] = [(); 2].map(|()| format!("{:x}", fastrand::u64(..)));
    let ask = async || session.begin_turn(words(&question).repeat(4)).await;
    let turn = match ask().await {
        Ok(turn) => {
            report(name, News::Message(turn.id() + 1, question.clone()));
            turn
        }
        // A retry does not say where in the log its message is.
        Err(Error::Store(StoreError::Unavailable(_))) => insist(name, ask).await?,
        Err(error) => return Err(error),
    };
    turn.pre_step().await?;
    let seq = insist(name, async || turn.append(Message::assistant(words(&answer))).await).await?;
    report(name, News::Message(seq, answer));
    if let Some(compaction) = session.settle().await {
        report(name, News::Checkpoint(compaction.summary_seq + 1));
    }
    turn.end().await
}

/// Puts a new second question in place of the last by a sync, answers it, and rewinds the answer.
async fn edit_and_rewind(session: &Session) -> Result<(), Error> {
    let name = session.id().as_str();
    let [question, answer] = [(); 2].map(|()| format!("{:x}", fastrand::u64(..)));
    let history = History::new(vec!["opening".into(), Message::assistant("greeting"), words(&question).into()]);
    let turn = session.sync(header(), &history).await?.turn;
    report(name, News::Message(turn.id() + 1, question));
    let seq = turn.append(Message::assistant(words(&answer))).await?;
    report(name, News::Message(seq, answer));
    turn.end().await?;
    session.rewind(RewindTo::Before(seq)).await?;
    report(name, News::Discarded(seq));
    Ok(())
}

async fn say_and_redact(runtime: &Runtime, name: &str) -> Result<(), Error> {
    let session = runtime.session(name).await?;
    // A new one each time, since one that was redacted is not stored again.
    let secret = format!("{SECRET}-{:016x}", fastrand::u64(..));
    let mut said = Vec::new();
    for _ in 0..3 {
        let tag = format!("{:x}", fastrand::u64(..));
        said.push(News::Message(session.steer(format!("{tag} {secret}")).await?, tag));
    }
    said.into_iter().for_each(|news| report(name, news));
    session.redact(&secret).await?;
    report(name, News::Redacted);
    Ok(())
}

/// Sends the same message until its fate is known.
async fn insist<T>(session: &str, send: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    loop {
        match send().await {
            Err(Error::Store(StoreError::Unavailable(_) | StoreError::Conflict)) => report(session, News::Unavailable),
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// In one write, so that a kill leaves no half of a line.
fn report(session: &str, news: News) {
    io::stdout().write_all((serde_json::to_string(&(session, news)).unwrap() + "\n").as_bytes()).unwrap();
}
