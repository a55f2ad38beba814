//! A replay's time, which is that of its log.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use foldlog::{
    Session, Summarizer, Summary, SummaryCall, SummaryError, Transcript, async_trait,
    provider::{HttpSummarizer, Profile},
};

/// Tells a stand-in for the provider when a call that is not a step was made.
const TIME_HEADER: &str = "x-replay-time";
/// A background summary would have been done by the end of so long a pause.
const SUMMARY_TIME: Duration = Duration::from_secs(60);

/// Milliseconds since 1970. It never goes back, and clones share it.
#[derive(Clone)]
pub struct Clock {
    start_ms: u64,
    now_ms: Arc<AtomicU64>,
}

impl Clock {
    /// A clock at the transcript's first time, if it has times.
    pub fn of(transcript: &Transcript) -> Option<Self> {
        let start_ms = transcript.entries().iter().find_map(|entry| entry.time_ms)?;
        Some(Self { start_ms, now_ms: Arc::new(start_ms.into()) })
    }

    /// Puts it back to the start for another run, and gives a clone.
    pub fn rewound(&self) -> Self {
        self.now_ms.store(self.start_ms, Ordering::Relaxed);
        self.clone()
    }

    pub fn now_ms(&self) -> u64 {
        self.now_ms.load(Ordering::Relaxed)
    }

    /// Moves on to the time of the session's next message, without waiting for it.
    pub async fn pass(&self, until_ms: u64, session: &Session) {
        if Duration::from_millis(until_ms.saturating_sub(self.now_ms())) >= SUMMARY_TIME {
            session.settle().await;
        }
        self.now_ms.fetch_max(until_ms, Ordering::Relaxed);
    }
}

/// A summarizer whose calls state the clock's time.
pub struct Timed(pub HttpSummarizer, pub Clock);

#[async_trait]
impl Summarizer for Timed {
    fn profile(&self) -> Profile {
        self.0.profile()
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        let timed = self.0.clone().header(TIME_HEADER, &self.1.now_ms().to_string());
        timed.map_err(|error| SummaryError::Failed(error.to_string()))?.summarize(call).await
    }
}
