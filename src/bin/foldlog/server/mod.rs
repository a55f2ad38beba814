//! What `serve` and `run` share: the library's proxy on a socket of its own, with the operator's routes beside it.

pub mod admin;
mod listener;
mod operator;
mod options;
mod pages;
mod running;

use anyhow::Result;
use axum::Router;
use foldlog::{
    Runtime,
    provider::Network,
    proxy::{Proxy, Tenancy},
};

pub use self::{listener::Listener, options::ProxyOptions, running::RunningProxy};
use self::{operator::Operator, running::Registration};
use crate::{launch::AwsIdentity, settings_file, stores};

/// How `serve` and `run` differ.
pub struct ServerRole {
    /// The command as `status` names it, such as `run -- claude`.
    pub command: String,
    /// It holds unless the options name a header.
    pub tenancy: Tenancy,
    pub network: Network,
    /// Whom to sign requests to AWS as, if anyone.
    pub aws: Option<AwsIdentity>,
    pub project: Option<String>,
    /// What the command that is run has in `FOLDLOG_URL`.
    pub control_url: Option<String>,
}

pub struct Server {
    pub proxy: Proxy,
    /// The pages and the status, which only the operator's token opens.
    pub operator_routes: Router,
    /// Tells the operator how to open the pages.
    pub pages_note: String,
    runtime: Runtime,
    _registration: Option<Registration>,
}

impl Server {
    pub async fn start(options: &ProxyOptions, listener: &Listener, role: ServerRole) -> Result<Self> {
        let mut settings = settings_file::load(options.config.as_deref())?;
        // A summary in the background is paid for and lost if the next step goes to another proxy.
        settings.background &= !stores::is_shared(&options.store);
        let runtime =
            Proxy::runtime().store(stores::open_for_proxy(&options.store).await?).settings(settings).start().await?;
        let builder = Proxy::builder(runtime.clone())
            .window(options.window)
            .shadow(options.shadow)
            .project(role.project)
            .tenancy(options.tenant_header.clone().map_or(role.tenancy, Tenancy::header))
            .body_memory(options.body_memory.map(|mib| (mib as usize).saturating_mul(1 << 20)));
        let proxy = match role.aws {
            Some(identity) => builder.transport(identity.signer(role.network)).build(),
            None => builder.transport(role.network).build(),
        };

        let operator = Operator::new(proxy.clone(), runtime.store().clone(), options.shadow)?;
        let running =
            RunningProxy::new(role.command, listener.own_address(), role.control_url, operator.own_token.clone());
        // A server may have no home to write to, and works without `status`.
        let _registration = running.register().ok();
        let pages_note = operator.pages_note(listener.address);
        Ok(Self { proxy, operator_routes: operator.routes(), pages_note, runtime, _registration })
    }

    /// Stores what is only in memory. Call it once requests have stopped.
    pub async fn stop(self) {
        self.proxy.shutdown().await;
        self.runtime.shutdown().await;
    }
}
