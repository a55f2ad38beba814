//! Starting and stopping a runtime.

use std::{fmt, sync::Arc, time::Duration};

use ractor::{Actor, ActorCell, ActorRef};

use super::{
    compaction::{Backend, Hooks, HostBackend, Services},
    host::{Monitor, Session},
    lifecycle::{Lifecycle, blocking},
    pressure::PressureMonitor,
    session::{Environment, SessionMessage, Sizers},
    summarizer::{Lane, Pool},
    supervisor::{Directory, Options, Retention, RuntimeMessage, Supervisor},
    tenant::Tenant,
    worker::Worker,
};
use crate::{
    meter::TokenCounter,
    model::{Error, SessionId},
    provider::Summarizer,
    settings::Settings,
    store::{self, MemoryStore, SessionInfo, Store},
};

/// The supervisor and its actors, serving any number of sessions. Clones are handles to the same one.
///
/// It runs until [`shutdown`](Self::shutdown), whether or not a handle is kept.
#[derive(Clone)]
pub struct Runtime {
    directory: Arc<Directory>,
    options: Options,
    actor: ActorRef<RuntimeMessage>,
    retention: Retention,
    /// Its store, as a proxy uses it.
    #[cfg(feature = "proxy")]
    pub(crate) drafts: Arc<store::Drafts>,
}

/// Counts of what a runtime is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Sessions that are in memory.
    pub live_sessions: usize,
    /// Summary calls that wait for a summarizer.
    pub queued_summaries: usize,
    /// Actors that have died since the start, and jobs of theirs that have panicked.
    pub restarts: usize,
}

impl Runtime {
    /// A builder with the default settings, an in-memory store and the digest as summarizer.
    pub fn builder() -> Builder {
        Builder {
            store: Arc::new(MemoryStore::new()),
            settings: Settings::default(),
            summarizers: Vec::new(),
            counter: None,
            backend: None,
            hooks: None,
            parent: None,
            clock: Arc::new(store::now_ms),
            options: Options {
                idle_timeout: Duration::from_secs(300),
                max_live_sessions: 2000,
                summary_timeout: Duration::from_secs(300),
                summary_queue: 4096,
                hook_timeout: Duration::from_secs(30),
                step_deadline: Duration::from_secs(120),
            },
        }
    }

    /// Opens a session, or creates it, and makes this runtime its writer.
    pub async fn session(&self, id: impl AsRef<str>) -> Result<Session, Error> {
        let port = self.directory.port(SessionId::new(id)?);
        port.link().admit()?;
        port.link().ask_retrying(SessionMessage::Open).await?;
        Ok(Session::new(port))
    }

    /// Opens a session of this tenant, or creates one. A session that belongs to another, or that has
    /// history and no tenant, is [`Error::WrongTenant`], and is left as it was.
    pub async fn tenant_session(&self, tenant: &str, id: impl AsRef<str>) -> Result<Session, Error> {
        let tenant: Arc<str> = SessionId::new(tenant)?.as_str().into();
        let port = self.directory.port(SessionId::new(&id)?);
        port.link().admit()?;
        port.link().ask_retrying(|answer| SessionMessage::Tenant(tenant.clone(), answer)).await?;
        Ok(Session::new(port))
    }

    /// Adds a tenant, or replaces the one of this name. Its sessions follow from their next request on. A
    /// name is any text of up to 256 bytes with no control character. It is stored, so it must not be a key.
    pub fn set_tenant(&self, name: &str, tenant: Tenant) -> Result<(), Error> {
        tenant.register(name, &self.directory, self.options.pool(true))
    }

    /// Forgets a tenant's settings and summarizers, once the calls under way have ended. Its sessions go
    /// on under the runtime's settings, with digests.
    pub fn remove_tenant(&self, name: &str) {
        self.directory.services.tenant_lanes.remove(name);
        self.directory.environment.sizers.remove(name);
    }

    /// Removes a session and its log for good. Afterwards it reads as empty, and a write by a handle or
    /// a message is refused as [`NoSession`](store::StoreError::NoSession) until [`session`](Self::session) creates it again.
    pub async fn delete(&self, id: impl AsRef<str>) -> Result<(), Error> {
        let port = self.directory.port(SessionId::new(id)?);
        port.link().admit()?;
        Session::new(port.clone()).cancel().await;
        store::note_deletion(self.store(), port.link().id()).await?;
        port.link().ask(|answer| SessionMessage::Delete(None, answer)).await
    }

    /// Deletes the sessions whose last event is older than `age`, gives their room back, and returns them. One that
    /// is in a turn, or is written to meanwhile, is kept. [`store::expired`] lists them and deletes none, and
    /// [`Settings::expire_after_days`] has the runtime do this by itself.
    pub async fn expire(&self, age: Duration) -> Result<Vec<SessionInfo>, Error> {
        self.directory.expire(age).await
    }

    /// The store, for listing, forking, copying and reading without opening a session.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.directory.environment.store
    }

    /// The supervisor, which takes the host's requests as messages. Stopping it is a shutdown.
    pub fn actor(&self) -> ActorRef<RuntimeMessage> {
        self.actor.clone()
    }

    /// What it is doing now.
    pub fn stats(&self) -> Stats {
        let services = &self.directory.services;
        let queued = |lanes: &[Arc<Lane>]| lanes.iter().map(|lane| lane.queued()).sum::<usize>();
        Stats {
            live_sessions: self.directory.live().len(),
            queued_summaries: queued(&services.lanes)
                + services.tenant_lanes.iter().map(|lanes| queued(&lanes)).sum::<usize>(),
            restarts: self.directory.lifecycle().crashes(),
        }
    }

    /// Answers the requests that are queued, calls off summaries that are not finished, releases
    /// every session and stops. Later requests get [`Error::ShutDown`].
    pub async fn shutdown(&self) {
        self.retention.finish().await;
        // An error means that it had stopped already.
        let _ = self.actor.drain_and_wait(None).await;
        self.directory.lifecycle().closed.cancelled().await;
    }
}

/// Sets up a [`Runtime`].
#[must_use]
pub struct Builder {
    store: Arc<dyn Store>,
    settings: Settings,
    summarizers: Vec<Arc<dyn Summarizer>>,
    counter: Option<Arc<dyn TokenCounter>>,
    backend: Option<Arc<dyn Backend>>,
    hooks: Option<Arc<dyn Hooks>>,
    parent: Option<ActorCell>,
    clock: Arc<dyn Fn() -> u64 + Send + Sync>,
    options: Options,
}

impl Builder {
    /// Where logs are kept.
    pub fn store(self, store: impl Store) -> Self {
        Self { store: Arc::new(store), ..self }
    }

    /// How sessions are compacted.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Adds a summarizer. A session uses the one for the provider in its settings, else the one for
    /// its route's provider, else the first.
    pub fn summarizer(mut self, summarizer: impl Summarizer) -> Self {
        self.summarizers.push(Arc::new(summarizer));
        self
    }

    /// Counts tokens in place of the preset's counter.
    pub fn counter(self, counter: impl TokenCounter) -> Self {
        Self { counter: Some(Arc::new(counter)), ..self }
    }

    /// Puts another backend behind the three operations.
    pub fn backend(self, backend: impl Backend) -> Self {
        Self { backend: Some(Arc::new(backend)), ..self }
    }

    /// Called before and after each compaction.
    pub fn hooks(self, hooks: impl Hooks) -> Self {
        Self { hooks: Some(Arc::new(hooks)), ..self }
    }

    /// Links the runtime's supervisor under one of the host's.
    pub fn supervised_by(self, parent: ActorCell) -> Self {
        Self { parent: Some(parent), ..self }
    }

    /// Gives events their times, in milliseconds since 1970, in place of the system's clock. Those times tell
    /// when the provider's cache has expired, so a replay goes by its log's. Timeouts do not use it.
    pub fn clock(self, now_ms: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self { clock: Arc::new(now_ms), ..self }
    }

    /// How long a session with no turn open stays in memory. The default is five minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.options.idle_timeout = timeout;
        self
    }

    /// With more sessions than this in memory, the longest idle are unloaded early. The default is 2,000.
    pub fn max_live_sessions(mut self, sessions: usize) -> Self {
        self.options.max_live_sessions = sessions;
        self
    }

    /// How long a summarizer may be silent. The default is five minutes, which a local model may
    /// need to read a long prompt.
    pub fn summary_timeout(mut self, timeout: Duration) -> Self {
        self.options.summary_timeout = timeout;
        self
    }

    /// How long a step may wait for a summary. After that the digest stands in, and the summary takes its
    /// place when it is done. The default is two minutes. The `reference` preset has no deadline.
    pub fn step_deadline(mut self, deadline: Duration) -> Self {
        self.options.step_deadline = deadline;
        self
    }

    /// How many calls may wait for each summarizer. Half is kept for blocked steps. The default is 4,096.
    pub fn summary_queue(mut self, calls: usize) -> Self {
        self.options.summary_queue = calls;
        self
    }

    /// How long a hook may take. The default is 30 seconds.
    pub fn hook_timeout(mut self, timeout: Duration) -> Self {
        self.options.hook_timeout = timeout;
        self
    }

    /// Checks the settings and starts the actors on the current tokio runtime.
    pub async fn start(self) -> Result<Runtime, Error> {
        let Self { store, settings, summarizers, counter, backend, hooks, parent, clock, options } = self;
        settings.validate()?;
        #[cfg(feature = "proxy")]
        let drafts = Arc::new(store::Drafts::new(store));
        #[cfg(feature = "proxy")]
        let store = drafts.clone();
        let lifecycle = Arc::new(Lifecycle::new());
        let lane = |summarizer| Lane::whole(Pool::new(summarizer, options.pool(false), &lifecycle));
        let lanes: Vec<_> = summarizers.into_iter().map(lane).collect();
        settings.check_summarizers(&lanes.iter().map(|lane| &*lane.pool.profile.provider).collect::<Vec<_>>())?;
        if counter.is_none() {
            // Loads the preset's tokenizer now, so that no step waits for it.
            let preset = settings.preset;
            blocking(move || preset.count(" ")).await?;
        }
        let (step_deadline, deadline) = (options.step_deadline, options.summary_timeout);
        let guarded = |backend| Arc::new(HostBackend { backend, step_deadline, deadline }) as Arc<dyn Backend>;
        let monitor = PressureMonitor { backend: backend.map(guarded) };
        let directory = Arc::new(Directory::new(
            Environment {
                store,
                billing: Default::default(),
                sizers: Sizers::new(settings, counter),
                clock,
                lifecycle: lifecycle.clone(),
            },
            Services {
                pruner: Worker::new(&lifecycle),
                lanes: lanes.into(),
                tenant_lanes: Default::default(),
                step_deadline: options.step_deadline,
                hooks,
                hook_timeout: options.hook_timeout,
            },
            Monitor { worker: Worker::new(&lifecycle), backend: monitor.backend() },
        ));
        let supervisor = Supervisor { directory: directory.clone(), monitor, options };
        let started = match parent {
            Some(parent) => Supervisor::spawn_linked(None, supervisor, (), parent).await,
            None => Supervisor::spawn(None, supervisor, ()).await,
        };
        // Only a parent that has stopped can make this fail.
        let (actor, _) = started.map_err(|_| Error::ShutDown)?;
        Ok(Runtime {
            retention: Retention::start(directory.clone()).await,
            directory,
            options,
            actor,
            #[cfg(feature = "proxy")]
            drafts,
        })
    }
}

#[cfg(feature = "proxy")]
impl Runtime {
    /// Registers a tenant unless the host has. Calling the result removes it, unless the host has replaced it since.
    /// Tenants that are named after a credential share one label in metrics.
    pub(crate) fn lend_tenant(
        &self,
        name: &str,
        tenant: Tenant,
        is_credential: bool,
    ) -> Result<Box<dyn FnOnce() + Send + Sync>, Error> {
        let lanes = || self.directory.services.tenant_lanes.get(name).map(|lanes| lanes.clone());
        if lanes().is_some() {
            return Ok(Box::new(|| ()));
        }
        self.set_tenant(name, tenant)?;
        let (lent, directory, name) = (lanes().unwrap_or_default(), self.directory.clone(), name.to_owned());
        if is_credential {
            directory.environment.billing.credential_tenants.insert(name.clone());
        }
        Ok(Box::new(move || {
            directory.services.tenant_lanes.remove_if(&*name, |_, now| Arc::ptr_eq(now, &lent));
            directory.environment.billing.credential_tenants.remove(&name);
        }))
    }

    /// Starts to load the tokenizer, which the first message would otherwise wait for.
    pub(crate) fn load_tokenizer(&self) {
        let sizer = self.directory.environment.sizers.of(None);
        if !sizer.may_block() {
            // Tokio would wait for a blocking task of its own before a short program could end.
            let _ = std::thread::Builder::new().spawn(move || sizer.count("Any text loads it."));
        }
    }

    /// The settings of a tenant's sessions.
    pub(crate) fn settings(&self, tenant: &str) -> Arc<Settings> {
        self.directory.environment.sizers.of(Some(tenant)).settings
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.stats()).finish()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
