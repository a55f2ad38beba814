//! From a base URL to a connection.

use std::time::Duration;

use reqwest::{Url, redirect};
use rustls_platform_verifier::BuilderVerifierExt;

use super::ConfigError;
use crate::{model::Route, wire::form};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn base(base_url: &str) -> Result<Url, ConfigError> {
    let url = Url::parse(base_url.trim()).map_err(|error| ConfigError::Url(error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(ConfigError::Url("it must start with http:// or https://".into()));
    }
    Ok(url)
}

/// Where a request by this route is posted. The query of `base` is kept.
pub(super) fn url(base: &Url, route: &Route, stream: bool) -> Url {
    let endpoint = form(route.api).endpoint(base.path().trim_end_matches('/'), &route.model, stream);
    let mut url = base.clone();
    url.set_path(&endpoint.path);
    if let Some((name, value)) = endpoint.query
        && base.query_pairs().all(|(given, _)| given != name)
    {
        url.query_pairs_mut().append_pair(name, value);
    }
    url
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
