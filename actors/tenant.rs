//! Tenants: groups of sessions with their own settings and summarizers.

use std::{fmt, sync::Arc};

use super::{
    summarizer::{Lane, Pool, PoolOptions},
    supervisor::Directory,
};
use crate::{
    model::{Error, SessionId},
    provider::Summarizer,
    settings::Settings,
};

/// What the sessions of one tenant use. [`Runtime::set_tenant`](crate::Runtime::set_tenant) gives it a name.
///
/// Their text goes only to the summarizers named here. With none, their summaries are digests. Each
/// tenant has its own breaker, and its own pause after a rate limit. Only the name is ever stored.
#[derive(Clone, Default)]
#[must_use]
pub struct Tenant {
    settings: Option<Settings>,
    summarizers: Vec<Arc<dyn Summarizer>>,
    shares: bool,
}

impl Tenant {
    /// A tenant with the runtime's settings and no summarizer.
    pub fn new() -> Self {
        Self::default()
    }

    /// How its sessions are compacted.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }

    /// Adds a summarizer that only this tenant uses. Several are chosen among as the runtime's are.
    pub fn summarizer(mut self, summarizer: impl Summarizer) -> Self {
        self.summarizers.push(Arc::new(summarizer));
        self
    }

    /// Lets it use the runtime's summarizers too, after its own. It may have at most half of each one's
    /// calls in flight, and the tenant with the fewest goes first.
    pub fn share_summarizers(self) -> Self {
        Self { shares: true, ..self }
    }

    pub(super) fn register(self, name: &str, directory: &Directory, options: PoolOptions) -> Result<(), Error> {
        // A tenant's name follows the rules of a session's id.
        let name: Arc<str> = SessionId::new(name)?.as_str().into();
        let own = self.summarizers.into_iter().map(|summarizer| Pool::new(summarizer, options, directory.lifecycle()));
        let mut lanes: Vec<_> = own.map(Lane::whole).collect();
        if self.shares {
            lanes.extend(directory.services.lanes.iter().map(|lane| Lane::sharing(lane.pool.clone())));
        }
        let sizers = &directory.environment.sizers;
        match self.settings {
            Some(settings) => {
                settings.validate()?;
                settings.check_for_tenant(&sizers.of(None).settings)?;
                settings
                    .check_summarizers(&lanes.iter().map(|lane| &*lane.pool.profile.provider).collect::<Vec<_>>())?;
                sizers.set(name.clone(), settings);
            }
            None => sizers.remove(&name),
        }
        directory.services.tenant_lanes.insert(name, lanes.into());
        Ok(())
    }
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Tenant").field("summarizers", &self.summarizers.len()).finish_non_exhaustive()
    }
}
