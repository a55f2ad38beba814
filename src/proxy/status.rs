//! How the conversations that are in memory stand, and what the proxy has cost and saved.

use std::{cmp::Reverse, sync::Arc};

use serde::Serialize;

use super::{
    Proxy, ProxyState,
    conversation::{Conversation, Keeping},
    error::{Fault, in_time},
    tenant::ProxyTenant,
};
use crate::{
    cost::{CostModel, Costs},
    lock::lock,
    model::{SessionId, StoreError},
    store,
};

/// One conversation, as its next request would find it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConversationStatus {
    /// Its session.
    pub session: SessionId,
    /// The client's own id for it, if the client sends one.
    pub agent_id: Option<String>,
    /// The folder that the agent works in, if the proxy was told.
    pub project: Option<String>,
    /// The model of its last request.
    pub model: Option<String>,
    /// The size of its prompt, as folded.
    pub tokens: u64,
    /// The model's window, if it is known or assumed.
    pub window: Option<u64>,
    /// How many of its messages are masked or shortened.
    pub masked: u64,
    /// How many summaries have taken the place of its older history.
    pub compactions: u64,
    /// Whether a summary is being written.
    pub is_summarizing: bool,
    /// Whether folding is paused.
    pub is_paused: bool,
    /// Whether its folds are only worked out, and not sent.
    pub is_shadow: bool,
    /// The texts that are pinned.
    pub pins: Vec<String>,
    /// The seconds since its last request.
    pub idle_seconds: u64,
    /// What its session has cost.
    pub costs: Costs,
}

impl Proxy {
    /// Up to `limit` of all tenants' conversations that are in memory, the latest first. With a `name`, only those
    /// that have it as their session's id or as the client's own.
    pub async fn conversations(&self, name: Option<&str>, limit: usize) -> Vec<ConversationStatus> {
        let mut statuses = Vec::new();
        for (_, conversation) in named(self.0.tenants.conversations(), name).iter().take(limit) {
            // It may have been closed meanwhile.
            statuses.extend(status(&self.0, conversation).await.ok());
        }
        statuses
    }

    /// What all calls through it have cost since it was built, beside what the agents would have paid alone.
    ///
    /// It reads the logs of the first 1,000 sessions. Any other call is taken to cost the same either way.
    pub async fn costs(&self) -> Costs {
        let (paid, sessions) = self.0.tally.paid();
        let mut costs = Costs::default();
        for (id, from) in sessions {
            // The calls of a session that has gone are still among those that were paid for.
            let Ok(model) = store::costs(self.0.runtime.store(), &id).await else { continue };
            costs += model.calls().filter(|call| call.seq >= from).map(|call| call.costs).sum();
        }
        costs.add_unlogged(&paid, self.0.is_shadow);
        costs
    }
}

type OfTenant = (Arc<ProxyTenant>, Arc<Conversation>);

/// The conversations that have served a request and go by `name`, the latest first. A side request's comes last.
pub(super) fn named(mut all: Vec<OfTenant>, name: Option<&str>) -> Vec<OfTenant> {
    all.retain(|(_, one)| {
        let known = lock(&one.known);
        known.session.is_some()
            && name.is_none_or(|name| one.id.as_str() == name || known.agent_id.as_deref() == Some(name))
    });
    all.sort_by_cached_key(|(_, one)| {
        let known = lock(&one.known);
        (!known.takes_tools && known.keeping == Keeping::NotYet, Reverse(known.used))
    });
    all
}

pub(super) async fn status(proxy: &ProxyState, conversation: &Conversation) -> Result<ConversationStatus, Fault> {
    let known = lock(&conversation.known).clone();
    let view = in_time(known.session.ok_or(StoreError::NoSession)?.view()).await?;
    let mut kept = conversation.costs.lock().await;
    // A read that fails or is dropped leaves no model behind that may be half updated.
    let mut model: Box<CostModel> = kept.take().unwrap_or_default();
    in_time(store::update_costs(proxy.runtime.store(), &conversation.id, &mut model)).await?;
    let (meter, model) = (view.status(), kept.insert(model));
    Ok(ConversationStatus {
        session: conversation.id.clone(),
        agent_id: known.agent_id,
        project: proxy.project.clone(),
        model: view.header().map(|header| header.route.model.clone()),
        tokens: meter.tokens,
        window: meter.window,
        masked: view.surface().iter().filter(|node| node.rewrite.is_some()).count() as u64,
        compactions: meter.compactions,
        is_summarizing: meter.compacting,
        is_paused: lock(&conversation.steering).is_paused,
        is_shadow: proxy.is_shadow,
        pins: view.pinned_texts().map(|(_, text)| text).collect(),
        idle_seconds: known.used.elapsed().as_secs(),
        costs: model.total(),
    })
}
