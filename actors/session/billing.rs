//! The bill as metrics. A recorder keeps each series for ever, so the labels come from a bounded set.

use std::{collections::HashSet, sync::Mutex};

use dashmap::DashSet;

use crate::{engine::SessionView, lock::lock, log::Event};

/// How many pairs of a tenant and a model get series of their own. Each pair may have twenty.
const MOST_PAIRS: usize = 1000;
/// The tenant and the model of all later pairs.
const OTHER: &str = "other";
/// The one label of all tenants that a proxy knows only by a credential.
const CREDENTIAL: &str = "credential";

#[derive(Default)]
pub(in crate::actors) struct BillingMetrics {
    /// The tenants that a proxy is serving and knows only by a credential. A login gets a new one at each refresh.
    pub(in crate::actors) credential_tenants: DashSet<String>,
    labelled: Mutex<HashSet<(String, String)>>,
}

impl BillingMetrics {
    /// Counts what an event that has just been stored adds to the session's bill.
    pub(super) fn count(&self, view: &SessionView, event: &Event) {
        let Some(charge) = event.kind.charge(view.state().route()) else { return };
        let (tenant, model) = self.labels(view.tenant().unwrap_or_default(), &charge.model);
        let usage = charge.usage;
        let kinds = [
            ("input", usage.uncached_tokens()),
            ("cache_read", usage.cached_tokens),
            ("cache_write", usage.cache_write_tokens.saturating_sub(usage.hour_cache_write_tokens)),
            ("cache_write_hour", usage.hour_cache_write_tokens),
            ("output", usage.completion_tokens),
        ];
        for (kind, tokens) in kinds.into_iter().filter(|(_, tokens)| *tokens > 0) {
            let counter = metrics::counter!(
                "foldlog_billed_tokens_total",
                "tenant" => tenant.clone(),
                "model" => model.clone(),
                "purpose" => charge.purpose.name(),
                "kind" => kind,
            );
            counter.increment(tokens);
        }
    }

    fn labels(&self, tenant: &str, model: &str) -> (String, String) {
        let tenant = if self.credential_tenants.contains(tenant) { CREDENTIAL } else { tenant };
        let (pair, mut labelled) = ((tenant.to_owned(), model.to_owned()), lock(&self.labelled));
        if labelled.len() < MOST_PAIRS {
            labelled.insert(pair.clone());
        }
        if labelled.contains(&pair) { pair } else { (OTHER.into(), OTHER.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_do_not_grow_with_each_credential_tenant_or_model() {
        let metrics = BillingMetrics::default();
        metrics.credential_tenants.insert("a hash".into());
        assert_eq!(metrics.labels("a hash", "model").0, CREDENTIAL);
        assert_eq!(metrics.labels("acme", "model").0, "acme");
        let labels: HashSet<_> = (0..2 * MOST_PAIRS).map(|n| metrics.labels("acme", &n.to_string())).collect();
        assert!(labels.len() <= MOST_PAIRS && labels.contains(&(OTHER.into(), OTHER.into())));
        assert_eq!(metrics.labels("acme", "model"), ("acme".into(), "model".into()));
    }
}
