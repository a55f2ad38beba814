//! The URLs that a command is given. Each stands for one that it would have used.
//!
//! The proxy has one tenant, so the machine's other users must not find the way in, and every path begins with a
//! secret. Each has a secret of its own, because some agents take a URL only on their command line, where others can
//! see it.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use foldlog::proxy::{Mount, Upstreams, Url};

use super::LeftAlone;
use crate::{args::base_url, token::Token};

/// Where an agent would have sent its requests.
pub struct Destination {
    pub url: Url,
    /// Whether the user has named no URL, so that this is the vendor's.
    is_default: bool,
}

impl Destination {
    /// A URL that the user has given in `source`.
    pub fn named(url: &str, source: &str) -> Result<Self, LeftAlone> {
        let url = base_url(url).map_err(|cause| LeftAlone(format!("{source} {cause}")))?;
        Ok(Self { url, is_default: false })
    }

    /// The URL that the agent uses when `source` is not set.
    pub fn by_default(url: &str, source: &str) -> Result<Self, LeftAlone> {
        Ok(Self { is_default: true, ..Self::named(url, source)? })
    }
}

#[derive(Clone)]
pub struct Mounts {
    address: SocketAddr,
    /// The path under which foldlog's own commands reach the proxy.
    pub control_path: String,
    /// `--upstream`, which takes the place of every origin.
    upstream: Option<Url>,
    mounts: Vec<Mount>,
    /// The URL behind each mount.
    pub destinations: Vec<Url>,
}

impl Mounts {
    pub fn new(address: SocketAddr, upstream: Option<Url>) -> Result<Self> {
        Ok(Self { address, control_path: secret_path()?, upstream, mounts: Vec::new(), destinations: Vec::new() })
    }

    /// The URL to use in the place of `destination`.
    pub fn add(&mut self, destination: Destination) -> Result<String> {
        Ok(self.mount(secret_path()?, destination))
    }

    /// The same, but the URL ends with the destination's host and path, for an agent that looks there to choose its
    /// dialect.
    pub fn add_recognizable(&mut self, mut destination: Destination) -> Result<String> {
        let path = destination.url.path().trim_end_matches('/').to_owned();
        let host = destination.url.domain().unwrap_or("address").to_owned();
        destination.url.set_path("");
        Ok(self.mount(format!("{}/{host}", secret_path()?), destination) + &path)
    }

    /// Sends what is asked of `path` under `url`, which was added before, to another destination than the rest.
    pub fn add_exception(&mut self, url: &str, path: &str, destination: Destination) -> Result<()> {
        let path = format!("{}{path}", Url::parse(url)?.path());
        self.mounts.insert(0, Mount::new(path, self.upstream_for(&destination.url)));
        Ok(())
    }

    /// A URL to which a request's scheme, host and path are added, as in `/https/example.com/v1/messages`. With an
    /// upstream only the path is added.
    pub fn add_any_origin(&mut self) -> Result<String> {
        let path = secret_path()?;
        self.mounts.push(match &self.upstream {
            Some(upstream) => Mount::new(&path, upstream.clone()),
            None => Mount::any_origin(&path),
        });
        Ok(self.url(&path))
    }

    /// Whether the user has said where every request goes.
    pub fn has_upstream(&self) -> bool {
        self.upstream.is_some()
    }

    /// Where the requests that were meant for `url` go.
    pub fn upstream_for(&self, url: &Url) -> Url {
        let Some(mut upstream) = self.upstream.clone() else { return url.clone() };
        let path = format!("{}{}", upstream.path().trim_end_matches('/'), url.path());
        upstream.set_path(&path);
        upstream
    }

    pub fn control_url(&self) -> String {
        self.url(&self.control_path)
    }

    pub fn host(&self) -> IpAddr {
        self.address.ip()
    }

    pub fn upstreams(&self) -> Upstreams {
        Upstreams::Mounted(self.mounts.clone())
    }

    fn mount(&mut self, path: String, destination: Destination) -> String {
        let base = self.upstream_for(&destination.url);
        self.destinations.push(base.clone());
        let mount = Mount::new(&path, base);
        self.mounts.push(if destination.is_default && !self.has_upstream() { mount.by_default() } else { mount });
        self.url(&path)
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }
}

fn secret_path() -> Result<String> {
    Ok(format!("/{}", Token::random()?.as_str()))
}
