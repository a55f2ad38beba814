//! Brings a request's session in line with its history.

use anyhow::Result;
use foldlog::{Error, Session, Turn, store::StoreError};

use super::{
    Proxy,
    asked::Asked,
    conversation::{Branch, Claim},
    lock,
    opening::Opening,
    tuning::SYNC_ATTEMPTS,
};

/// Finds the session and syncs it. The claim then holds the open turn and the opening.
pub async fn open(proxy: &Proxy, asked: &Asked<'_>) -> Result<Claim> {
    let mut claim = asked.search(&**proxy.runtime.store()).claim().await?;
    *lock(&claim.conversation.caller) = Some(asked.caller());
    let mut needed = usize::MAX;
    let mut attempts = 1;
    loop {
        let error = match sync(proxy, asked, &mut claim, needed).await {
            Ok(turn) => {
                claim.turn = Some(turn);
                return Ok(claim);
            }
            Err(error) => error,
        };
        match error.downcast_ref() {
            _ if attempts == SYNC_ATTEMPTS => return Err(error),
            Some(Error::MessageNeeded(index)) => needed = *index,
            // Another process has written to the session. Opening it again takes it back.
            Some(Error::Store(StoreError::Fenced | StoreError::Conflict)) => {}
            Some(Error::Store(StoreError::Damaged { .. })) => {
                claim.conversation.set_fingerprints(Vec::new(), None);
                return Err(error);
            }
            _ => return Err(error),
        }
        attempts += 1;
    }
}

/// Messages before `needed` are parsed only if they are new.
async fn sync(proxy: &Proxy, asked: &Asked<'_>, claim: &mut Claim, needed: usize) -> Result<Turn> {
    let session = proxy.runtime.tenant_session(&asked.tenant.name, &claim.conversation.id).await?;
    let before = session.fingerprints().await?;
    let status = session.status().await?;
    let header = read_opening(proxy, asked, claim, status.window)?;
    let shared = asked.listed.outline.overlap(&before).shared;
    let synced = session.sync(header, &asked.listed.history(shared.min(needed))?).await?;
    if synced.overlap.discarded + synced.overlap.revised > 0 {
        claim.conversation.note_left(Branch { fingerprints: before, last_event: status.next_seq.saturating_sub(1) });
    }
    remember(claim, &session).await?;
    Ok(synced.turn)
}

/// The header for this request, in a session that has found its window to be `found`.
pub fn read_opening(proxy: &Proxy, asked: &Asked, claim: &mut Claim, found: Option<u64>) -> Result<foldlog::Header> {
    let route = asked.route(proxy.window, found);
    let opening = Opening::read(asked.form, asked.body, asked.listed.leading, route, claim.opening.take())?;
    Ok(claim.opening.insert(opening).header.clone())
}

/// Notes what the session has now, by which the next request finds it.
pub async fn remember(claim: &Claim, session: &Session) -> Result<(), Error> {
    claim.conversation.set_fingerprints(session.fingerprints().await?, None);
    Ok(())
}
