//! Where a router sends its requests.

use http::{HeaderMap, Uri};
use reqwest::Url;

use crate::{
    model::Api,
    provider::Signature,
    wire::{form, guess_form},
};

/// OpenAI's API, and the server that takes its place for a ChatGPT login.
const CHATGPT: (&str, &str) = ("https://api.openai.com/v1/", "https://chatgpt.com/backend-api/codex/");

/// A path of the proxy's, and the URL that stands behind it.
#[derive(Clone)]
pub struct Mount {
    path: String,
    /// `None` if each request names its own origin.
    base: Option<Url>,
    is_default: bool,
}

impl Mount {
    /// Sends a request under `path` to `base`, with the rest of its path added.
    pub fn new(path: impl Into<String>, base: Url) -> Self {
        Self { path: path.into().trim_end_matches('/').into(), base: Some(base), is_default: false }
    }

    /// Sends a request for `{path}/https/example.com/rest` to `https://example.com/rest`, and likewise for `http`.
    /// Whoever knows `path` can reach any host that the proxy can, so it must hold a secret.
    pub fn any_origin(path: impl Into<String>) -> Self {
        Self { path: path.into().trim_end_matches('/').into(), base: None, is_default: false }
    }

    /// If `path` is under this mount, the URL that stands behind the start of it, and the rest of it.
    fn split<'a>(&self, path: &'a str) -> Option<(Url, &'a str)> {
        let rest = path.strip_prefix(&self.path).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        if let Some(base) = &self.base {
            return Some((base.clone(), rest));
        }
        let (scheme, rest) = rest.strip_prefix('/')?.split_once('/')?;
        let (host, rest) = rest.split_at(rest.find('/')?);
        let origin = Url::parse(&format!("{scheme}://{host}")).ok()?;
        matches!(scheme, "http" | "https").then_some((origin, rest))
    }

    /// Says that the base is only the vendor's, because the user has named no other. A ChatGPT login, which
    /// OpenAI's API refuses, then goes to its own server.
    #[must_use]
    pub fn by_default(self) -> Self {
        Self { is_default: true, ..self }
    }
}

/// Where requests go.
#[derive(Clone)]
#[non_exhaustive]
pub enum Upstreams {
    /// Each goes to the vendor of its wire form. One that is meant for a cloud or for Ollama goes nowhere.
    Vendors,
    /// Each goes to the first mount that has its path.
    Mounted(Vec<Mount>),
}

impl Upstreams {
    /// Every request goes to `base`, with its path added.
    pub fn at(base: Url) -> Self {
        Self::Mounted(vec![Mount::new("", base)])
    }

    /// The origin at which its vendor serves a wire form.
    pub fn vendor(api: Api) -> &'static str {
        form(api).origin()
    }

    /// `None` for a path that is outside every mount, or that would lead out of its base.
    pub(super) fn url(&self, uri: &Uri, headers: &HeaderMap) -> Option<Url> {
        let (mut url, rest, is_default) = match self {
            Self::Vendors if is_for_another_host(uri.path(), headers) => return None,
            Self::Vendors => (Url::parse(vendor_for(uri.path(), headers)).ok()?, uri.path(), true),
            Self::Mounted(mounts) => mounts.iter().find_map(|mount| {
                let (base, rest) = mount.split(uri.path())?;
                Some((base, rest, mount.is_default))
            })?,
        };
        let base = url.path().trim_end_matches('/').to_owned();
        url.set_path(&format!("{base}{rest}"));
        let query: Vec<_> = url.query().into_iter().chain(uri.query()).collect();
        url.set_query(Some(query.join("&")).filter(|query| !query.is_empty()).as_deref());
        let is_within = url.path().strip_prefix(&base).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        is_within.then(|| if is_default { for_login(url, headers) } else { url })
    }
}

/// Whether a request shows that its key and its text are for a host that no vendor's origin stands for.
fn is_for_another_host(path: &str, headers: &HeaderMap) -> bool {
    /// Bedrock's, Azure's, Foundry's and Ollama's.
    const STARTS: [&str; 5] = ["/model/", "/inference-profiles", "/openai/", "/anthropic/", "/api/chat"];
    /// Vertex's.
    const PARTS: [&str; 2] = ["/locations/", "/publishers/"];
    STARTS.iter().any(|start| path.starts_with(start))
        || PARTS.iter().any(|part| path.contains(part))
        || headers.contains_key("api-key")
        || Signature::of(headers).is_some()
}

fn vendor_for(path: &str, headers: &HeaderMap) -> &'static str {
    // Google offers the chat form too, under its own paths.
    let path = if path.starts_with("/v1beta/") { "/v1beta/" } else { path };
    guess_form(path, |name| headers.contains_key(name)).origin()
}

fn for_login(url: Url, headers: &HeaderMap) -> Url {
    let rest = url.as_str().strip_prefix(CHATGPT.0).filter(|_| headers.contains_key("chatgpt-account-id"));
    rest.and_then(|rest| Url::parse(&format!("{}{rest}", CHATGPT.1)).ok()).unwrap_or(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_goes_to_the_vendor_of_its_form() {
        for (path, header, api) in [
            ("/v1/messages", "authorization", Api::Anthropic),
            ("/v1/messages/count_tokens", "x-api-key", Api::Anthropic),
            ("/v1/models", "x-api-key", Api::Anthropic),
            ("/api/hello", "accept", Api::Anthropic),
            ("/api/v1/models", "authorization", Api::OpenAi),
            ("/v1/chat/completions", "authorization", Api::OpenAi),
            ("/v1/responses", "authorization", Api::OpenAi),
            ("/v1/threads/1/messages", "authorization", Api::OpenAi),
            ("/v1beta/models/m:streamGenerateContent", "x-goog-api-key", Api::Gemini),
            ("/v1beta/models", "accept", Api::Gemini),
            ("/v1beta/openai/chat/completions", "authorization", Api::Gemini),
        ] {
            let headers = HeaderMap::from_iter([(header.parse().unwrap(), "x".parse().unwrap())]);
            assert_eq!(vendor_for(path, &headers), Upstreams::vendor(api), "{path}");
        }
    }

    #[test]
    fn a_clouds_key_goes_to_no_vendor() {
        let signature = "AWS4-HMAC-SHA256 Credential=AKID/20260101/us-east-1/bedrock/aws4_request, Signature=0";
        for (path, name, value) in [
            ("/model/m/invoke", "authorization", "Bearer x"),
            ("/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict", "authorization", "Bearer x"),
            ("/v1beta1/publishers/google/models/m:generateContent", "x-goog-api-key", "x"),
            ("/openai/deployments/d/chat/completions", "authorization", "Bearer x"),
            ("/anthropic/v1/messages", "x-api-key", "x"),
            ("/v1/responses", "api-key", "x"),
            ("/v1/messages", "authorization", signature),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(Upstreams::Vendors.url(&path.parse().unwrap(), &headers), None, "{path}");
        }
    }

    #[test]
    fn a_chatgpt_login_goes_to_its_own_server_unless_an_upstream_was_named() {
        let login = HeaderMap::from_iter([("chatgpt-account-id".parse().unwrap(), 1.into())]);
        let uri = "/v1/responses".parse().unwrap();
        let named = Upstreams::at(Upstreams::vendor(Api::Responses).parse().unwrap());
        assert_eq!(Upstreams::Vendors.url(&uri, &login).unwrap().as_str(), format!("{}responses", CHATGPT.1));
        assert_eq!(named.url(&uri, &login), Upstreams::Vendors.url(&uri, &HeaderMap::new()));
    }

    #[test]
    fn a_path_stays_within_its_upstream() {
        let upstreams = Upstreams::Mounted(vec![
            Mount::new("/m", "http://upstream.test/base/?v=1".parse().unwrap()),
            Mount::any_origin("/any"),
        ]);
        for (path, url) in [
            ("/m/v1/messages?beta=true", Some("http://upstream.test/base/v1/messages?v=1&beta=true")),
            ("http://other.test/m//other.test/x", Some("http://upstream.test/base//other.test/x?v=1")),
            ("/m/../secret", None),
            ("/m/%2e%2e/basement", None),
            ("/more", None),
            ("/any/https/own.test:8443/v1/messages?beta=true", Some("https://own.test:8443/v1/messages?beta=true")),
            ("/any/file/own.test/x", None),
            ("/any/https", None),
        ] {
            let found = upstreams.url(&path.parse().unwrap(), &HeaderMap::new());
            assert_eq!(found.as_ref().map(Url::as_str), url, "{path}");
        }
    }
}
