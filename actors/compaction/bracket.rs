//! A bracket: the lock of one compaction, from its start event to its end event.

use std::sync::Arc;

use crate::{
    actors::{
        lifecycle::ReplyTo,
        session::{Claim, SessionAddress, SessionMessage},
        summarizer::UsageTally,
    },
    engine::{Chosen, Committed, Engine},
    log::Compaction,
    model::{Error, Seq},
    summary::Draft,
};

/// However its holder ends, the session is told to close what is left open.
pub(super) struct CompactionLock {
    link: SessionAddress,
    id: Seq,
    chosen: Chosen,
    /// What its calls have used, which is logged however it ends.
    pub(super) tally: Arc<UsageTally>,
    /// `None` once the end is logged.
    claim: Option<Claim>,
}

impl CompactionLock {
    pub(super) async fn open(link: &SessionAddress, chosen: Chosen) -> Result<Self, Error> {
        let message = Box::new(chosen.clone());
        let own = link.clone();
        // The bracket is made inside the answer, so that it is closed even if this future is dropped first.
        let bracket =
            move |claim: Claim| Self { link: own, id: claim.id(), chosen, tally: Arc::default(), claim: Some(claim) };
        link.ask(|answer| SessionMessage::BeginCompaction(message, answer.converting(bracket))).await
    }

    /// Logs the summary, the checkpoint and the end, working them out off the async workers if that is `slow`.
    pub(super) async fn commit(&mut self, draft: Draft, stands_in: bool, slow: bool) -> Result<Compaction, Error> {
        let id = self.id;
        let chosen = self.chosen.clone();
        let draft = draft.with_usage(self.tally.usage());
        let commit = self.link.transact(slow, move |engine| engine.commit_compaction(id, &chosen, draft, stands_in));
        let Committed { compaction, freed } = commit.await?;
        self.claim = None;
        metrics::counter!("foldlog_tokens_saved_total", "by" => "summary").increment(freed.0);
        Ok(compaction)
    }

    /// Logs the end of a failed compaction. If even that fails, dropping the bracket sees to the lock.
    pub(super) async fn fail(mut self, error: &Error) {
        let id = self.id;
        let reason = error.to_string();
        let charge = self.tally.charge_for_failure();
        if self.link.transact(false, move |engine| Ok((engine.fail_compaction(id, reason, charge), ()))).await.is_ok() {
            self.claim = None;
        }
    }
}

impl Drop for CompactionLock {
    fn drop(&mut self) {
        let Some(claim) = self.claim.take() else { return };
        let link = self.link.clone();
        let close = move || {
            // Release the claim first: the session closes only a compaction that nobody holds.
            drop(claim);
            link.send(SessionMessage::CloseAbandoned);
        };
        let Some(charge) = self.tally.charge_for_failure() else { return close() };
        let id = self.id;
        let end = move |engine: &Engine| Ok((engine.fail_compaction(id, "abandoned".into(), Some(charge)), ()));
        self.link.send_transaction(false, end, ReplyTo::new(move |_| close()));
    }
}
