//! Sends a request on as it came. A call to a model is still paid for, so the usage in its reply is counted.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};

use super::{ProxyState, response_sender::ClientResponse, tally::ProxyTally, upstream_request::UpstreamRequest};
use crate::{
    model::{Route, Tariff},
    provider::{reframed, unframed},
    wire::StreamReader,
};

/// Reads a reply as it goes by, and counts its usage when it is dropped.
struct UsageTap {
    reader: StreamReader,
    tariff: Tariff,
    tally: Arc<ProxyTally>,
    has_failed: bool,
}

/// `call` has the tenant and the model, if the request is for a model's reply.
pub(super) async fn send(
    proxy: &ProxyState,
    exchange: UpstreamRequest,
    call: Option<(String, Route)>,
) -> ClientResponse {
    let Some((tenant, route)) = call else { return exchange.send(&*proxy.transport).await };
    let answer = exchange.for_reading().send(&*proxy.transport).await?;
    if !answer.status().is_success() {
        return Ok(answer);
    }
    let tariff = proxy.runtime.settings(&tenant).tariff(&route);
    let mut tap =
        UsageTap { reader: StreamReader::new(route.api), tariff, tally: proxy.tally.clone(), has_failed: false };
    Ok(reframed(unframed(answer).map(|body| body.inspect_ok(move |bytes| tap.read(bytes)).boxed())))
}

impl UsageTap {
    fn read(&mut self, bytes: &[u8]) {
        self.has_failed = self.has_failed || self.reader.push(bytes).is_err();
    }
}

impl Drop for UsageTap {
    fn drop(&mut self) {
        let so_far = self.reader.usage();
        let usage = self.reader.finish_in_place().ok().and_then(|reply| reply.usage).or(so_far);
        usage.into_iter().for_each(|usage| self.tally.add_call(&self.tariff, usage));
    }
}
