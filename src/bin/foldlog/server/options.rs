//! The flags of `serve` and `run`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use axum::http::HeaderName;
use clap::{Args, builder::NonEmptyStringValueParser};
use foldlog::proxy::Url;

use crate::{args::base_url, stores};

#[derive(Args)]
pub struct ProxyOptions {
    /// Where to listen [default: 127.0.0.1:8787, and for run a free port]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Where requests go, with their path added [default: the vendor of each API]
    #[arg(long, value_name = "ORIGIN")]
    pub upstream: Option<String>,
    /// The model's context window, in tokens [default: a local server's own, or by the model's name and its refusals]
    #[arg(long, value_name = "N", value_parser = crate::args::tokens())]
    pub window: Option<u64>,
    /// An SQLite file, a postgres:// URL or :memory: [default: a file in your data folder]
    #[arg(long, value_name = "PATH|URL", value_parser = NonEmptyStringValueParser::new())]
    #[arg(default_value_t = stores::default_location(), hide_default_value = true)]
    pub store: String,
    /// Settings, in TOML, YAML or JSON [default: foldlog/settings.toml in your configuration folder]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A header in which a trusted gateway names the tenant [default: each key is a tenant]
    #[arg(long, value_name = "NAME")]
    pub tenant_header: Option<HeaderName>,
    /// Change no request and make no call, and report what folding would have saved
    #[arg(long)]
    pub shadow: bool,
    /// Sign anew, with your own AWS credentials, each request that comes signed for Bedrock. Whoever can reach the
    /// proxy can then use your models. run always does
    #[arg(long)]
    pub sign_aws: bool,
    /// The memory for the bodies of all requests under way. Past it, a request waits and then gets 503 [default: 256]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(128..))]
    pub body_memory: Option<u32>,
}

impl ProxyOptions {
    /// The URL of `--upstream`. Clap does not check it, because it would quote a key that is in it.
    pub fn upstream(&self) -> Result<Option<Url>> {
        self.upstream.as_deref().map(|text| base_url(text).map_err(|cause| anyhow!("--upstream {cause}"))).transpose()
    }
}
