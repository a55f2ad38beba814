//! TLS as libpq's `sslmode` defines it, because that is what the URLs of hosted databases assume.

use std::{fmt::Display, str::FromStr, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{model::StoreError, net::crypto_provider};

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for Mode {
    type Err = StoreError;

    fn from_str(mode: &str) -> Result<Self, StoreError> {
        Ok(match mode {
            "disable" => Self::Disable,
            "allow" | "prefer" => Self::Prefer,
            "require" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => return Err(invalid("sslmode", "not disable, allow, prefer, require, verify-ca or verify-full")),
        })
    }
}

/// A URL's parameters for TLS.
#[derive(Clone, Default)]
pub(super) struct Tls {
    pub(super) mode: Option<Mode>,
    /// A file of authorities, or `system`.
    pub(super) roots: Option<String>,
    pub(super) certificate: Option<String>,
    pub(super) key: Option<String>,
}

impl Tls {
    fn mode(&self) -> Mode {
        self.mode.unwrap_or(if self.roots.as_deref() == Some("system") { Mode::VerifyFull } else { Mode::Prefer })
    }

    pub(super) fn ssl_mode(&self) -> SslMode {
        match self.mode() {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    /// It reads files, so it blocks.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, StoreError> {
        let provider = crypto_provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(StoreError::unavailable)?;
        let any_name = |roots| Arc::new(AnyName { roots, algorithms });
        let builder = match (self.mode(), self.roots.as_deref()) {
            (Mode::Disable, _) | (Mode::Prefer | Mode::Require, None) => {
                builder.dangerous().with_custom_certificate_verifier(any_name(None))
            }
            // A public authority signs for anyone, so with the system's the name is always checked.
            (_, None | Some("system")) => builder.with_platform_verifier().map_err(StoreError::unavailable)?,
            (Mode::VerifyFull, Some(file)) => builder.with_root_certificates(roots(file)?),
            (_, Some(file)) => builder.dangerous().with_custom_certificate_verifier(any_name(Some(roots(file)?))),
        };
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| invalid("sslkey", error))?;
                let chain = certificates("sslcert", certificate)?;
                builder.with_client_auth_cert(chain, key).map_err(|error| invalid("sslcert", error))?
            }
            _ => return Err(invalid("sslcert and sslkey", "give both or neither")),
        };
        // `sslnegotiation=direct` requires it, and older servers pass over it.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn certificates(parameter: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    let found = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(|error| invalid(parameter, error))? {
        found if found.is_empty() => Err(invalid(parameter, "the file holds no certificate in PEM form")),
        found => Ok(found),
    }
}

fn roots(file: &str) -> Result<RootCertStore, StoreError> {
    let mut roots = RootCertStore::empty();
    for root in certificates("sslrootcert", file)? {
        roots.add(root).map_err(|error| invalid("sslrootcert", error))?;
    }
    Ok(roots)
}

fn invalid(parameter: &str, why: impl Display) -> StoreError {
    StoreError::Location(format!("{parameter}: {why}"))
}

/// Accepts a certificate for any name: one signed by `roots`, or with no roots any at all.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
