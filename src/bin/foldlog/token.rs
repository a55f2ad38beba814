//! Secrets that open the proxy's own routes.

use anyhow::Result;
use axum::http::{HeaderMap, header};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

#[derive(Clone, Serialize, Deserialize)]
pub struct Token(String);

impl Token {
    pub fn random() -> Result<Self> {
        Ok(Self(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?)))
    }

    /// The token in a variable of the environment, unless that is blank.
    pub fn in_variable(name: &str) -> Option<Self> {
        Self::given(&std::env::var(name).ok()?)
    }

    pub fn given(text: &str) -> Option<Self> {
        Some(Self(text.trim().into())).filter(|token| !token.0.is_empty())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The time that it takes says nothing of how much of `sent` was right.
    pub fn is(&self, sent: &str) -> bool {
        self.0.as_bytes().ct_eq(sent.as_bytes()).into()
    }
}

/// What a request has after `Authorization: Bearer`.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}
