//! What a host adds to a session's bill and log, and removes from its log.

use super::Session;
use crate::{
    actors::session::SessionMessage,
    engine::Engine,
    log::{EventKind, FailedStep, Note, Redaction},
    model::{Error, Usage, secrets},
    store,
};

impl Session {
    /// Adds to the [bill](crate::SessionView::bill) a step that left no reply to append, because it failed
    /// or was stopped. [`StreamAssembler::usage`](crate::provider::StreamAssembler::usage) gives what a
    /// stream had reported by then.
    pub async fn record_failed_step(&self, usage: Usage) -> Result<(), Error> {
        self.admitted()?.transact(false, move |engine: &Engine| Ok((vec![engine.failed_step(usage)], ()))).await
    }

    /// Logs why a step failed, for `foldlog inspect` and the page to show. The event is a
    /// [`Note`](EventKind::Note) named `step/failed`, whose data is `{"cause": ...}`.
    ///
    /// What looks like a credential is left out, and so is all past the first 1,000 characters.
    pub async fn note_failed_step(&self, cause: &str) -> Result<(), Error> {
        const LONGEST: usize = 1000;
        let cause: String = secrets::redacted(cause).chars().take(LONGEST).collect();
        self.log_aside(FailedStep { cause }.event()).await
    }

    /// Logs an event that changes no request.
    pub(crate) async fn log_aside(&self, event: EventKind) -> Result<(), Error> {
        self.admitted()?.transact(false, move |_: &Engine| Ok((vec![event], ()))).await
    }

    /// Replaces a text with `[redacted]` throughout the log, the snapshot and the surface, as
    /// [`store::redact`] does. An open turn goes on, and a compaction under way is called off. If the
    /// text was there, it is also removed from the messages, headers and pins that come later.
    ///
    /// Earlier signed thinking is no longer sent. A [`Request`](crate::Request) or a view that the host
    /// already holds is not changed. After a failure it is safe to call again.
    pub async fn redact(&self, text: &str) -> Result<Redaction, Error> {
        let redactor = store::redactor(text)?;
        let link = self.admitted()?;
        let done = link.ask(|answer| SessionMessage::Redact(redactor, answer)).await?;
        // Its summary could no longer be committed, and its further calls would send the text again.
        if !done.events.is_empty() {
            self.cancel().await;
        }
        link.store().purge().await?;
        Ok(done)
    }
}
