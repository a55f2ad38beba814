//! What an AWS signature (SigV4) in a request says of who made it, and for what.

use http::{HeaderMap, header};

/// The header that a temporary key's token goes in.
pub(crate) const SESSION_TOKEN: &str = "x-amz-security-token";

/// It is read and not checked, so it is only the request's claim.
#[derive(Clone)]
pub(crate) struct Signature {
    /// The id of the access key, unless that is a temporary one, which is replaced every hour or so.
    pub(crate) lasting_key: Option<String>,
    pub(crate) region: String,
    pub(crate) service: String,
}

impl Signature {
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let fields = headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("AWS4-HMAC-SHA256 ")?;
        let credential = fields.split(',').find_map(|field| field.trim().strip_prefix("Credential="))?;
        let [key, _date, region, service, _] = credential.split('/').collect::<Vec<_>>()[..] else { return None };
        let lasting_key = (!headers.contains_key(SESSION_TOKEN)).then(|| key.into());
        Some(Self { lasting_key, region: region.into(), service: service.into() })
    }
}
