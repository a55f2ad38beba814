//! foldlog's own HTTP client, and what a company's network asks of it: authorities, a client certificate and proxies.

use std::{
    error::Error,
    fmt, io, iter,
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::{NoProxy, Proxy, Url, redirect};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use rustls_platform_verifier::Verifier;

use super::transport::{ByteStream, Transport, TransportError, streamed};
use crate::net;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends requests over the network. Clones share connections.
///
/// By default it has the system's certificates and proxy settings, and [`Network::builder`] gives it others. A request
/// for this machine never goes to a proxy.
#[derive(Clone, Default)]
pub struct Network(Arc<Pools>);

/// Each pool is set up when it is first needed, since a local model must work in a container with no certificates.
#[derive(Default)]
struct Pools {
    options: NetworkBuilder,
    local_http: ConnectionPool,
    local_https: ConnectionPool,
    remote_http: ConnectionPool,
    remote_https: ConnectionPool,
}

type ConnectionPool = OnceLock<Result<reqwest::Client, TransportError>>;

/// Sets a [`Network`] up.
#[derive(Clone, Default)]
#[must_use]
pub struct NetworkBuilder {
    authorities: Vec<CertificateDer<'static>>,
    identity: Option<Arc<CertifiedKey>>,
    proxies: Vec<Proxy>,
    exempt_hosts: Option<NoProxy>,
}

/// What was given to a [`NetworkBuilder`] cannot be used. The message does not quote it, as it may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NetworkError {
    /// The text has no certificate, or a broken one.
    #[error("it does not hold certificates in PEM form")]
    Certificates,
    /// The key is missing, encrypted, or of another certificate.
    #[error("it does not hold the certificate's key in PEM form, with no passphrase")]
    Key,
    /// The proxy's URL is not one of HTTP or SOCKS.
    #[error("it is not the URL of an HTTP or SOCKS proxy")]
    Proxy,
}

impl NetworkBuilder {
    /// Trusts the authorities in a PEM text, beside the system's.
    pub fn authorities(mut self, pem: &[u8]) -> Result<Self, NetworkError> {
        // A bundle often has an old certificate that cannot be read, and one such must not spoil the rest.
        let is_usable = |certificate: &CertificateDer<'static>| RootCertStore::empty().add(certificate.clone()).is_ok();
        self.authorities.extend(certificates(pem)?.into_iter().filter(is_usable));
        Ok(self)
    }

    /// Shows this chain of certificates to a server that asks for one. Both arguments are PEM texts.
    pub fn client_certificate(self, chain: &[u8], key: &[u8]) -> Result<Self, NetworkError> {
        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).map_err(|_| NetworkError::Key)?;
        let identity = CertifiedKey::from_der(certificates(chain)?, key, &net::crypto_provider());
        Ok(Self { identity: Some(identity.map_err(|_| NetworkError::Key)?.into()), ..self })
    }

    /// Sends requests for `http` URLs by this HTTP or SOCKS proxy. With any proxy given, the system's are not used.
    pub fn http_proxy(self, url: &str) -> Result<Self, NetworkError> {
        self.with_proxy(url, Proxy::http(url))
    }

    /// Sends requests for `https` URLs by this HTTP or SOCKS proxy. With any proxy given, the system's are not used.
    pub fn https_proxy(self, url: &str) -> Result<Self, NetworkError> {
        self.with_proxy(url, Proxy::https(url))
    }

    /// Keeps hosts from the proxies that were given. The list is written as for the variable `NO_PROXY`.
    pub fn no_proxy(self, hosts: &str) -> Self {
        Self { exempt_hosts: NoProxy::from_string(hosts), ..self }
    }

    /// The network. It makes no connection until it is used.
    pub fn build(self) -> Network {
        Network(Arc::new(Pools { options: self, ..Pools::default() }))
    }

    fn with_proxy(mut self, url: &str, proxy: reqwest::Result<Proxy>) -> Result<Self, NetworkError> {
        // reqwest would take a proxy of any other scheme, and then connect without it.
        let scheme = url.split_once("://").map_or("http".into(), |(scheme, _)| scheme.to_lowercase());
        let is_known = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"].contains(&&*scheme);
        self.proxies.push(proxy.ok().filter(|_| is_known).ok_or(NetworkError::Proxy)?);
        Ok(self)
    }

    fn client(&self, is_secure: bool, is_local: bool) -> Result<reqwest::Client, TransportError> {
        let tls = self.tls(is_secure).map_err(|error| TransportError::new(format!("{error}. {UNKNOWN_AUTHORITY}")))?;
        let builder = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).redirect(redirect::Policy::none());
        let proxies = self.proxies.iter().map(|proxy| proxy.clone().no_proxy(self.exempt_hosts.clone()));
        let builder = if is_local { builder.no_proxy() } else { proxies.fold(builder, reqwest::ClientBuilder::proxy) };
        builder.tls_backend_preconfigured(tls).build().map_err(describe)
    }

    fn tls(&self, is_secure: bool) -> Result<ClientConfig, rustls::Error> {
        let builder =
            ClientConfig::builder_with_provider(net::crypto_provider()).with_safe_default_protocol_versions()?;
        // Even a request for an `http` URL needs the authorities if its proxy speaks TLS.
        let builder = if is_secure || !self.authorities.is_empty() {
            let verifier = Verifier::new_with_extra_roots(self.authorities.clone(), net::crypto_provider())?;
            // rustls calls every verifier but its own dangerous. This one is the operating system's.
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        } else {
            builder.with_root_certificates(RootCertStore::empty())
        };
        let mut config = match self.identity.clone() {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }
}

impl Network {
    /// Starts from the system's certificates and proxy settings.
    pub fn builder() -> NetworkBuilder {
        NetworkBuilder::default()
    }

    /// The connections for URLs of this kind.
    pub(super) fn pool(&self, url: &Url) -> Result<&reqwest::Client, TransportError> {
        let (is_secure, is_local) = (url.scheme() == "https", is_local(url));
        let pool = match (is_local, is_secure) {
            (true, false) => &self.0.local_http,
            (true, true) => &self.0.local_https,
            (false, false) => &self.0.remote_http,
            (false, true) => &self.0.remote_https,
        };
        pool.get_or_init(|| self.0.options.client(is_secure, is_local)).as_ref().map_err(Clone::clone)
    }
}

#[async_trait]
impl Transport for Network {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<ByteStream>, TransportError> {
        let (head, body) = request.into_parts();
        let url = Url::parse(&head.uri.to_string()).map_err(TransportError::new)?;
        let mut request = self.pool(&url)?.request(head.method, url).headers(head.headers);
        if !body.is_empty() {
            request = request.body(body);
        }
        Ok(streamed(request.send().await.map_err(describe)?, describe))
    }
}

// A proxy's URL may hold a password, so neither type shows its fields.
impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}

impl fmt::Debug for NetworkBuilder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("NetworkBuilder").finish_non_exhaustive()
    }
}

fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, NetworkError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_bom(pem)).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or(NetworkError::Certificates)
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

const UNKNOWN_AUTHORITY: &str = "Add the authority that signs the server's certificate to the system's, or name a PEM \
    file that holds it in SSL_CERT_FILE";
const FAULTY_CERTIFICATE: &str = "Check the URL's host and this machine's clock, and that an authority has signed the \
    server's certificate";
const CLIENT_CERTIFICATE: &str = "The server wants a client certificate that it knows. The `foldlog` command takes \
    PEM files in FOLDLOG_CLIENT_CERT and FOLDLOG_CLIENT_KEY";

/// The error's causes and, for a failure of TLS, the cure.
fn describe(error: reqwest::Error) -> TransportError {
    use AlertDescription::{BadCertificate, CertificateRequired, UnknownCA};

    let error = error.without_url();
    let causes = net::causes(&error);
    let cure = match tls_error(&error) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => UNKNOWN_AUTHORITY,
        Some(rustls::Error::InvalidCertificate(_)) => FAULTY_CERTIFICATE,
        Some(rustls::Error::AlertReceived(BadCertificate | CertificateRequired | UnknownCA)) => CLIENT_CERTIFICATE,
        _ => return TransportError::new(causes),
    };
    TransportError::new(format!("{causes}. {cure}"))
}

fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    // The `source` of an I/O error passes over the error that it wraps.
    let inner = |error: &&'a (dyn Error + 'static)| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => (*error).source(),
    };
    iter::successors(Some(error), inner).find_map(|error| error.downcast_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_of_this_machine_is_local() {
        let is_local = |host: &str| is_local(&format!("http://{host}:8080").parse().unwrap());
        for host in ["127.0.0.1", "127.8.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "LocalHost.", "a.localhost"] {
            assert!(is_local(host), "{host}");
        }
        for host in ["10.0.0.1", "localhost.example.test", "127.0.0.1.example.test"] {
            assert!(!is_local(host), "{host}");
        }
    }
}
