//! Gives the proxy the way out that the agent would have had: its authorities, client certificate and HTTP proxies.

use std::fs;

use anyhow::Result;
use foldlog::provider::{Network, NetworkBuilder};

use super::{
    LeftAlone,
    plan::{Plan, leave_alone},
    variables::Variables,
};

const HTTP_PROXY: [&str; 2] = ["http_proxy", "HTTP_PROXY"];
const HTTPS_PROXY: [&str; 2] = ["https_proxy", "HTTPS_PROXY"];
const ALL_PROXY: [&str; 2] = ["all_proxy", "ALL_PROXY"];
pub const NO_PROXY: [&str; 2] = ["no_proxy", "NO_PROXY"];
const NODE_AUTHORITIES: &str = "NODE_EXTRA_CA_CERTS";
/// The variables that name a client certificate and its key for any command.
const OWN_IDENTITY: [&str; 2] = ["FOLDLOG_CLIENT_CERT", "FOLDLOG_CLIENT_KEY"];

/// How one kind of program reads its network's variables.
pub struct NetworkRules {
    /// The variables that name a file of authorities.
    pub authorities: &'static [&'static str],
    /// The variables that name a client certificate and its key.
    pub identity: Option<[&'static str; 2]>,
    /// Whether `HTTP_PROXY` is used for HTTPS too, when `HTTPS_PROXY` is not set.
    pub http_proxy_serves_https: bool,
}

impl NetworkRules {
    pub const NODE: Self =
        Self { authorities: &[NODE_AUTHORITIES, "SSL_CERT_FILE"], identity: None, http_proxy_serves_https: true };
    /// For a program that is not known, and for the clients of `serve`.
    pub const GENERAL: Self = Self {
        authorities: &[NODE_AUTHORITIES, "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"],
        identity: None,
        http_proxy_serves_https: false,
    };

    /// Sets the plan's network, and keeps the agent from asking an HTTP proxy for foldlog's own address.
    pub fn apply(&self, plan: &mut Plan) -> Result<()> {
        let lists = [HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY].into_iter().chain(self.identity);
        for name in lists.flatten().chain(self.authorities.iter().copied()) {
            // This leaves the agent alone if the variable is in doubt.
            plan.variable(name)?;
        }
        let skips_check = plan.variable("NODE_TLS_REJECT_UNAUTHORIZED")?.as_deref() == Some("0");
        if skips_check && self.authorities.contains(&NODE_AUTHORITIES) && !plan.mounts.has_upstream() {
            leave_alone!(
                "NODE_TLS_REJECT_UNAUTHORIZED=0 turns off a check that foldlog always makes. Unset it, and name your \
                 authority's PEM file in {NODE_AUTHORITIES}"
            );
        }
        plan.network = self.network(&plan.variables, &mut plan.notes)?;

        let exempt = first_of(&plan.variables, &NO_PROXY).unwrap_or_default();
        // Many programs take `*` for every host only when it stands alone.
        if exempt.trim() != "*" {
            let exempt = format!("{exempt},{}", plan.mounts.host()).trim_start_matches(',').to_owned();
            NO_PROXY.iter().for_each(|name| plan.set(name, exempt.clone(), None));
        }
        Ok(())
    }

    /// The network that these variables describe. A file that is in doubt never chooses who can read the requests.
    pub fn network(&self, variables: &Variables, notes: &mut Vec<String>) -> Result<Network, LeftAlone> {
        let mut network = self.with_identity(self.with_authorities(variables, notes), variables)?;
        let unusable = |error| LeftAlone(format!("HTTP_PROXY, HTTPS_PROXY or ALL_PROXY cannot be used: {error}"));
        if let Some(url) = first_of(variables, &[HTTP_PROXY, ALL_PROXY].concat()) {
            network = network.http_proxy(url.trim()).map_err(unusable)?;
        }
        if let Some(url) = self.https_proxy(variables) {
            network = network.https_proxy(url.trim()).map_err(unusable)?;
        }
        let exempt = first_of(variables, &NO_PROXY).unwrap_or_default();
        Ok(network.no_proxy(&exempt.split_whitespace().collect::<Vec<_>>().join(",")).build())
    }

    pub fn https_proxy(&self, variables: &Variables) -> Option<String> {
        let fallback = if self.http_proxy_serves_https { &HTTP_PROXY[..] } else { &[] };
        first_of(variables, &[&HTTPS_PROXY, fallback, &ALL_PROXY].concat())
    }

    fn with_authorities(&self, variables: &Variables, notes: &mut Vec<String>) -> NetworkBuilder {
        let mut network = Network::builder();
        for name in self.authorities {
            let Some(path) = variables.certain(name) else { continue };
            let with_more = || anyhow::Ok(network.clone().authorities(&fs::read(&path)?)?);
            match with_more() {
                Ok(with_more) => network = with_more,
                // The agent goes on without such a file too.
                Err(error) => notes.push(format!("{name} names {path}, which is not used: {error}")),
            }
        }
        network
    }

    fn with_identity(&self, network: NetworkBuilder, variables: &Variables) -> Result<NetworkBuilder, LeftAlone> {
        for [chain_name, key_name] in [OWN_IDENTITY].into_iter().chain(self.identity) {
            let Some(chain) = variables.certain(chain_name) else { continue };
            let key = variables.certain(key_name).unwrap_or_else(|| chain.clone());
            let with_identity = || anyhow::Ok(network.client_certificate(&fs::read(chain)?, &fs::read(key)?)?);
            let unusable = |error| LeftAlone(format!("a file in {chain_name} or {key_name} cannot be used: {error}"));
            return with_identity().map_err(unusable);
        }
        Ok(network)
    }
}

fn first_of(variables: &Variables, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variables.certain(name))
}
