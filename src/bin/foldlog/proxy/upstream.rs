//! Where requests go, and how they are sent on.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::{
    Json,
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use reqwest::{Url, redirect};
use rustls_platform_verifier::BuilderVerifierExt;

use super::{
    forms::{self, CHATGPT, Form, OPENAI},
    tuning::CONNECT_WAIT,
};

/// Headers that describe one connection.
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// A path of the proxy's, and the URL that stands behind it.
pub struct Mount {
    pub path: String,
    pub base: Url,
    /// Whether it is only the vendor's, because the user has named no other.
    pub is_default: bool,
}

pub enum Upstreams {
    /// Each form goes to its vendor.
    Vendors,
    Mounted(Vec<Mount>),
}

impl Upstreams {
    /// `None` for a path that is outside every mount, or that would lead out of its base.
    pub fn url(&self, uri: &Uri, headers: &HeaderMap) -> Option<Url> {
        let (mut url, rest, is_default) = match self {
            Self::Vendors => (Url::parse(forms::vendor(uri.path(), headers)).ok()?, uri.path(), true),
            Self::Mounted(mounts) => mounts.iter().find_map(|mount| {
                let rest = uri.path().strip_prefix(&mount.path)?;
                (rest.is_empty() || rest.starts_with('/')).then(|| (mount.base.clone(), rest, mount.is_default))
            })?,
        };
        let base = url.path().trim_end_matches('/').to_owned();
        url.set_path(&format!("{base}{rest}"));
        let query: Vec<_> = url.query().into_iter().chain(uri.query()).collect();
        url.set_query(Some(query.join("&")).filter(|query| !query.is_empty()).as_deref());
        let is_within = url.path().strip_prefix(&base).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        is_within.then(|| if is_default { for_login(url, headers) } else { url })
    }

    fn needs_tls(&self) -> bool {
        match self {
            Self::Vendors => true,
            Self::Mounted(mounts) => mounts.iter().any(|mount| mount.base.scheme() == "https"),
        }
    }
}

/// OpenAI's API refuses a ChatGPT login, which has a server of its own.
fn for_login(url: Url, headers: &HeaderMap) -> Url {
    let rest = url.as_str().strip_prefix(OPENAI).and_then(|path| path.strip_prefix("/v1/"));
    let rest = rest.filter(|_| headers.contains_key("chatgpt-account-id"));
    rest.and_then(|rest| Url::parse(&format!("{CHATGPT}/{rest}")).ok()).unwrap_or(url)
}

/// A client's request, addressed to the upstream.
#[derive(Clone)]
pub struct Incoming {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub fn client(upstreams: &Upstreams) -> Result<reqwest::Client> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, and needs no C++ compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = if upstreams.needs_tls() {
        tls.with_platform_verifier().context("TLS could not be set up")?
    } else {
        // A local model must work in a container that has no certificates.
        tls.with_root_certificates(rustls::RootCertStore::empty())
    };
    let mut tls = tls.with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls).connect_timeout(CONNECT_WAIT);
    // A redirect would take the key elsewhere. The client gets it, and decides.
    Ok(builder.redirect(redirect::Policy::none()).build()?)
}

/// Sends the request as it came, and relays the answer as it comes.
pub async fn pass(client: &reqwest::Client, incoming: Incoming) -> Response {
    let form = forms::guess(incoming.url.path(), &incoming.headers);
    let mut request = client.request(incoming.method, incoming.url).headers(incoming.headers);
    if !incoming.body.is_empty() {
        request = request.body(incoming.body);
    }
    match request.send().await {
        Ok(answer) => {
            (answer.status(), end_to_end(answer.headers()), Body::from_stream(answer.bytes_stream())).into_response()
        }
        Err(error) => refusal(form, StatusCode::BAD_GATEWAY, &unreachable(error)),
    }
}

/// What to say of a failed connection. It leaves out the URL, which can hold a key.
pub fn unreachable(error: reqwest::Error) -> String {
    metrics::counter!("foldlog_proxy_upstream_failures_total").increment(1);
    format!("the connection to the upstream failed: {:#}", anyhow::Error::new(error.without_url()))
}

/// An error of the proxy's own, as the client's provider would write it.
pub fn refusal(form: &dyn Form, status: StatusCode, message: &str) -> Response {
    (status, Json(form.error(status, &format!("foldlog: {message}")))).into_response()
}

/// The headers that a proxy passes on.
pub fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let mut kept = headers.clone();
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|names| names.to_str().ok());
    for name in listed.flat_map(|names| names.split(',')).map(str::trim).chain(HOP_BY_HOP) {
        kept.remove(name);
    }
    kept
}

/// The client's headers for an answer that the proxy must read.
pub fn for_reading(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers
}

/// The same for a body that the proxy has written.
pub fn for_new_body(headers: &HeaderMap) -> HeaderMap {
    without(&for_reading(headers), &[header::CONTENT_LENGTH, header::CONTENT_ENCODING])
}

/// The same for a further call, which must not be taken for a repeat of the first.
pub fn for_further_call(headers: &HeaderMap) -> HeaderMap {
    without(&for_new_body(headers), &["idempotency-key", "x-idempotency-key"].map(HeaderName::from_static))
}

fn without(headers: &HeaderMap, names: &[HeaderName]) -> HeaderMap {
    let mut kept = headers.clone();
    for name in names {
        kept.remove(name);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chatgpt_login_goes_to_its_own_server_unless_an_upstream_was_named() {
        let login = HeaderMap::from_iter([(HeaderName::from_static("chatgpt-account-id"), 1.into())]);
        let uri = "/v1/responses".parse().unwrap();
        let named =
            Upstreams::Mounted(vec![Mount { path: String::new(), base: OPENAI.parse().unwrap(), is_default: false }]);
        assert_eq!(Upstreams::Vendors.url(&uri, &login).unwrap().as_str(), format!("{CHATGPT}/responses"));
        assert_eq!(named.url(&uri, &login), Upstreams::Vendors.url(&uri, &HeaderMap::new()));
    }

    #[test]
    fn a_path_stays_within_its_upstream() {
        let mount =
            Mount { path: "/m".into(), base: "http://upstream.test/base/?v=1".parse().unwrap(), is_default: false };
        let upstreams = Upstreams::Mounted(vec![mount]);
        for (path, url) in [
            ("/m/v1/messages?beta=true", Some("http://upstream.test/base/v1/messages?v=1&beta=true")),
            ("http://other.test/m//other.test/x", Some("http://upstream.test/base//other.test/x?v=1")),
            ("/m/../secret", None),
            ("/m/%2e%2e/basement", None),
            ("/more", None),
        ] {
            let found = upstreams.url(&path.parse().unwrap(), &HeaderMap::new());
            assert_eq!(found.as_ref().map(Url::as_str), url, "{path}");
        }
    }
}
