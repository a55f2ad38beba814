//! Whose request it is, and which conversation the client says it belongs to.

use axum::http::{HeaderMap, HeaderName, header};
use foldlog::{Api, Fingerprint};
use reqwest::Url;
use sha2::{Digest, Sha256};

/// How the names of headers and query parameters that carry a key end, such as `x-goog-api-key`.
const CREDENTIAL_ENDINGS: [&str; 7] = ["authorization", "auth", "key", "token", "secret", "password", "assertion"];
/// This ends so too, and changes with every request.
const NO_CREDENTIAL: &str = "idempotency-key";
/// The headers in which clients name a conversation. A subagent may share some with its parent.
const CONVERSATION_HEADERS: [&str; 5] =
    ["thread-id", "session-id", "x-session-id", "x-claude-code-session-id", "x-claude-code-agent-id"];
/// 128 bits, so that nobody can make a key whose tenant is another's.
const TENANT_BYTES: usize = 16;
/// A family only narrows a search, so a collision does no harm.
const FAMILY_BYTES: usize = 4;

/// The tenant of all requests that have no credential.
pub const ANONYMOUS: &str = "anonymous";

/// How tenants are told apart.
pub enum Tenancy {
    /// There is one user, whose login may change its token.
    OneUser,
    Credential,
    /// A gateway names the tenant in this header. A request without it goes by its credential.
    Header(HeaderName),
}

impl Tenancy {
    /// The tenant's name, which is safe to store.
    pub fn tenant(&self, headers: &HeaderMap, url: &Url) -> String {
        match self {
            Self::OneUser => "local".into(),
            Self::Header(name) if headers.get(name).is_some_and(|value| !value.is_empty()) => {
                let values = headers.get_all(name).iter().map(|value| value.as_bytes());
                digest([b"named".as_slice()].into_iter().chain(values), TENANT_BYTES)
            }
            Self::Header(_) | Self::Credential => by_credential(headers, url),
        }
    }
}

fn is_credential(name: &str) -> bool {
    CREDENTIAL_ENDINGS.iter().any(|ending| name.ends_with(ending)) && !name.ends_with(NO_CREDENTIAL)
}

/// `text` without the request's keys, which an upstream may quote in an error.
pub fn without_keys(text: &str, headers: &HeaderMap, url: &Url) -> String {
    keys(headers, url).iter().fold(text.into(), |text, key| {
        // The last word is the key itself, after a scheme such as `Bearer`.
        match String::from_utf8_lossy(key).split_whitespace().last() {
            Some(key) => text.replace(key, "[redacted]"),
            None => text,
        }
    })
}

fn keys(headers: &HeaderMap, url: &Url) -> Vec<Vec<u8>> {
    let in_headers = headers.iter().filter(|(name, _)| is_credential(name.as_str()));
    let mut keys: Vec<_> = in_headers.map(|(_, value)| value.as_bytes().to_vec()).collect();
    let in_query = url.query_pairs().filter(|(name, _)| is_credential(&name.to_ascii_lowercase()));
    keys.extend(in_query.map(|(_, value)| value.as_bytes().to_vec()));
    // Cookies change too often to count beside a key.
    if keys.is_empty() {
        keys.extend(headers.get_all(header::COOKIE).iter().map(|value| value.as_bytes().to_vec()));
    }
    keys
}

fn by_credential(headers: &HeaderMap, url: &Url) -> String {
    let mut keys = keys(headers, url);
    if keys.is_empty() {
        return ANONYMOUS.into();
    }
    keys.sort();
    digest([b"key".as_slice()].into_iter().chain(keys.iter().map(Vec::as_slice)), TENANT_BYTES)
}

/// The start of the ids of a tenant's sessions in one form.
pub fn prefix(tenant: &str, api: Api) -> String {
    format!("{tenant}-{}-", crate::args::name_of(crate::args::APIS, api))
}

/// What the ids of a conversation's sessions have after the prefix. It comes from the client's ids, or else
/// from the first message.
pub fn family(headers: &HeaderMap, first: Option<&Fingerprint>) -> String {
    let ids: Vec<_> = CONVERSATION_HEADERS.iter().filter_map(|name| headers.get(*name)).collect();
    if ids.is_empty() {
        return digest([serde_json::json!(first).to_string().as_bytes()], FAMILY_BYTES);
    }
    digest(ids.iter().map(|id| id.as_bytes()), FAMILY_BYTES)
}

/// The first `length` bytes of a SHA-256 of the parts, in hexadecimal.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>, length: usize) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().iter().take(length).map(|byte| format!("{byte:02x}")).collect()
}
