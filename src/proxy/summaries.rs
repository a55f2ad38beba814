//! Summaries, asked for as the client asks for its steps: at its URL, with its key and its headers.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use async_trait::async_trait;

use super::{ProxyState, tally::ProxyTally, tenant::ProxyTenant};
use crate::{
    actors,
    lock::lock,
    model::{Summary, SummaryError, Usage},
    provider::{HttpSummarizer, Profile, Summarizer, SummaryCall, Transport},
    settings::Settings,
    wire::forms,
};

/// What a tenant's summarizers work with.
#[derive(Clone)]
struct SummarizerContext {
    tenant: Weak<ProxyTenant>,
    transport: Arc<dyn Transport>,
    tally: Arc<ProxyTally>,
    /// For their prices.
    settings: Arc<Settings>,
}

struct ClientKeySummarizer {
    vendor: &'static str,
    means: Option<SummarizerContext>,
}

fn vendors() -> impl Iterator<Item = &'static str> {
    forms().map(|form| form.rules().vendor).collect::<BTreeSet<_>>().into_iter()
}

/// Summarizers that have no key and are never called. With them, settings may name a vendor's cheaper model.
pub(super) fn stand_ins() -> impl Iterator<Item = impl Summarizer> {
    vendors().map(|vendor| ClientKeySummarizer { vendor, means: None })
}

pub(super) fn for_tenant(proxy: &ProxyState, tenant: &Arc<ProxyTenant>) -> actors::Tenant {
    let settings = proxy.runtime.settings(&tenant.name);
    let means = SummarizerContext {
        tenant: Arc::downgrade(tenant),
        transport: proxy.transport.clone(),
        tally: proxy.tally.clone(),
        settings,
    };
    let summarizers = vendors().map(|vendor| ClientKeySummarizer { vendor, means: Some(means.clone()) });
    summarizers.fold(actors::Tenant::new(), actors::Tenant::summarizer)
}

#[async_trait]
impl Summarizer for ClientKeySummarizer {
    /// It needs no model of its own, since the route's is called.
    fn profile(&self) -> Profile {
        Profile::new(self.vendor, "")
    }

    async fn summarize(&self, mut call: SummaryCall) -> Result<Summary, SummaryError> {
        let no_key = || SummaryError::Failed("the client's key is not in memory".into());
        let SummarizerContext { tenant, transport, tally, settings } = self.means.as_ref().ok_or_else(no_key)?;
        let tenant = tenant.upgrade().ok_or_else(no_key)?;
        let conversation = lock(&tenant.index).get(&call.session);
        let upstream_auth =
            conversation.and_then(|conversation| lock(&conversation.known).upstream_auth.clone()).ok_or_else(no_key)?;
        upstream_auth.dress(&mut call);
        let cell = tenant.summaries.cell(&call);
        let mut usage = Some(Usage::new(0, 0));
        let summary = cell.get_or_try_init(async || {
            let (route, prompt) = (call.request.route().clone(), call.request.tokens());
            let (reported, tariff) = (call.reported.clone(), settings.tariff(&route));
            let summarizer = HttpSummarizer::with_client(upstream_auth.client(transport.clone()), &route.model);
            let pay_for_failure = |_: &_| reported.get().into_iter().for_each(|usage| tally.add_call(&tariff, usage));
            let summary = summarizer.summarize(call).await.inspect_err(pay_for_failure)?;
            tally.add_summary(&tariff, summary.usage.unwrap_or(Usage::new(prompt, 0)));
            usage = summary.usage;
            Ok::<_, SummaryError>(summary)
        });
        let summary = summary.await?.clone();
        // Only the call that was made is billed.
        Ok(Summary { usage, ..summary })
    }
}
