//! Whose request it is.

use std::{fmt, sync::Arc};

use http::{HeaderName, header, request::Parts};
use reqwest::Url;
use sha2::{Digest, Sha256};

use super::token_holder;
use crate::provider::{Credentials, SESSION_TOKEN};

/// The tenant of all requests that have no credential.
const ANONYMOUS: &str = "anonymous";

/// Marks a request that no provider will check. Anyone can write a cloud's token that names another's principal, so
/// such a token then gives no tenant.
#[derive(Clone)]
pub(super) struct NotSentUpstream;

type Rule = dyn Fn(&Parts, &Url) -> Option<String> + Send + Sync;

/// How tenants are told apart. Nothing that is made from one's requests is ever used for another's.
#[derive(Clone)]
pub struct Tenancy {
    rule: Arc<Rule>,
    pub(super) is_by_credential: bool,
    pub(super) is_one_user: bool,
}

impl Tenancy {
    /// Each credential is a tenant, which is named by a hash of it.
    ///
    /// A cloud's token keeps its tenant when it is renewed. Entra's goes by the principal that it names, Google's by
    /// the project in the path, and an AWS signature by its access key. All temporary AWS keys are one tenant.
    pub fn credential() -> Self {
        Self { rule: Arc::new(by_credential), is_by_credential: true, is_one_user: false }
    }

    /// There is one user, whose login may change its token.
    pub fn one_user() -> Self {
        Self { is_one_user: true, ..Self::by(|_| Some("local".into())) }
    }

    /// A trusted gateway names the tenant in this header. A request without it goes by its credential.
    pub fn header(name: HeaderName) -> Self {
        let rule = move |head: &Parts, url: &Url| {
            if head.headers.get(&name).is_none_or(|value| value.is_empty()) {
                return by_credential(head, url);
            }
            Some(name_for("named", head.headers.get_all(&name).iter().map(|value| value.as_bytes())))
        };
        Self { rule: Arc::new(rule), is_by_credential: false, is_one_user: false }
    }

    /// The host's own rule, which sees the request's headers and the extensions that its middleware has set. The
    /// name is stored, and follows the rules of a session's id. A request with none passes through.
    pub fn by(rule: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { rule: Arc::new(move |head, _| rule(head)), is_by_credential: false, is_one_user: false }
    }

    pub(super) fn tenant(&self, head: &Parts, url: &Url) -> Option<String> {
        (self.rule)(head, url)
    }
}

impl fmt::Debug for Tenancy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Tenancy").finish_non_exhaustive()
    }
}

fn by_credential(head: &Parts, url: &Url) -> Option<String> {
    let mut all = Credentials::of(&head.headers, url).0;
    if let Some(holder) = token_holder::of(&head.headers, url) {
        if head.extensions.get::<NotSentUpstream>().is_some() {
            return None;
        }
        all.retain(|(name, _)| name != header::AUTHORIZATION.as_str() && name != SESSION_TOKEN);
        all.push((header::AUTHORIZATION.to_string(), holder.into()));
    }
    let (cookies, keys): (Vec<_>, Vec<_>) = all.into_iter().partition(|(name, _)| name == header::COOKIE.as_str());
    // Cookies change too often to count beside a key.
    let mut values: Vec<_> = if keys.is_empty() { cookies } else { keys }.into_iter().map(|(_, value)| value).collect();
    if values.is_empty() {
        // Any web page can send a request with no key, and must not reach the sessions of those who need none.
        return (!head.headers.contains_key(header::ORIGIN)).then(|| ANONYMOUS.into());
    }
    values.sort();
    Some(name_for("key", values.iter().map(Vec::as_slice)))
}

fn name_for<'a>(kind: &'a str, values: impl Iterator<Item = &'a [u8]>) -> String {
    format!("{:032x}", digest([kind.as_bytes()].into_iter().chain(values)))
}

/// The first 128 bits of a SHA-256 of the parts, so that nobody can make parts that have another's.
pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().iter().take(size_of::<u128>()).fold(0, |number, byte| number << u8::BITS | u128::from(*byte))
}
