//! The URLs that a command is given. Each stands for one that it would have used.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Result, anyhow};
use foldlog::proxy::{Mount, Upstreams, Url};

use crate::proxy::args::base_url;

pub struct Mounts {
    address: SocketAddr,
    /// Begins every path. There is one tenant, so the machine's other users must not find the way in.
    secret: String,
    /// `--upstream`, which takes the place of every origin.
    upstream: Option<Url>,
    mounts: Vec<Mount>,
}

impl Mounts {
    pub fn new(mut address: SocketAddr, upstream: Option<Url>) -> Result<Self> {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let secret = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        Ok(Self { address, secret, upstream, mounts: Vec::new() })
    }

    /// The URL to use in place of `base`, which was found in `source`.
    pub fn add(&mut self, base: &str, source: &str) -> Result<String> {
        Ok(self.mount(base_url(base).map_err(|cause| anyhow!("{source} {cause}"))?, false))
    }

    /// The same for a vendor's URL, which the command would have used by default.
    pub fn add_default(&mut self, base: &str) -> Result<String> {
        Ok(self.mount(base.parse()?, self.upstream.is_none()))
    }

    /// Whether the user has said where every request goes.
    pub fn has_upstream(&self) -> bool {
        self.upstream.is_some()
    }

    fn mount(&mut self, mut base: Url, is_default: bool) -> String {
        if let Some(upstream) = &self.upstream {
            let path = format!("{}{}", upstream.path().trim_end_matches('/'), base.path());
            base = upstream.clone();
            base.set_path(&path);
        }
        let path = format!("/{}/{}", self.secret, self.mounts.len());
        let url = format!("http://{}{path}", self.address);
        let mount = Mount::new(path, base);
        self.mounts.push(if is_default { mount.by_default() } else { mount });
        url
    }

    pub fn host(&self) -> String {
        self.address.ip().to_string()
    }

    pub fn into_upstreams(self) -> Upstreams {
        Upstreams::Mounted(self.mounts)
    }
}
