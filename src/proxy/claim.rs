//! A request's hold on its conversation.

use std::sync::Arc;

use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout},
};

use super::{
    ProxyState,
    client_request::ClientRequest,
    conversation::{Conversation, Keeping, TurnState},
    error::{Fault, in_time},
    fallbacks::Lessons,
    session_header, steering, storage,
    tenant::ProxyTenant,
    tuning::{LARGE_SYNC_BYTES, SAVE_WAIT},
};
use crate::{
    actors::{Session, Turn},
    engine::SessionView,
    lock::lock,
    model::{Error, Seq},
    wire::Header,
};

/// How a request came by its session.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ClaimOrigin {
    Fresh,
    Forked,
    /// It repeats or changes the session's last request.
    Continued,
    /// It builds on the session's last reply.
    WentOn,
}

/// What the upstream has made of the request's key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyVerdict {
    Untried,
    Accepted,
    Refused,
}

pub(super) struct ConversationClaim {
    proxy: Arc<ProxyState>,
    tenant: Arc<ProxyTenant>,
    pub(super) conversation: Arc<Conversation>,
    pub(super) held: OwnedMutexGuard<TurnState>,
    pub(super) session: Session,
    pub(super) origin: ClaimOrigin,
    pub(super) key: KeyVerdict,
    /// The seq of the first event that this request has added to the session.
    pub(super) first_event: Seq,
}

impl ConversationClaim {
    pub(super) async fn open(
        proxy: &Arc<ProxyState>,
        client_request: &ClientRequest<'_>,
        conversation: Arc<Conversation>,
        held: OwnedMutexGuard<TurnState>,
        origin: ClaimOrigin,
    ) -> Result<Self, Fault> {
        let known = lock(&conversation.known).session.clone();
        let session = match known {
            Some(session) => Ok(session),
            None => in_time(proxy.runtime.tenant_session(&client_request.tenant.name, &conversation.id)).await,
        };
        let session = session.inspect_err(|_| drop(storage::close(proxy, client_request.tenant, &conversation)))?;
        lock(&conversation.known).session = Some(session.clone());
        let (proxy, tenant) = (proxy.clone(), client_request.tenant.clone());
        Ok(Self { proxy, tenant, conversation, held, session, origin, key: KeyVerdict::Untried, first_event: 0 })
    }

    pub(super) fn turn(&self) -> Result<&Turn, Error> {
        self.held.turn.as_ref().ok_or(Error::TurnEnded)
    }

    /// After a failure the conversation is closed, so that the next request starts anew.
    pub(super) async fn view(&self) -> Result<SessionView, Fault> {
        in_time(self.session.view()).await.inspect_err(|_| self.close())
    }

    pub(super) fn close(&self) {
        storage::close(&self.proxy, &self.tenant, &self.conversation);
    }

    /// Brings the session in line with the request, whose first `shared` messages it is thought to have.
    pub(super) async fn sync(&mut self, client_request: &ClientRequest<'_>, shared: usize) -> Result<(), Fault> {
        let model = &client_request.header.route.model;
        if self.held.lessons.model != *model {
            let prompt_varies = self.held.lessons.prompt_varies;
            self.held.lessons = Lessons { model: model.clone(), prompt_varies, ..Lessons::default() };
        }
        {
            let mut known = lock(&self.conversation.known);
            (known.upstream_auth, known.agent_id) =
                (Some(client_request.upstream_auth().into()), client_request.origin().agent_id);
            (known.takes_tools, known.used, known.unsaved_bytes) =
                (client_request.takes_tools, Instant::now(), client_request.message_list.bytes(0));
        }
        let first_new = self.view().await?.state().next;
        self.held.turn = Some(in_time(self.sync_from(client_request, shared)).await.inspect_err(|_| self.close())?);
        self.first_event = first_new;
        let pins = lock(&self.conversation.steering).pins.clone();
        if let Some(pins) = pins {
            self.tenant.share_steering(&self.conversation);
            // The pins may be too large for a new model's window, and the request must still go.
            if let Err(fault) = in_time(steering::set_pins(&self.session, &pins)).await {
                self.proxy.tally.note_failure("a pin was left out", &fault);
            }
        }
        self.tenant.remember(&self.conversation, &self.view().await?);
        Ok(())
    }

    async fn sync_from(&self, client_request: &ClientRequest<'_>, shared: usize) -> Result<Turn, Fault> {
        let header = self.header(client_request, &self.held.lessons).await?;
        // The client may have written the last shared message its own way.
        let mut from = shared.saturating_sub(1);
        let is_large = client_request.message_list.bytes(from) > LARGE_SYNC_BYTES;
        let _turn_to_count = if is_large { self.proxy.large_syncs.acquire().await.ok() } else { None };
        loop {
            match self.session.sync(header.clone(), &client_request.message_list.history(from)?).await {
                Err(Error::MessageNeeded(index)) if index < from => from = index,
                synced => return Ok(synced?.turn),
            }
        }
    }

    /// Gives the session the header that these lessons call for.
    pub(super) async fn reopen(&self, client_request: &ClientRequest<'_>, lessons: &Lessons) -> Result<(), Fault> {
        in_time(self.session.set_header(self.header(client_request, lessons).await?)).await
    }

    async fn header(&self, client_request: &ClientRequest<'_>, lessons: &Lessons) -> Result<Header, Fault> {
        Ok(session_header::header(&self.proxy, client_request, lessons, self.is_paused(), self.view().await?.header()))
    }

    pub(super) fn is_paused(&self) -> bool {
        lock(&self.conversation.steering).is_paused
    }

    /// Lets the next request have the conversation, and stores it if it is worth that and its key was good.
    pub(super) async fn release(self, client_request: &ClientRequest<'_>) {
        let Ok(view) = self.view().await else { return };
        let Self { proxy, tenant, conversation, held, session, origin, key, .. } = self;
        if key == KeyVerdict::Refused {
            storage::close(&proxy, &tenant, &conversation);
            return;
        }
        tenant.remember(&conversation, &view);
        {
            let mut known = lock(&conversation.known);
            (known.used, known.lessons) = (Instant::now(), held.lessons.clone());
            known.is_key_accepted |= key == KeyVerdict::Accepted;
            // A history that begins with replies in it may be a side request's, or a window that slides.
            let is_worth_it = match origin {
                ClaimOrigin::Fresh | ClaimOrigin::Continued => {
                    !client_request.message_list.has_reply(0) || (origin == ClaimOrigin::Fresh && known.is_folded)
                }
                ClaimOrigin::Forked => false,
                ClaimOrigin::WentOn => true,
            };
            if key == KeyVerdict::Accepted && is_worth_it && known.keeping == Keeping::NotYet {
                known.keeping = Keeping::Kept;
            }
        }
        drop((held, view));
        let (saved, is_saved) = tokio::sync::oneshot::channel::<()>();
        tokio::spawn(async move {
            storage::save(&proxy, &tenant, &conversation).await;
            drop(saved);
            // A summary in the background is stored as soon as it is committed.
            if session.settle().await.is_some()
                && let Ok(_unused) = conversation.held.try_lock()
                && let Ok(view) = session.view().await
            {
                tenant.remember(&conversation, &view);
            }
            if conversation.held.try_lock().is_ok() {
                storage::save(&proxy, &tenant, &conversation).await;
            }
        });
        let _ = timeout(SAVE_WAIT, is_saved).await;
    }
}
