//! The credentials that a request carries.

use http::HeaderMap;
use reqwest::Url;

use crate::wire::is_credential;

/// A shorter value is a placeholder or a flag, and hiding it would garble the words around it.
const SHORTEST_SECRET: usize = 8;

/// Each with the name of the header or the query parameter that has it.
pub(crate) struct Credentials(pub(crate) Vec<(String, Vec<u8>)>);

impl Credentials {
    pub(crate) fn of(headers: &HeaderMap, url: &Url) -> Self {
        let in_headers = headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec()));
        let in_query = url.query_pairs().map(|(name, value)| (name.into(), value.as_bytes().to_vec()));
        let password = url.password().map(|password| ("password".into(), password.into()));
        Self(in_headers.chain(in_query).chain(password).filter(|(name, _)| is_credential(name)).collect())
    }

    /// `text` without them. A provider may quote one in an error.
    pub(crate) fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, (_, value)| {
            // The last word is the key itself, after a scheme such as `Bearer`.
            match String::from_utf8_lossy(value).split_whitespace().last() {
                Some(secret) if secret.len() >= SHORTEST_SECRET => text.replace(secret, "[hidden]"),
                _ => text,
            }
        })
    }
}
