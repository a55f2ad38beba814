//! Brings a request's session in line with its history.

use anyhow::{Context, Result};
use foldlog::{Error, RewindTo, Session, Source, Turn, store::StoreError};
use tokio::{sync::SemaphorePermit, time::timeout};

use super::{
    Proxy,
    asked::Asked,
    conversation::{Branch, Claim, Left},
    lock,
    opening::Opening,
    storage::in_time,
    tuning::{LARGE_SYNC_BYTES, STORE_WAIT, SYNC_ATTEMPTS, TURN_WAIT},
};

/// The claim then holds the open turn and the opening.
pub async fn sync(proxy: &Proxy, asked: &Asked<'_>, claim: &mut Claim) -> Result<()> {
    *lock(&claim.conversation.caller) = Some(asked.caller());
    lock(&claim.conversation.known).has_tools = Some(asked.has_tools);
    let _permit = wait_if_large(proxy, asked, claim).await?;
    in_time(STORE_WAIT, attempt_until_synced(proxy, asked, claim)).await
}

/// A burst of long new histories would otherwise share the cores, and all be late.
async fn wait_if_large<'a>(proxy: &'a Proxy, asked: &Asked<'_>, claim: &Claim) -> Result<Option<SemaphorePermit<'a>>> {
    let shared = asked.listed.outline.overlap(&lock(&claim.conversation.known).fingerprints).shared;
    if asked.listed.bytes(shared) <= LARGE_SYNC_BYTES {
        return Ok(None);
    }
    Ok(Some(timeout(TURN_WAIT, proxy.large_syncs.acquire()).await.context("the proxy is too busy")??))
}

async fn attempt_until_synced(proxy: &Proxy, asked: &Asked<'_>, claim: &mut Claim) -> Result<()> {
    let mut needed = usize::MAX;
    let mut attempts = 1;
    loop {
        let error = match attempt(proxy, asked, claim, needed).await {
            Ok(turn) => {
                claim.turn = Some(turn);
                return Ok(());
            }
            Err(error) => error,
        };
        match error.downcast_ref() {
            _ if attempts == SYNC_ATTEMPTS => return Err(error),
            _ if was_taken(&error) => {}
            Some(Error::MessageNeeded(index)) => needed = *index,
            Some(Error::Store(StoreError::Damaged { .. })) => {
                claim.conversation.set_fingerprints(Vec::new(), None);
                return Err(error);
            }
            _ => return Err(error),
        }
        attempts += 1;
    }
}

/// Whether another process has written to the session. Another sync takes it back.
pub fn was_taken(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Store(StoreError::Fenced | StoreError::Conflict)))
}

/// Messages before `needed` are parsed only if they are new.
async fn attempt(proxy: &Proxy, asked: &Asked<'_>, claim: &mut Claim, needed: usize) -> Result<Turn> {
    let session = proxy.runtime.tenant_session(&asked.tenant.name, &claim.conversation.id).await?;
    if let Some(last_message) = claim.returns_to.take() {
        let branch = current_branch(&session, true).await?;
        // The turn's end reaches the session before the rewind does.
        claim.turn = None;
        session.rewind(RewindTo::After(last_message)).await?;
        claim.conversation.note_left(branch);
    }
    let overlap = asked.listed.outline.overlap(&session.fingerprints().await?);
    let changes_past = overlap.discarded + overlap.revised > 0;
    let left = if changes_past { Some(current_branch(&session, false).await?) } else { None };
    let header = read_opening(proxy, asked, claim, session.status().await?.stated_window)?;
    let synced = session.sync(header, &asked.listed.history(overlap.shared.min(needed))?).await?;
    if let Some(branch) = left {
        claim.conversation.note_left(branch);
    }
    remember(claim, &session).await?;
    Ok(synced.turn)
}

async fn current_branch(session: &Session, is_for_return: bool) -> Result<Branch, Error> {
    let fingerprints = session.fingerprints().await?;
    let view = session.view().await?;
    let last_event = view.status().next_seq.saturating_sub(1);
    let last = view.surface().last().filter(|node| !matches!(node.source, Source::Checkpoint { .. }));
    Ok(Branch { fingerprints, left: Left { last_event, last_message: last.map(|node| node.original), is_for_return } })
}

/// The header for this request, in a session whose window was stated to be `found`. A guessed one will not do:
/// it was made with the cap in it, so a lower cap would let the refused prompt through again.
pub fn read_opening(proxy: &Proxy, asked: &Asked, claim: &mut Claim, found: Option<u64>) -> Result<foldlog::Header> {
    let route = asked.route(proxy.window, found);
    let opening = Opening::read(asked, route, claim.opening.take())?;
    Ok(claim.opening.insert(opening).header.clone())
}

/// Notes what the session has now, by which the next request finds it.
pub async fn remember(claim: &Claim, session: &Session) -> Result<(), Error> {
    let events = session.status().await?.next_seq;
    claim.conversation.set_fingerprints(session.fingerprints().await?, Some(events));
    Ok(())
}
