//! The flags of `serve` and `run`.

use std::{ffi::OsString, path::PathBuf};

use axum::http::HeaderName;
use clap::{Args, builder::NonEmptyStringValueParser};
use reqwest::Url;

use super::storage;

#[derive(Args)]
pub struct Options {
    /// Where to listen [default: 127.0.0.1:8787, and for run a free port]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Where requests go, with their path added [default: the vendor of each API]
    #[arg(long, value_name = "ORIGIN")]
    pub upstream: Option<String>,
    /// The model's context window, in tokens [default: by the model's name, and its refusals]
    #[arg(long, value_name = "N", value_parser = crate::args::tokens())]
    pub window: Option<u64>,
    /// An SQLite file, a postgres:// URL or :memory: [default: a file in your data folder]
    #[arg(long, value_name = "PATH|URL", value_parser = NonEmptyStringValueParser::new())]
    #[arg(default_value_t = storage::default_location(), hide_default_value = true)]
    pub store: String,
    /// Settings, in TOML, YAML or JSON [default: foldlog/settings.toml in your configuration folder]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A header in which a trusted gateway names the tenant [default: each key is a tenant]
    #[arg(long, value_name = "NAME")]
    pub tenant_header: Option<HeaderName>,
    /// Sign anew, with your own AWS credentials, each request that comes signed for Bedrock. Whoever can reach the
    /// proxy can then use your models. run always does
    #[arg(long)]
    pub sign_aws: bool,
    /// The memory for the bodies of all requests under way. Past it, a request waits and then gets 503 [default: 256]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(128..))]
    pub body_memory: Option<u32>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub options: Options,
    /// If the proxy cannot be set up, say why and run the command without it
    #[arg(long, conflicts_with = "upstream")]
    pub optional: bool,
    /// The agent, with its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl Options {
    /// The URL of `--upstream`. Clap does not check it, because it would quote a key that is in it.
    pub fn upstream(&self) -> Result<Option<Url>, String> {
        self.upstream.as_deref().map(|text| base_url(text).map_err(|cause| format!("--upstream {cause}"))).transpose()
    }
}

pub fn base_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("must be a URL that starts with http:// or https://")
}
