//! What the HTTP client and the PostgreSQL store share.

use std::{error::Error, iter, sync::Arc};

use rustls::crypto::{CryptoProvider, ring};

/// The process's default provider is the host's to choose, so it is used if set and never set here.
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which a host's own provider can bring")]
    let ring = || Arc::new(ring::default_provider());
    CryptoProvider::get_default().map_or_else(ring, Arc::clone)
}

/// An error and its sources on one line. A client's own message says only what it was doing.
pub(crate) fn causes(error: &dyn Error) -> String {
    iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
