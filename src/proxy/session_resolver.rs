//! Finds the session for a request: one that it goes on with, a fork of one whose folds it can use, or a new one.
//!
//! The choice decides only what a request costs. Whichever session it gets, a sync leaves in it nothing that the
//! request's own history does not cover.

use std::{cmp::Reverse, sync::Arc};

use tokio::time::timeout;

use super::{
    ProxyState,
    claim::{ClaimOrigin, ConversationClaim},
    client_request::ClientRequest,
    conversation::{Conversation, ConversationFacts, Keeping},
    error::{Fault, in_time},
    fallbacks::Lessons,
    storage, tenants,
    tuning::{HANG_UP_WAIT, PLACINGS, SAVE_WAIT, SETTLE_WAIT, STOCK_OPENING, WORN_EVENTS, WORN_EVENTS_PER_MESSAGE},
};
use crate::{
    engine::{Overlap, SessionView},
    lock::lock,
    log::{ClientCopy, Note, SessionOrigin},
    store,
};

/// A conversation, and how the request's history stands to it.
struct Candidate {
    conversation: Arc<Conversation>,
    known: ConversationFacts,
    overlap: Overlap,
    /// Whether the two are surely one person's.
    is_proven: bool,
}

/// What a session's text may have to do with a system prompt other than the request's.
#[derive(Clone, Copy, PartialEq)]
enum PromptMatch {
    /// There is no other, or it was the same person's.
    Own,
    /// There is another, and nothing in the session was made from it.
    Varies,
    /// The session may hold what another person's prompt said.
    Foreign,
}

/// What came of trying a candidate.
enum Tried {
    Claimed(ConversationClaim),
    /// Another process has changed it.
    Stale,
    Useless(PromptMatch),
}

pub(super) struct SessionResolver<'a> {
    pub(super) proxy: &'a Arc<ProxyState>,
    pub(super) client_request: &'a ClientRequest<'a>,
}

impl SessionResolver<'_> {
    /// A session that is in line with the request, and has a turn open.
    pub(super) async fn claim(&self) -> Result<ConversationClaim, Fault> {
        match self.kin(true).await {
            Tried::Claimed(claim) => Ok(claim),
            Tried::Stale => self.fresh(PromptMatch::Own).await,
            Tried::Useless(prompt) => self.fresh(prompt).await,
        }
    }

    /// A fork of the folded session that the request belongs to, if there is one. That session is left as it is.
    pub(super) async fn fork_of_folded(&self) -> Option<ConversationClaim> {
        if let Tried::Claimed(claim) = self.kin(false).await { Some(claim) } else { None }
    }

    async fn kin(&self, may_take: bool) -> Tried {
        for _ in 0..PLACINGS {
            let Some(best) = self.find().await else { break };
            let tried = self.take_or_fork(&best, may_take).await.unwrap_or_else(|fault| {
                self.proxy.tally.note_failure("a conversation went on in a new session", &fault);
                Tried::Useless(PromptMatch::Own)
            });
            let Tried::Stale = tried else { return tried };
            let _ =
                timeout(SAVE_WAIT, storage::close(self.proxy, self.client_request.tenant, &best.conversation)).await;
        }
        Tried::Useless(PromptMatch::Own)
    }

    /// The store is asked only if the history has a reply that no conversation in memory has.
    async fn find(&self) -> Option<Candidate> {
        let best = self.best_in_memory();
        if !self.client_request.message_list.has_reply(best.as_ref().map_or(0, |best| best.overlap.shared)) {
            return best;
        }
        storage::load_kin(self.proxy, self.client_request).await;
        self.best_in_memory()
    }

    fn best_in_memory(&self) -> Option<Candidate> {
        let ClientRequest { tenant, scope, message_list, takes_tools, .. } = self.client_request;
        let conversations = lock(&tenant.index).candidates(*scope, message_list.fingerprints());
        let candidates = conversations.into_iter().map(|conversation| self.compare(conversation));
        // A side request with no tools copies the agent's history, and must not lead the agent away from its session.
        let is_side = |one: &Candidate| *takes_tools && !one.known.takes_tools && one.known.keeping == Keeping::NotYet;
        candidates.filter(|one| one.overlap.shared > 0 && !is_side(one)).min_by_key(|one| {
            let is_busy = one.conversation.held.try_lock().is_err();
            let is_unlike = one.known.takes_tools != *takes_tools;
            (Reverse(one.overlap.shared), is_unlike, !one.known.is_folded, one.overlap.discarded, is_busy)
        })
    }

    fn compare(&self, conversation: Arc<Conversation>) -> Candidate {
        let known = lock(&conversation.known).clone();
        let alignment = self.client_request.message_list.outline.align(&known.copy);
        Candidate { conversation, known, overlap: alignment.overlap, is_proven: alignment.is_proven }
    }

    async fn take_or_fork(&self, best: &Candidate, may_take: bool) -> Result<Tried, Fault> {
        let conversation = &best.conversation;
        if !storage::is_current(self.proxy, conversation).await {
            return Ok(Tried::Stale);
        }
        if may_take
            && self.goes_on_with(best)
            && let Ok(held) = timeout(HANG_UP_WAIT, conversation.held.clone().lock_owned()).await
        {
            // Another request may have had it meanwhile.
            let best = self.compare(conversation.clone());
            if best.known.is_closed {
                return Ok(Tried::Stale);
            }
            if self.goes_on_with(&best) {
                let claim = ConversationClaim::open(
                    self.proxy,
                    self.client_request,
                    conversation.clone(),
                    held,
                    ClaimOrigin::Continued,
                )
                .await?;
                return self.take(claim, &best).await;
            }
        }
        self.fork(&self.compare(conversation.clone())).await
    }

    /// Whether the request takes the session over. It may take back a last step, as a retry or an edit does, but
    /// nothing that another agent could still be building on.
    fn goes_on_with(&self, candidate: &Candidate) -> bool {
        let Candidate { known, overlap, .. } = candidate;
        let message_list = &self.client_request.message_list;
        let discarded = &known.copy.entries[known.copy.entries.len() - overlap.discarded..];
        let replies = discarded.iter().filter(|entry| entry.fingerprint.is_reply()).count();
        let takes_back_a_step = replies <= 1
            && (replies == discarded.len() || self.is_one_person(candidate))
            && message_list.has_reply(0)
            && !message_list.has_reply(overlap.shared);
        known.takes_tools == self.client_request.takes_tools
            && overlap.shared > 0
            && (discarded.is_empty() || takes_back_a_step)
    }

    fn is_one_person(&self, candidate: &Candidate) -> bool {
        candidate.is_proven || self.client_request.scope.is_unique
    }

    async fn take(&self, mut claim: ConversationClaim, best: &Candidate) -> Result<Tried, Fault> {
        let view = claim.view().await?;
        let prompt = self.prompt(best, &view);
        if prompt == PromptMatch::Foreign || (best.overlap.discarded > 0 && is_worn(&view)) {
            return Ok(Tried::Useless(prompt));
        }
        if prompt == PromptMatch::Varies && !varies(&view) {
            // A summary under way has the other prompt before it. One that lands first shows in the next look.
            claim.session.cancel().await;
            if self.prompt(best, &claim.view().await?) == PromptMatch::Foreign {
                return Ok(Tried::Useless(PromptMatch::Foreign));
            }
        } else if best.overlap.discarded > 0 {
            let _ = timeout(SETTLE_WAIT, claim.session.settle()).await;
        }
        claim.held.lessons.prompt_varies = prompt == PromptMatch::Varies;
        claim.sync(self.client_request, best.overlap.shared).await?;
        if best.overlap.discarded == 0 && best.known.copy.entries.iter().any(|entry| entry.fingerprint.is_reply()) {
            claim.origin = ClaimOrigin::WentOn;
        }
        Ok(Tried::Claimed(claim))
    }

    /// A session with no folds has nothing that the request does not bring itself.
    async fn fork(&self, parent: &Candidate) -> Result<Tried, Fault> {
        let Candidate { conversation, known, overlap, .. } = parent;
        if !known.is_folded
            || !self.client_request.message_list.fingerprints()[..overlap.shared].iter().any(|one| one.is_reply())
        {
            return Ok(Tried::Useless(PromptMatch::Own));
        }
        let store = self.proxy.runtime.store();
        let view = in_time(store::load(store, &conversation.id)).await?;
        let copy = in_time(store::client_copy(store, &conversation.id, &view)).await?;
        let prompt = self.prompt(parent, &view);
        if prompt == PromptMatch::Foreign {
            return Ok(Tried::Useless(prompt));
        }
        let overlap = self.client_request.message_list.outline.align(&copy).overlap;
        let cut = copy.start_of(copy.entries.len() - overlap.discarded).unwrap_or(view.state().next);
        let child = self.begin(Some(parent))?;
        let held = child.held.clone().lock_owned().await;
        let forked = async {
            in_time(store::fork(store, &conversation.id, cut.saturating_sub(1), &child.id)).await?;
            let mut claim =
                ConversationClaim::open(self.proxy, self.client_request, child.clone(), held, ClaimOrigin::Forked)
                    .await?;
            if copy.can_rewind(cut) {
                claim.session.carry_folds(view, cut).await?;
            }
            claim.held.lessons = Lessons { prompt_varies: prompt == PromptMatch::Varies, ..known.lessons.clone() };
            claim.sync(self.client_request, overlap.shared).await?;
            Ok(Tried::Claimed(claim))
        };
        forked.await.inspect_err(|_| drop(storage::close(self.proxy, self.client_request.tenant, &child))).inspect(
            |_| {
                metrics::counter!("foldlog_proxy_forks_total").increment(1);
            },
        )
    }

    async fn fresh(&self, prompt: PromptMatch) -> Result<ConversationClaim, Fault> {
        let conversation = self.begin(None)?;
        let held = conversation.held.clone().lock_owned().await;
        let mut claim =
            ConversationClaim::open(self.proxy, self.client_request, conversation, held, ClaimOrigin::Fresh).await?;
        claim.held.lessons.prompt_varies = prompt != PromptMatch::Own;
        claim.sync(self.client_request, 0).await?;
        let origin = SessionOrigin { project: self.proxy.project.clone(), ..self.client_request.origin() };
        if origin != SessionOrigin::default() {
            in_time(claim.session.log_aside(origin.event())).await.inspect_err(|_| claim.close())?;
        }
        Ok(claim)
    }

    /// A conversation with an empty draft.
    fn begin(&self, parent: Option<&Candidate>) -> Result<Arc<Conversation>, Fault> {
        let ClientRequest { tenant, scope, message_list, .. } = self.client_request;
        let (history, forgotten) = (message_list.fingerprints(), &self.proxy.storage.forgotten);
        let was_deleted = parent.is_some_and(|parent| parent.known.keeping == Keeping::Never);
        let is_deleted =
            was_deleted || store::deletion_keys(&tenant.name, history).any(|key| forgotten.is_deleted(key));
        let keeping = if is_deleted { Keeping::Never } else { Keeping::NotYet };
        let inherited = parent.map(|parent| parent.conversation.steering.clone());
        let steering =
            inherited.or_else(|| tenant.steering(*scope, self.client_request.redactions)).unwrap_or_default();
        let conversation =
            Conversation::new(scope.new_id(history)?, *scope, self.client_request.redactions, keeping, steering);
        self.proxy.runtime.drafts.open(&conversation.id, 0);
        lock(&tenant.index).add(&conversation);
        tenants::admit(self.proxy, message_list.bytes(0));
        Ok(conversation)
    }

    /// Apps put the user's own data into the system prompt, and a model's summary or hidden step may repeat it.
    fn prompt(&self, candidate: &Candidate, view: &SessionView) -> PromptMatch {
        let ours = &self.client_request.header;
        let is_same = view.header().is_some_and(|theirs| theirs.system == ours.system && theirs.tools == ours.tools);
        if self.is_one_person(candidate) || (is_same && !varies(view)) {
            return PromptMatch::Own;
        }
        let copy = &candidate.known.copy;
        let has_summary = !varies(view) && view.surface().iter().any(|node| node.is_checkpoint() && !node.is_digest());
        let shared = copy.entries.iter().take(candidate.overlap.shared).map(|entry| entry.size.0).sum::<u64>();
        let is_foreign = !is_same && (has_summary || has_unshown_text(copy) || shared < STOCK_OPENING);
        if is_foreign { PromptMatch::Foreign } else { PromptMatch::Varies }
    }
}

/// Whether a session has no folds to lose, and a log that is mostly what rewinds have discarded. A classifier that
/// puts each new case after the same examples would otherwise rewind one ever longer log.
fn is_worn(view: &SessionView) -> bool {
    let state = view.state();
    !state.is_folded && state.next > WORN_EVENTS + WORN_EVENTS_PER_MESSAGE * state.surface.len() as u64
}

fn varies(view: &SessionView) -> bool {
    view.state().relay().is_some_and(|relay| relay.prompt_varies)
}

/// Whether the model has written anything in the session that its client does not have.
fn has_unshown_text(copy: &ClientCopy) -> bool {
    copy.latest_hidden().is_some() || copy.entries.iter().any(|entry| entry.shown_otherwise)
}
