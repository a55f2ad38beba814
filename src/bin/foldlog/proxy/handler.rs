//! What becomes of each request: it is refused, folded, or passed through.

use std::sync::Arc;

use anyhow::Result;
use axum::{
    body::HttpBody,
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::Response,
};

use super::{
    Proxy,
    asked::Asked,
    body::Body,
    encoding,
    forms::{self, Endpoint, Purpose},
    identity::ANONYMOUS,
    outlet::{Ending, Outlet},
    query, step,
    storage::in_time,
    tuning::{BODY_BYTES, STORE_WAIT},
    upstream::{self, Incoming},
};

pub async fn handle(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let refuse =
        |status, message: &str| upstream::refusal(forms::guess(head.uri.path(), &head.headers), status, message);
    if head.headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return refuse(StatusCode::UPGRADE_REQUIRED, "websockets are not served; use HTTP");
    }
    let url = proxy.upstreams.url(&head.uri, &head.headers).filter(|_| head.method != Method::CONNECT);
    let Some(url) = url else { return refuse(StatusCode::NOT_FOUND, "no upstream has this path") };
    let too_large = || refuse(StatusCode::PAYLOAD_TOO_LARGE, &format!("a body may have at most {BODY_BYTES} bytes"));
    if body.size_hint().lower() > BODY_BYTES as u64 {
        return too_large();
    }
    // The other way to fail is that the client has gone.
    let Ok(body) = axum::body::to_bytes(body, BODY_BYTES).await else { return too_large() };

    let incoming = Incoming { method: head.method, url, headers: upstream::end_to_end(&head.headers), body };
    if incoming.method == Method::POST
        && let Some(endpoint) = forms::endpoint(incoming.url.path())
        && let Some(response) = fold_in_task(proxy.clone(), endpoint, incoming.clone()).await
    {
        return response;
    }
    metrics::counter!("foldlog_proxy_passed_total").increment(1);
    upstream::pass(&proxy.client, incoming).await
}

/// `None` if the request is to pass through, which it also does after a failure or a panic.
async fn fold_in_task(proxy: Arc<Proxy>, endpoint: Endpoint, incoming: Incoming) -> Option<Response> {
    let (mut outlet, response) = Outlet::new();
    let hang_up = outlet.hang_up();
    tokio::spawn(async move {
        let folded = tokio::select! {
            folded = fold(&proxy, endpoint, &incoming, &mut outlet) => folded,
            () = hang_up => return,
        };
        match folded {
            Ok(Some(ending)) => outlet.end(ending).await,
            Ok(None) => {}
            Err(error) => proxy.tally.note_failure("a request went upstream as it came", &error),
        }
    });
    response.await
}

async fn fold(proxy: &Proxy, endpoint: Endpoint, incoming: &Incoming, outlet: &mut Outlet) -> Result<Option<Ending>> {
    let Endpoint { form, purpose } = endpoint;
    let name = proxy.tenancy.tenant(&incoming.headers, &incoming.url);
    // Any web page can send a request with no key, and must not reach the sessions of those who need none.
    if name == ANONYMOUS && incoming.headers.contains_key(header::ORIGIN) {
        return Ok(None);
    }
    // Another foldlog has made this request, for a summary.
    if incoming.headers.contains_key("x-foldlog-purpose") {
        return Ok(None);
    }
    let decoded = encoding::decoded(incoming).await?;
    let Ok(json) = str::from_utf8(&decoded) else { return Ok(None) };
    let tenant = proxy.tenants.get(name)?;

    if purpose == Purpose::Query {
        let folded = in_time(STORE_WAIT, query::folded(proxy, form, incoming, &tenant, json)).await?;
        let Some(body) = folded else { return Ok(None) };
        let query =
            Incoming { headers: upstream::for_new_body(&incoming.headers), body: body.into(), ..incoming.clone() };
        return Ok(Some(Ending::Whole(upstream::pass(&proxy.client, query).await)));
    }
    let Some(body) = Body::parse(json, form.rules().list) else { return Ok(None) };
    let Some(asked) = Asked::read(form, incoming, &tenant, &body)? else { return Ok(None) };
    step::serve(proxy, &asked, outlet).await
}
