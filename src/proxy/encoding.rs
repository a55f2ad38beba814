//! Compressed requests, such as Codex sends with a ChatGPT login.

use std::io::{self, Cursor, Read};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use http::header;

use super::{
    budget::BodyBudget,
    error::{Fault, ProxyError},
    tuning::DECODED_AT_ONCE,
    upstream_request::UpstreamRequest,
};

/// The body as it was before any compression.
pub(super) async fn decoded(exchange: &UpstreamRequest, budget: &BodyBudget) -> Result<Bytes, Fault> {
    let body = exchange.body.clone();
    let Some(encoding) = exchange.headers.get(header::CONTENT_ENCODING) else { return Ok(body) };
    let mut decoder: Box<dyn Read + Send> = match &encoding.as_bytes().to_ascii_lowercase()[..] {
        b"identity" => return Ok(body),
        b"gzip" => Box::new(MultiGzDecoder::new(Cursor::new(body))),
        b"zstd" => Box::new(zstd::Decoder::with_buffer(Cursor::new(body))?),
        _ => return Err(io::Error::other("only gzip and zstd are known").into()),
    };
    let mut decoded = budget.new_body(0);
    loop {
        let decode_more = move || {
            let mut more = Vec::new();
            decoder.by_ref().take(DECODED_AT_ONCE as u64).read_to_end(&mut more).map(|_| (decoder, more))
        };
        let more;
        (decoder, more) = tokio::task::spawn_blocking(decode_more).await.map_err(io::Error::from)??;
        decoded.push(&more).await.map_err(|error| match error {
            ProxyError::Busy => Fault::Busy,
            too_large => io::Error::other(too_large).into(),
        })?;
        if more.len() < DECODED_AT_ONCE {
            return Ok(decoded.finish());
        }
    }
}
