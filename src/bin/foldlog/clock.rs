//! A replay's time, which is that of its log, and the calls that are made between steps.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use foldlog::{
    Request, Session, Summarizer, Summary, SummaryCall, SummaryError, Transcript, async_trait,
    provider::{Client, HttpSummarizer, Profile},
};

use crate::terminal;

/// Tells a stand-in for the provider when a call that is not a step was made.
const TIME_HEADER: &str = "x-replay-time";
pub const KEEP_WARM_HEADER: (&str, &str) = ("x-foldlog-purpose", "keep-warm");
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

    fn advance(&self, time_ms: u64) {
        self.now_ms.fetch_max(time_ms, Ordering::Relaxed);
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

/// Lets the time between a log's messages pass, without waiting for it.
pub struct Pauses<'a> {
    session: &'a Session,
    clock: Option<&'a Clock>,
    /// Where keep-warm calls go.
    client: Option<&'a Client>,
    /// The latest step, and when it or the latest keep-warm call was sent.
    last: Option<(Request, u64)>,
    pub keep_warm_calls: u64,
}

impl<'a> Pauses<'a> {
    pub fn new(session: &'a Session, clock: Option<&'a Clock>, client: Option<&'a Client>) -> Self {
        Self { session, clock, client, last: None, keep_warm_calls: 0 }
    }

    /// Notes the request of a step that was sent just now, if it was answered.
    pub fn note_step(&mut self, request: Option<Request>) {
        self.last = request.zip(self.clock.map(Clock::now_ms));
    }

    /// Moves on to the time of the next message.
    pub async fn pass(&mut self, until_ms: Option<u64>) -> Result<()> {
        let (Some(clock), Some(until_ms)) = (self.clock, until_ms) else { return Ok(()) };
        if Duration::from_millis(until_ms.saturating_sub(clock.now_ms())) >= SUMMARY_TIME {
            self.session.settle().await;
        }
        self.keep_warm(until_ms).await?;
        clock.advance(until_ms);
        Ok(())
    }

    /// Makes the calls after the last step. Nothing tells a host that its user has left for good.
    pub async fn end(&mut self) -> Result<()> {
        self.keep_warm(u64::MAX).await
    }

    async fn keep_warm(&mut self, until_ms: u64) -> Result<()> {
        let (Some(clock), Some(client)) = (self.clock, self.client) else { return Ok(()) };
        while let Some((step, sent_ms)) = &mut self.last
            && let Some(call) = self.session.keep_warm(step).await?
            && Duration::from_millis(until_ms.saturating_sub(*sent_ms)) > call.every
        {
            *sent_ms += call.every.as_millis() as u64;
            clock.advance(*sent_ms);
            self.keep_warm_calls += 1;
            match client.send(&call.request, &[KEEP_WARM_HEADER, (TIME_HEADER, &sent_ms.to_string())]).await {
                Ok(reply) => self.session.record_keep_warm(reply.usage.unwrap_or_default()).await?,
                Err(error) => {
                    terminal::aside(format!("warning: a keep-warm call failed: {error}"));
                    self.last = None;
                }
            }
        }
        Ok(())
    }
}
