//! From a base URL to a connection.

use std::time::Duration;

use reqwest::{Url, redirect};
use rustls_platform_verifier::BuilderVerifierExt;

use super::ConfigError;
use crate::model::Api;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// OpenAI's base URLs end with the version and Anthropic's do not, and users give both ways for both.
pub(super) fn url(api: Api, base_url: &str) -> Result<Url, ConfigError> {
    let mut url = Url::parse(base_url.trim()).map_err(|error| ConfigError::Url(error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(ConfigError::Url("it must start with http:// or https://".into()));
    }
    let path = url.path().trim_end_matches('/');
    let rest = match api {
        Api::OpenAi if path.ends_with("/chat/completions") => "",
        Api::OpenAi if path.is_empty() => "/v1/chat/completions",
        Api::OpenAi => "/chat/completions",
        Api::Anthropic if path.ends_with("/messages") => "",
        Api::Anthropic if path.ends_with("/v1") => "/messages",
        Api::Anthropic => "/v1/messages",
    };
    url.set_path(&format!("{path}{rest}"));
    Ok(url)
}

pub(super) fn pool(url: &Url) -> Result<reqwest::Client, ConfigError> {
    let tls = tls(url).map_err(|error| ConfigError::Tls(error.to_string()))?;
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("foldlog/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect would take the conversation, and a key in any header but `authorization`, elsewhere.
        .redirect(redirect::Policy::none())
        .build()
        .map_err(|error| ConfigError::Tls(error.to_string()))
}

fn tls(url: &Url) -> Result<rustls::ClientConfig, rustls::Error> {
    let provider = crate::net::crypto_provider();
    let builder = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = match url.scheme() {
        "https" => builder.with_platform_verifier()?,
        // A local model must work in a container that has no certificates.
        _ => builder.with_root_certificates(rustls::RootCertStore::empty()),
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}
