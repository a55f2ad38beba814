//! `foldlog compact`: one compaction of a whole transcript, as a filter.

use std::sync::Arc;

use anyhow::{Context, Result};
use foldlog::{CancellationToken, Error, Request, Session, SessionId, SummaryError, store::MemoryStore};

use crate::{
    args::Conversation,
    feed::{self, Cue, Feeder},
    setup::{Purpose, Setup},
    terminal::{self, counted, thousands},
};

pub async fn run(args: Conversation) -> Result<()> {
    let setup = Setup::read(&args, None, Purpose::Compact)?;
    let (id, work) = (SessionId::new("compact")?, async |session: &Session| compact(session, &setup).await);
    let request = setup.host((Arc::new(MemoryStore::new()), &id), setup.preset(), setup.header(&[]), work).await?;
    if request.is_over() {
        let (tokens, window) = (thousands(request.tokens()), thousands(setup.window()));
        terminal::aside(format!("warning: {tokens} tokens and a reply do not fit a window of {window}"));
    }
    terminal::json_text(&setup.transcript.to_json_with(&request))
}

async fn compact(session: &Session, setup: &Setup) -> Result<Request> {
    let mut feeder = Feeder::new(session);
    for cue in feed::cues(&setup.transcript, setup.preset()) {
        match cue {
            Cue::Step(_, reply) => feeder.reply(reply, None).await?,
            Cue::Input(input) => feeder.input(input).await?,
        }
    }
    // The last turn is still open, so that the user's last request stays word for word.
    if let Some(preview) = session.preview().await? {
        let before = thousands(session.status().await?.tokens);
        match session.compact_region(preview.range, &CancellationToken::new()).await {
            Err(Error::Summary(SummaryError::NotSmaller)) => terminal::aside("A summary would be no smaller."),
            done => {
                let messages = counted(done.context("cannot compact")?.summary.shadowed.len() as u64, "message");
                let after = thousands(session.status().await?.tokens);
                terminal::aside(format!("Compacted {messages}, from {before} tokens to {after}."));
            }
        }
    } else {
        terminal::aside("No compactable history yet.");
    }
    Ok(session.view().await?.request()?)
}
