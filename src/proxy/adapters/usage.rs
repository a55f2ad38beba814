//! Asks for the usage of a chat stream whose client does not. Every other kind of reply has it unasked.

use std::{collections::HashSet, sync::Mutex};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode, header};
use serde_json::Value;

use crate::{
    limits::BODY_BYTES,
    lock::lock,
    model::json::{self, Object},
    provider::{ByteStream, read_whole},
    proxy::{Proxy, ProxyError, folded_body, upstream_request::whole},
    wire::{RawEvent, Splitter},
};

const CHAT_PATH: &str = "/chat/completions";
const STREAM_OPTIONS: &str = "stream_options";
const INCLUDE_USAGE: &str = "include_usage";

/// Whether a client that has not asked for usage gets the chunk that has it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UsageChunk {
    #[cfg(feature = "rig")]
    Shown,
    /// That chunk has no choices, and a loop that takes the first of each chunk would panic.
    #[cfg_attr(not(feature = "async-openai"), allow(dead_code, reason = "rig reads the chunk"))]
    Hidden,
}

#[derive(Default)]
pub(super) struct UsageRequests {
    /// Those that have refused to be asked.
    refusers: Mutex<HashSet<ServedModel>>,
}

/// A server and a model, since a gateway's models may differ in what they take.
#[derive(PartialEq, Eq, Hash)]
struct ServedModel {
    server: Option<http::uri::Authority>,
    model: Option<String>,
}

impl UsageRequests {
    /// Sends a step, and asks for its usage if that is needed. If that is refused, it is sent as it came.
    pub(super) async fn send(
        &self,
        proxy: &Proxy,
        request: Request<Bytes>,
        chunk: UsageChunk,
    ) -> Result<Response<ByteStream>, ProxyError> {
        let asking = asking_for_usage(&request).filter(|(target, _)| !lock(&self.refusers).contains(target));
        let Some((target, asking)) = asking else { return proxy.handle(request).await };
        let mut response = proxy.handle(asking).await?;
        if matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY) {
            let refusal = read_whole(response.into_body(), BODY_BYTES).await.unwrap_or_default();
            let refusal = String::from_utf8_lossy(&refusal);
            let again = proxy.handle(request).await?;
            // A refusal for any other cause must not end the asking for good.
            if again.status().is_success() && [STREAM_OPTIONS, INCLUDE_USAGE].iter().any(|name| refusal.contains(name))
            {
                lock(&self.refusers).insert(target);
            }
            return Ok(again);
        }
        if chunk == UsageChunk::Hidden && response.status().is_success() {
            response.headers_mut().remove(header::CONTENT_LENGTH);
            response = response.map(without_usage_chunk);
        }
        Ok(response)
    }
}

/// The same request with `include_usage`. `None` unless it is for a chat stream and says nothing of usage.
fn asking_for_usage(request: &Request<Bytes>) -> Option<(ServedModel, Request<Bytes>)> {
    if !request.uri().path().ends_with(CHAT_PATH) {
        return None;
    }
    let fields = Object::of(json::fields(str::from_utf8(request.body()).ok()?)?);
    let mut options = fields.value(STREAM_OPTIONS);
    if !fields.is_true("stream") || !(options.is_null() || options.is_object()) || !options[INCLUDE_USAGE].is_null() {
        return None;
    }
    options[INCLUDE_USAGE] = Value::Bool(true);
    let target = ServedModel { server: request.uri().authority().cloned(), model: fields.string("model") };
    let mut asking = request.clone().map(|_| folded_body::bytes(&fields.with(STREAM_OPTIONS, &options)));
    asking.headers_mut().remove(header::CONTENT_LENGTH);
    Some((target, asking))
}

fn without_usage_chunk(body: ByteStream) -> ByteStream {
    let parts = stream::unfold(Some((body, Splitter::default())), async |state| {
        let (mut body, mut splitter) = state?;
        if splitter.is_overrun {
            return Some((whole(splitter.into_rest()).chain(body).boxed(), None));
        }
        Some(match body.next().await {
            Some(Ok(bytes)) => (kept(splitter.push(&bytes)), Some((body, splitter))),
            Some(Err(error)) => (stream::iter([Err(error)]).boxed(), None),
            None => (kept(splitter.finish()), None),
        })
    });
    parts.flatten().fuse().boxed()
}

fn kept(events: impl IntoIterator<Item = RawEvent>) -> ByteStream {
    let is_only_usage =
        |data: &Value| data["usage"].is_object() && data["choices"][0].is_null() && data["error"].is_null();
    let kept = events.into_iter().filter(|event| !event.data.as_ref().is_some_and(is_only_usage));
    stream::iter(kept.map(|event| Ok(event.bytes.into())).collect::<Vec<_>>()).boxed()
}
