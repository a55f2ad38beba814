//! The settings under which each session runs: its tenant's, or else the runtime's.

use std::sync::Arc;

use dashmap::DashMap;

use crate::{
    meter::{Sizer, TokenCounter},
    policy,
    settings::Settings,
};

pub(in crate::actors) struct Sizers {
    of_runtime: Sizer,
    of_tenants: DashMap<Arc<str>, Sizer>,
    counter: Option<Arc<dyn TokenCounter>>,
}

impl Sizers {
    pub(in crate::actors) fn new(settings: Settings, counter: Option<Arc<dyn TokenCounter>>) -> Self {
        Self { of_runtime: policy::sizer(settings.into(), counter.clone()), of_tenants: DashMap::new(), counter }
    }

    pub(in crate::actors) fn set(&self, tenant: Arc<str>, settings: Settings) {
        self.of_tenants.insert(tenant, policy::sizer(settings.into(), self.counter.clone()));
    }

    pub(in crate::actors) fn remove(&self, tenant: &str) {
        self.of_tenants.remove(tenant);
    }

    pub(in crate::actors) fn of(&self, tenant: Option<&str>) -> Sizer {
        let own = tenant.and_then(|tenant| self.of_tenants.get(tenant));
        own.map_or_else(|| self.of_runtime.clone(), |sizer| sizer.clone())
    }
}
