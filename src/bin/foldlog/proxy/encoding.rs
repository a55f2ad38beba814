//! Compressed requests, such as Codex sends with a ChatGPT login.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use axum::{body::Bytes, http::header};
use flate2::read::MultiGzDecoder;
use ruzstd::decoding::StreamingDecoder;

use super::{tuning::BODY_BYTES, upstream::Incoming};

/// The body as it was before any compression.
pub async fn decoded(incoming: &Incoming) -> Result<Bytes> {
    let body = incoming.body.clone();
    let Some(encoding) = incoming.headers.get(header::CONTENT_ENCODING) else { return Ok(body) };
    let encoding = encoding.as_bytes().to_ascii_lowercase();
    let decode = move || match &encoding[..] {
        b"identity" => Ok(body),
        b"gzip" => read_all(MultiGzDecoder::new(&body[..])),
        b"zstd" => read_all(StreamingDecoder::new(&body[..])?),
        _ => bail!("only gzip and zstd are known"),
    };
    tokio::task::spawn_blocking(decode).await?.context("its body cannot be decompressed")
}

fn read_all(decoder: impl Read) -> Result<Bytes> {
    let mut body = Vec::new();
    decoder.take(BODY_BYTES as u64 + 1).read_to_end(&mut body)?;
    ensure!(body.len() <= BODY_BYTES, "it has over {BODY_BYTES} bytes");
    Ok(body.into())
}
