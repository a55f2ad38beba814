//! Signs requests to AWS's model services with the user's own credentials.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use aws_config::{
    BehaviorVersion, default_provider::credentials::DefaultCredentialsChain, provider_config::ProviderConfig,
};
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sigv4::{
    http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Request, Response, StatusCode, header};
use serde_json::json;
use tokio::{sync::Mutex, time::timeout};

use super::{
    ByteStream, Transport, TransportError,
    signature::{SESSION_TOKEN, Signature},
};
use crate::net;

/// The only services that are signed for, so that a client cannot use the credentials for anything but models.
const SERVICES: [&str; 3] = ["bedrock", "bedrock-mantle", "aws-external-anthropic"];
/// How the names of the signed headers begin. A company's proxy may rewrite others, such as `accept-encoding`.
const SIGNED_HEADERS: [&str; 3] = ["content-", "x-amz", "anthropic-"];
const BODY_HASH: &str = "x-amz-content-sha256";
/// Credentials are fetched anew this long before they expire, which allows for a clock that is a little slow.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);
/// A `credential_process` may wait for the user to touch a key.
const CREDENTIALS_WAIT: Duration = Duration::from_secs(60);

/// A [`Transport`] that signs requests to Bedrock and the Claude Platform on AWS (SigV4), and sends them by another.
///
/// A signature covers the host and the body, so none holds once a proxy has had the request. This signs anew each
/// request that comes signed, for the same region and service. It does so only if its own key may be the client's:
/// the same one, or both temporary. It cannot check the client's signature, so whoever can send through it can use
/// the models that its credentials allow. Other requests are sent as they are, unless a [region](Self::region) is set.
///
/// The credentials are found as AWS's tools find them, when the first request needs them.
///
/// ```
/// use foldlog::{Api, provider::{AwsSigner, Client, Network}};
///
/// let client = Client::new(Api::Anthropic, "https://bedrock-runtime.us-east-1.amazonaws.com/model")?
///     .transport(AwsSigner::new(Network::default()).region("us-east-1"));
/// # Ok::<(), foldlog::provider::ConfigError>(())
/// ```
pub struct AwsSigner {
    transport: Box<dyn Transport>,
    source: CredentialSource,
    region: Option<String>,
    latest: Mutex<Option<Credentials>>,
}

enum CredentialSource {
    DefaultChain { profile: Option<String> },
    Given(Arc<dyn ProvideCredentials>),
}

impl AwsSigner {
    /// A signer that sends by `transport`.
    pub fn new(transport: impl Transport) -> Self {
        let source = CredentialSource::DefaultChain { profile: None };
        Self { transport: Box::new(transport), source, region: None, latest: Mutex::default() }
    }

    /// Reads this profile of AWS's files, in the place of the one that `AWS_PROFILE` names.
    #[must_use]
    pub fn profile(self, name: impl Into<String>) -> Self {
        Self { source: CredentialSource::DefaultChain { profile: Some(name.into()) }, ..self }
    }

    /// Takes the credentials from a provider of the crate `aws-credential-types`, and looks nowhere else.
    #[must_use]
    pub fn credentials(self, provider: impl ProvideCredentials + 'static) -> Self {
        Self { source: CredentialSource::Given(Arc::new(provider)), ..self }
    }

    /// Also signs the requests that have no signature and no API key, for this region.
    #[must_use]
    pub fn region(self, region: impl Into<String>) -> Self {
        Self { region: Some(region.into()), ..self }
    }

    /// The region and the service to sign a request for, if it is to be signed.
    fn scope<'a>(&'a self, request: &Request<Bytes>, given: Option<&'a Signature>) -> Option<(&'a str, &'a str)> {
        let has = |name: &str| request.headers().contains_key(name);
        match given {
            // Any web page can send a request to a port of this machine.
            _ if has("origin") => None,
            Some(given) => SERVICES.contains(&&*given.service).then_some((&*given.region, &*given.service)),
            None if has("authorization") || has("x-api-key") => None,
            None => {
                let is_of_host = |service: &&str| request.uri().host().is_some_and(|host| host.starts_with(service));
                Some((self.region.as_deref()?, SERVICES.into_iter().rfind(is_of_host).unwrap_or(SERVICES[0])))
            }
        }
    }

    /// The credentials to sign with in the place of `given`. They are fetched anew if the last were `refused`.
    async fn credentials_for(&self, given: Option<&Signature>, refused: bool) -> Result<Credentials, String> {
        let may_be_clients = |ours: &Credentials| {
            let our_key = ours.session_token().is_none().then(|| ours.access_key_id());
            given.is_none_or(|given| given.lasting_key.as_deref() == our_key)
        };
        let is_fresh = |ours: &Credentials| ours.expiry().is_none_or(|end| SystemTime::now() + EXPIRY_MARGIN < end);
        let mut latest = self.latest.lock().await;
        if let Some(ours) = latest.as_ref().filter(|ours| !refused && is_fresh(ours) && may_be_clients(ours)) {
            return Ok(ours.clone());
        }
        let fetched = timeout(CREDENTIALS_WAIT, self.source.fetch()).await.unwrap_or_else(|late| Err(late.to_string()));
        let ours = latest.insert(fetched.map_err(|cause| format!("it found no AWS credentials ({cause})"))?);
        may_be_clients(ours).then(|| ours.clone()).ok_or("its AWS access key is not the client's".into())
    }

    /// A gateway may not check the signature. If the upstream does, its refusal is replaced by the cause.
    async fn send_as_it_is(&self, request: Request<Bytes>, why: &str) -> Result<Response<ByteStream>, TransportError> {
        let answer = self.transport.send(request).await?;
        if !is_refusal(&answer) {
            return Ok(answer);
        }
        let message = format!(
            "foldlog could not sign the request, because {why}. Start foldlog with the client's AWS credentials or \
             AWS_PROFILE in its environment, or give the client a Bedrock API key"
        );
        let body = json!({ "message": message, "error": { "type": "permission_error", "message": message } });
        let mut refusal = Response::new(stream::iter([Ok(body.to_string().into())]).boxed());
        *refusal.status_mut() = answer.status();
        refusal.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(refusal)
    }
}

#[async_trait]
impl Transport for AwsSigner {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<ByteStream>, TransportError> {
        let given = Signature::of(request.headers());
        let Some(scope) = self.scope(&request, given.as_ref()) else { return self.transport.send(request).await };
        let credentials = match self.credentials_for(given.as_ref(), false).await {
            Ok(credentials) => credentials,
            Err(why) => return self.send_as_it_is(request, &why).await,
        };
        let answer = self.transport.send(signed(request.clone(), &credentials, scope, SystemTime::now())?).await?;
        // Keys in a file state no expiry, and a login may have replaced them since they were read.
        if is_refusal(&answer)
            && let Ok(newer) = self.credentials_for(given.as_ref(), true).await
            && newer.access_key_id() != credentials.access_key_id()
        {
            return self.transport.send(signed(request, &newer, scope, SystemTime::now())?).await;
        }
        Ok(answer)
    }

    fn signs_for_aws(&self) -> bool {
        true
    }
}

impl CredentialSource {
    async fn fetch(&self) -> Result<Credentials, String> {
        let fetched = match self {
            Self::Given(provider) => provider.provide_credentials().await,
            Self::DefaultChain { profile } => default_chain(profile.as_deref()).await.provide_credentials().await,
        };
        fetched.map_err(|error| net::causes(&error))
    }
}

/// A chain reads AWS's files only once, so each fetch has a new one.
async fn default_chain(profile: Option<&str>) -> DefaultCredentialsChain {
    #[allow(deprecated, reason = "ring is the one library of cryptography that foldlog links")]
    let client = aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
    });
    let config = ProviderConfig::default().with_behavior_version(Some(BehaviorVersion::latest()));
    let chain = DefaultCredentialsChain::builder().configure(config.with_http_client(client));
    profile.into_iter().fold(chain, |chain, name| chain.profile_name(name)).build().await
}

fn is_refusal(answer: &Response<ByteStream>) -> bool {
    matches!(answer.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// The request with a signature for this region and service, in the place of any that it had.
fn signed(
    mut request: Request<Bytes>,
    credentials: &Credentials,
    (region, service): (&str, &str),
    time: SystemTime,
) -> Result<Request<Bytes>, TransportError> {
    let mut settings = SigningSettings::default();
    if request.headers().contains_key(BODY_HASH) {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    for name in ["authorization", "x-amz-date", SESSION_TOKEN, BODY_HASH] {
        request.headers_mut().remove(name);
    }
    let identity = credentials.clone().into();
    let params = SigningParams::builder().identity(&identity).region(region).name(service).time(time);
    let params = params.settings(settings).build().map_err(TransportError::new)?.into();
    let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let headers = headers.filter(|(name, _)| SIGNED_HEADERS.iter().any(|start| name.starts_with(start)));
    let (uri, body) = (request.uri().to_string(), SignableBody::Bytes(request.body()));
    let signable = SignableRequest::new(request.method().as_str(), uri, headers, body).map_err(TransportError::new)?;
    let (instructions, _) = sign(signable, &params).map_err(TransportError::new)?.into_parts();
    for header in instructions.into_parts().0 {
        let mut value = HeaderValue::try_from(header.value()).map_err(TransportError::new)?;
        value.set_sensitive(true);
        request.headers_mut().insert(header.name(), value);
    }
    Ok(request)
}

impl fmt::Debug for AwsSigner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("AwsSigner").field("region", &self.region).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cases `get-vanilla-query-order-key-case` and `post-x-www-form-urlencoded` of AWS's signing test suite.
    #[test]
    fn signatures_are_those_of_the_published_examples() {
        let credentials = Credentials::new("AKIDEXAMPLE", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY", None, None, "");
        let time = httpdate::parse_http_date("Sun, 30 Aug 2015 12:36:00 GMT").unwrap();
        let query = Request::get("https://example.amazonaws.com/?Param2=value2&Param1=value1").body(Bytes::new());
        let form = Request::post("https://example.amazonaws.com/")
            .header("content-type", "application/x-www-form-urlencoded")
            .header("content-length", "13")
            .header(BODY_HASH, "of the body before it was folded")
            .header(SESSION_TOKEN, "of the client")
            .header("x-amz-date", "20150830T123559Z")
            .body("Param1=value1".into());
        for (request, signature) in [
            (query, "Signature=b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500"),
            (form, "Signature=d3875051da38690788ef43de4db0d8f280229d82040bfac253562e56c3f20e0b"),
        ] {
            let request = signed(request.unwrap(), &credentials, ("us-east-1", "service"), time).unwrap();
            assert_eq!(request.headers()["authorization"].to_str().unwrap().rsplit(' ').next(), Some(signature));
        }
    }
}
