//! Who holds a cloud's token. Such a token is replaced every hour or so, and its sessions must go on.
//!
//! The proxy checks no token. One that is forged gets the upstream's refusal, and a refused request stores nothing.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, header};
use reqwest::Url;
use serde_json::Value;

use crate::provider::Signature;

/// What stays the same when the request's `authorization` is renewed. `None` if that is no cloud's token.
pub(super) fn of(headers: &HeaderMap, url: &Url) -> Option<String> {
    if let Some(Signature { lasting_key, region, service }) = Signature::of(headers) {
        // A temporary key does not name its account, but all are replaced by the one that the proxy signs with.
        return Some(format!("aws {region} {service} {}", lasting_key.unwrap_or_default()));
    }
    let token = headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?;
    entra_principal(token).or_else(|| google_project(token, url))
}

/// A token of Microsoft's Entra is a JWT that names a directory, and a user or an application in it.
fn entra_principal(token: &str) -> Option<String> {
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    Some(format!("entra {} {}", claims["tid"].as_str()?, claims["oid"].as_str()?))
}

/// Google's access token names nobody, but Vertex takes it only for a project that its holder may use.
fn google_project(token: &str, url: &Url) -> Option<String> {
    let (project, _) = url.path().split_once("/projects/")?.1.split_once("/locations/")?;
    token.starts_with("ya29.").then(|| format!("google {project}"))
}
