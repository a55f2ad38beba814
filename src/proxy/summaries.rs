//! Summaries, asked for as the client asks for its steps: at its URL, with its key and its headers.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, Weak},
};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::{sync::OnceCell, time::Instant};

use super::{
    Shared,
    asked::{Asked, PRIVATE},
    exchange::Exchange,
    tally::Tally,
    tenancy::digest,
    tenants::Tenant,
    tuning::SUMMARY_KEPT,
};
use crate::{
    actors,
    lock::lock,
    model::{Summary, SummaryError, Usage, json::Object},
    provider::{Client, HttpSummarizer, Profile, Summarizer, SummaryCall, Transport},
    settings::Settings,
    wire::{Caching, Header, forms},
};

/// How a client's latest request was sent. It holds the key, so it is never logged.
pub(super) struct Caller {
    /// With no body.
    exchange: Exchange,
    /// With only the route and the fields.
    header: Header,
    /// The fields that a summary call needs and the log must not hold. A null takes one away.
    unlogged: Object<'static>,
    uses_marks: bool,
}

impl Caller {
    pub(super) fn of(asked: &Asked) -> Self {
        let body = asked.body;
        let given = PRIVATE.into_iter().filter(|name| body.fields.get(name).is_some());
        // The client may have a reason to give no cap.
        let cap = body.form.refusable_cap().filter(|_| body.cap().is_none());
        Self {
            exchange: asked.exchange.clone().with_body(Bytes::new()).for_reading().further(),
            header: Header { fields: asked.header.fields.clone(), ..Header::new(asked.header.route.clone()) },
            unlogged: given
                .chain(cap)
                .fold(Object::default(), |fields, name| fields.with(name, &body.fields.get(name))),
            uses_marks: asked.marks.are_used(),
        }
    }

    /// Gives a call the fields of the client's latest request, and no cache marks if that had none.
    fn dress(&self, call: &mut SummaryCall) {
        let route = call.request.route();
        let latest = if call.repeats_prefix {
            self.header.for_summary(route.clone())
        } else {
            self.header.for_text_summary(route)
        };
        Arc::make_mut(&mut call.request.header).fields = latest.fields;
        if !self.uses_marks {
            call.request.caching = Caching::Off;
        }
    }

    fn client(&self, transport: Arc<dyn Transport>) -> Client {
        let Exchange { url, headers, .. } = self.exchange.clone();
        let client = Client::over(transport, self.header.route.api, url, headers);
        self.unlogged.keys().fold(client, |client, name| client.field(name, self.unlogged.value(name)))
    }
}

/// A tenant's summaries that are under way or just made, by the hash of their call. Retries and best-of-n pay for one.
#[derive(Default)]
pub(super) struct Recent(Mutex<HashMap<u128, (Instant, Shareable)>>);

type Shareable = Arc<OnceCell<Summary>>;

impl Recent {
    fn cell(&self, call: &SummaryCall) -> Shareable {
        let key = digest([call.request.route().model.as_bytes(), call.request.to_json().as_bytes()]);
        self.drop_old();
        lock(&self.0).entry(key).or_insert_with(|| (Instant::now(), Arc::default())).1.clone()
    }

    pub(super) fn drop_old(&self) {
        lock(&self.0).retain(|_, (asked, cell)| asked.elapsed() < SUMMARY_KEPT || Arc::strong_count(cell) > 1);
    }
}

/// What a tenant's summarizers work with.
#[derive(Clone)]
struct Means {
    tenant: Weak<Tenant>,
    transport: Arc<dyn Transport>,
    tally: Arc<Tally>,
    /// For their prices.
    settings: Arc<Settings>,
}

struct AsClient {
    vendor: &'static str,
    means: Option<Means>,
}

fn vendors() -> impl Iterator<Item = &'static str> {
    forms().map(|form| form.rules().vendor).collect::<BTreeSet<_>>().into_iter()
}

/// Summarizers that have no key and are never called. With them, settings may name a vendor's cheaper model.
pub(super) fn stand_ins() -> impl Iterator<Item = impl Summarizer> {
    vendors().map(|vendor| AsClient { vendor, means: None })
}

pub(super) fn for_tenant(proxy: &Shared, tenant: &Arc<Tenant>) -> actors::Tenant {
    let settings = proxy.runtime.settings(&tenant.name);
    let means = Means {
        tenant: Arc::downgrade(tenant),
        transport: proxy.transport.clone(),
        tally: proxy.tally.clone(),
        settings,
    };
    let summarizers = vendors().map(|vendor| AsClient { vendor, means: Some(means.clone()) });
    summarizers.fold(actors::Tenant::new(), actors::Tenant::summarizer)
}

#[async_trait]
impl Summarizer for AsClient {
    /// It needs no model of its own, since the route's is called.
    fn profile(&self) -> Profile {
        Profile::new(self.vendor, "")
    }

    async fn summarize(&self, mut call: SummaryCall) -> Result<Summary, SummaryError> {
        let no_key = || SummaryError::Failed("the client's key is not in memory".into());
        let Means { tenant, transport, tally, settings } = self.means.as_ref().ok_or_else(no_key)?;
        let tenant = tenant.upgrade().ok_or_else(no_key)?;
        let conversation = lock(&tenant.index).get(&call.session);
        let caller =
            conversation.and_then(|conversation| lock(&conversation.known).caller.clone()).ok_or_else(no_key)?;
        caller.dress(&mut call);
        let cell = tenant.summaries.cell(&call);
        let mut usage = Some(Usage::new(0, 0));
        let summary = cell.get_or_try_init(async || {
            let (route, prompt) = (call.request.route().clone(), call.request.tokens());
            let summary =
                HttpSummarizer::with_client(caller.client(transport.clone()), &route.model).summarize(call).await?;
            tally.add_summary(&settings.tariff(&route), summary.usage.unwrap_or(Usage::new(prompt, 0)));
            usage = summary.usage;
            Ok::<_, SummaryError>(summary)
        });
        let summary = summary.await?.clone();
        // Only the call that was made is billed.
        Ok(Summary { usage, ..summary })
    }
}
