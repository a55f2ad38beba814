//! `foldlog compact`: one compaction of a whole transcript, as a filter.

use std::sync::Arc;

use anyhow::{Context, Result};
use foldlog::{
    CancellationToken, Error, Request, Session, SessionId, SummaryError, replay::Player, store::MemoryStore,
};

use crate::{
    terminal::{self, counted, thousands},
    transcript::{ReadFor, Setup, TranscriptArgs},
};

pub async fn run(args: TranscriptArgs) -> Result<()> {
    let setup = Setup::read(&args, None, ReadFor::Compact)?;
    let (id, work) = (SessionId::new("compact")?, async |session: &Session| compact(session, &setup).await);
    let request =
        setup.host((Arc::new(MemoryStore::new()), &id), setup.preset(), (setup.header(&[]), None), work).await?;
    if request.is_over() {
        let (tokens, window) = (thousands(request.tokens()), thousands(setup.window()));
        terminal::stderr(format!("warning: {tokens} tokens and a reply do not fit a window of {window}"));
    }
    terminal::json_text(&setup.transcript.to_json_with(&request))
}

async fn compact(session: &Session, setup: &Setup) -> Result<Request> {
    let mut player = Player::new(session, None);
    for entry in setup.transcript.entries_for(setup.preset()).iter() {
        player.add(entry).await?;
    }
    // The last turn is still open, so that the user's last request stays word for word.
    if let Some(preview) = session.preview().await? {
        let before = thousands(session.status().await?.tokens);
        match session.compact_region(preview.range, &CancellationToken::new()).await {
            Err(Error::Summary(SummaryError::NotSmaller)) => terminal::stderr("A summary would be no smaller."),
            done => {
                let messages = counted(done.context("cannot compact")?.summary.shadowed.len() as u64, "message");
                let after = thousands(session.status().await?.tokens);
                terminal::stderr(format!("Compacted {messages}, from {before} tokens to {after}."));
            }
        }
    } else {
        terminal::stderr("No compactable history yet.");
    }
    Ok(session.view().await?.request()?)
}
