//! Requests about a conversation that are no step of it: for its size, and for the provider's own compaction.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;

use super::{
    ProxyError, ProxyState,
    client_request::ClientRequest,
    error::{Fault, in_time},
    fallbacks, folded_body,
    session_resolver::SessionResolver,
    upstream_request::{UpstreamRequest, whole},
};
use crate::{
    limits::BODY_BYTES,
    model::{ProviderError, json::Object},
    provider::{ByteStream, TransportError, read_whole},
};

/// The request as the next step would send it, or `None` if nothing of it is folded. No session is changed.
pub(super) async fn folded<'a>(
    proxy: &Arc<ProxyState>,
    client_request: &ClientRequest<'a>,
) -> Result<Option<Object<'a>>, Fault> {
    let Some(claim) = SessionResolver { proxy, client_request }.fork_of_folded().await else { return Ok(None) };
    let folded = async {
        let request = in_time(claim.turn()?.render()).await?;
        Ok(claim.view().await?.state().is_folded.then(|| folded_body::folded(client_request, &request)).transpose()?)
    };
    let folded = folded.await;
    claim.close();
    folded
}

/// The provider cannot call recall while it compacts, so it is given the `folded` history only if the whole is too long.
pub(super) async fn compact(
    proxy: &ProxyState,
    exchange: &UpstreamRequest,
    folded: Bytes,
) -> Result<Response<ByteStream>, ProxyError> {
    let answer = exchange.clone().for_reading().send(&*proxy.transport).await?;
    if answer.status().is_success() {
        return Ok(answer);
    }
    let (head, body) = answer.into_parts();
    let body = read_whole(body, BODY_BYTES).await.map_err(TransportError::new)?;
    let refusal = ProviderError::classify(head.status.as_u16(), &String::from_utf8_lossy(&body));
    if !fallbacks::is_understood(&refusal) {
        return Ok(Response::from_parts(head, whole(body)));
    }
    exchange.clone().with_body(folded).further().send(&*proxy.transport).await
}
