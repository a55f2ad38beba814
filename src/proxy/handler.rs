//! What becomes of each request: it is refused, folded, or passed through.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use http::{Method, Response, header, request::Parts};

use super::{
    ProxyError, ProxyState,
    client_request::{self, ClientRequest},
    encoding,
    error::Fault,
    folded_body, pass_through,
    response_sender::{ClientResponse, ResponseSender, ResponseTail},
    session_resolver::SessionResolver,
    side_requests,
    step::ClientStep,
    storage,
    upstream_request::UpstreamRequest,
};
use crate::{
    limits::BODY_BYTES,
    model::{
        Route,
        json::{self, Object},
    },
    provider::{ByteStream, PURPOSE, Signature, reframed},
    wire::{Asks, Form, PassReason, Pieces, forms},
};

/// A request to a path that takes a conversation, cleared of redacted text.
#[derive(Clone)]
struct Incoming {
    form: &'static dyn Form,
    asks: Asks,
    tenant: String,
    exchange: UpstreamRequest,
    /// Its body, decompressed.
    json: Bytes,
    /// How many redactions it has been cleared of.
    redactions: usize,
}

pub(super) async fn handle(
    proxy: Arc<ProxyState>,
    request: http::Request<Bytes>,
) -> Result<Response<ByteStream>, ProxyError> {
    let (head, body) = request.into_parts();
    if head.headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return Err(ProxyError::Websocket);
    }
    BODY_BYTES.check(body.len())?;
    let mut exchange = UpstreamRequest::new(&head, body)?;
    let (fault, call) = match receive(&proxy, &head, &mut exchange).await {
        Ok(incoming) => match serve_in_task(proxy.clone(), incoming.clone()).await {
            Ok(answer) => return answer.map(reframed),
            Err(fault) => (fault, incoming.model_call()),
        },
        Err(Fault::Busy) => return Err(ProxyError::Busy),
        Err(fault) => (fault, None),
    };
    proxy.tally.note_passed(&fault);
    pass_through::send(&proxy, exchange, call).await
}

impl Incoming {
    /// The tenant and the model, if it asks a model for a reply.
    fn model_call(&self) -> Option<(String, Route)> {
        let json = str::from_utf8(&self.json)
            .ok()
            .filter(|json| self.asks == Asks::Step && !client_request::is_too_dense(json))?;
        let model = self.form.model(self.exchange.url.path(), &Object::of(json::fields(json)?))?;
        let rules = self.form.rules();
        Some((self.tenant.clone(), Route::new(rules.api, rules.vendor, model)))
    }
}

/// Takes in a request that has a conversation in it, or says why the request is to pass through.
async fn receive(proxy: &Arc<ProxyState>, head: &Parts, exchange: &mut UpstreamRequest) -> Result<Incoming, Fault> {
    let path = exchange.url.path();
    let endpoint = forms().find_map(|form| Some((form, form.asks(path)?))).filter(|_| exchange.method == Method::POST);
    let (form, asks) = endpoint.ok_or_else(|| PassReason::of_path(path))?;
    if Signature::of(&exchange.headers).is_some() && !proxy.transport.signs_for_aws() {
        return Err(PassReason::AwsSignature.into());
    }
    let tenant = proxy.tenancy.tenant(head, &exchange.url).ok_or(PassReason::NoTenant)?;
    let (json, redactions) = scrub(proxy, &tenant, exchange).await?;
    // A request with that header is another foldlog's, for a summary.
    if exchange.headers.contains_key(PURPOSE.0) || (proxy.is_shadow && asks != Asks::Step) {
        return Err(PassReason::NothingToFold.into());
    }
    Ok(Incoming { form, asks, tenant, exchange: exchange.clone(), json, redactions })
}

/// Takes redacted text out of a request. Gives its body, decompressed, and how many texts were looked for.
async fn scrub(proxy: &ProxyState, tenant: &str, exchange: &mut UpstreamRequest) -> Result<(Bytes, usize), Fault> {
    let body = encoding::decoded(exchange, &proxy.bodies).await?;
    storage::refresh(proxy).await;
    let redactions = proxy.storage.forgotten.redactions();
    let scrubber = proxy.storage.forgotten.scrubber(Some(tenant));
    if scrubber.is_empty() {
        return Ok((body, redactions));
    }
    let given = body.clone();
    let scrub = move || match scrubber.json(&String::from_utf8_lossy(&given)) {
        Cow::Owned(scrubbed) => Some(Bytes::from(scrubbed)),
        Cow::Borrowed(_) => None,
    };
    let Some(scrubbed) = tokio::task::spawn_blocking(scrub).await.map_err(std::io::Error::from)? else {
        return Ok((body, redactions));
    };
    if !proxy.is_shadow {
        *exchange = exchange.clone().with_body(scrubbed.clone());
    }
    Ok((scrubbed, redactions))
}

/// Fails if the request is to pass through, which it also does after a panic.
async fn serve_in_task(proxy: Arc<ProxyState>, incoming: Incoming) -> Result<ClientResponse, Fault> {
    let (mut sender, answer) = ResponseSender::new();
    let task = tokio::spawn(async move {
        if let Some(ending) = serve(&proxy, &incoming, &mut sender).await? {
            sender.end(ending).await;
        }
        Ok(())
    });
    match answer.await {
        Some(answer) => Ok(answer),
        None => Err(task.await.ok().and_then(Result::err).unwrap_or(PassReason::Failure.into())),
    }
}

/// `None` if the client has hung up.
async fn serve(
    proxy: &Arc<ProxyState>,
    incoming: &Incoming,
    sender: &mut ResponseSender,
) -> Result<Option<ResponseTail>, Fault> {
    let Incoming { form, asks, exchange, .. } = incoming;
    let json = str::from_utf8(&incoming.json).map_err(|_| PassReason::UnknownForm)?.trim_start_matches('\u{feff}');
    if client_request::is_too_dense(json) {
        return Err(PassReason::OddShape.into());
    }
    let outer = form.wrapper().filter(|_| *asks == Asks::Count).and_then(|name| Some((name, json::fields(json)?)));
    let wrapped = outer.as_ref().and_then(|(name, outer)| outer.get(*name));
    // What is not a conversation of this form is for the provider to judge.
    let body = Pieces::of(wrapped.map_or(json, |inner| inner.get()), [*form]).ok().flatten();
    let body = body.ok_or(PassReason::UnknownForm)?;
    let tenant = proxy.tenants.get(proxy, incoming.tenant.clone())?;
    let client_request = ClientRequest::read(proxy, exchange, &tenant, &body, incoming.redactions).await?;

    if *asks == Asks::Step {
        let hang_up = sender.hang_up();
        let mut claim = SessionResolver { proxy, client_request: &client_request }.claim().await?;
        let ending = ClientStep::new(proxy, &client_request, &mut claim, sender).run(hang_up).await;
        claim.release(&client_request).await;
        return Ok(ending);
    }
    let mut fields = side_requests::folded(proxy, &client_request).await?.ok_or(PassReason::NothingToFold)?;
    if let Some((name, outer)) = outer.as_ref().filter(|_| wrapped.is_some()) {
        fields = Object::of(outer.clone()).with(name, &fields);
    }
    let folded = folded_body::bytes(&fields);
    Ok(Some(ResponseTail::Whole(match asks {
        Asks::Compaction => side_requests::compact(proxy, exchange, folded).await,
        Asks::Count | Asks::Step => exchange.clone().with_body(folded).send(&*proxy.transport).await,
    })))
}
