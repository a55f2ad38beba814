//! Compressed requests, such as Codex sends with a ChatGPT login.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::header;

use super::exchange::Exchange;
use crate::limits::BODY_BYTES;

/// The body as it was before any compression.
pub(super) async fn decoded(exchange: &Exchange) -> io::Result<Bytes> {
    let body = exchange.body.clone();
    let Some(encoding) = exchange.headers.get(header::CONTENT_ENCODING) else { return Ok(body) };
    let encoding = encoding.as_bytes().to_ascii_lowercase();
    let decode = move || match &encoding[..] {
        b"identity" => Ok(body),
        b"gzip" => read_all(MultiGzDecoder::new(&body[..])),
        b"zstd" => read_all(zstd::Decoder::new(&body[..])?),
        _ => Err(io::Error::other("only gzip and zstd are known")),
    };
    tokio::task::spawn_blocking(decode).await?
}

fn read_all(decoder: impl Read) -> io::Result<Bytes> {
    let mut body = Vec::new();
    decoder.take(BODY_BYTES.max as u64 + 1).read_to_end(&mut body)?;
    BODY_BYTES.check(body.len()).map_err(io::Error::other)?;
    Ok(body.into())
}
