//! Reading a streamed reply, including what a conforming parser of server-sent events drops.

use std::{mem, pin::pin, sync::Mutex};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, future::ready, stream};
use serde_json::Value;
use sse_stream::SseByteStream;

use super::answer::{self, Answer};
use crate::{
    limits,
    lock::lock,
    model::{Api, ProviderError, Summary, SummaryError},
};

/// Reads a body to its end. `classify` is given the text of an error found in it.
pub(super) async fn read(
    api: Api,
    body: impl Stream<Item = Result<Bytes, SummaryError>>,
    classify: impl Fn(&str) -> ProviderError,
) -> Result<Summary, SummaryError> {
    // The parser is fed a line at a time, so these are exactly the bytes since its last event. They are
    // what it buffers, and they hold what it drops: an `error:` field, or a body that is plain JSON.
    let unparsed = Mutex::new(Vec::new());
    let mut received = 0;
    let lines = body.map_ok(lines).try_flatten().and_then(|line| {
        let mut unparsed = lock(&unparsed);
        received += line.len();
        unparsed.extend_from_slice(&line);
        let within = limits::STREAM_EVENT_BYTES.check(unparsed.len()).and(limits::STREAM_BYTES.check(received));
        ready(within.map(|()| line).map_err(|limit| SummaryError::Failed(limit.to_string())))
    });
    // Some servers leave out the blank line after their last event.
    let mut events = pin!(SseByteStream::new(lines.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]))));

    let mut answer = Answer::default();
    let mut streamed = false;
    loop {
        let event = events.next().await;
        let bytes = mem::take(&mut *lock(&unparsed));
        let text = String::from_utf8_lossy(&bytes);
        if let Some(error) = text.lines().find_map(|line| line.strip_prefix("error:")) {
            return Err(classify(error).into());
        }
        let (name, data) = match event.transpose().map_err(failure)? {
            Some(event) => (event.event, event.data.unwrap_or_default()),
            None => {
                let rest = text.trim_start_matches('\u{feff}').trim();
                if rest.starts_with(['{', '[']) {
                    add(&mut answer, api, rest, &classify)?;
                } else if !streamed && !rest.is_empty() && !rest.starts_with(':') {
                    return Err(SummaryError::Failed("the answer is neither an event stream nor JSON".into()));
                }
                return answer.finish();
            }
        };
        streamed = true;
        match (name.as_deref(), data.trim()) {
            (Some("error"), data) => return Err(classify(data).into()),
            (Some("message_stop"), _) | (_, "[DONE]") => return answer.finish(),
            (Some("ping"), _) | (_, "") => {}
            (_, data) => add(&mut answer, api, data, &classify)?,
        }
    }
}

fn lines(mut chunk: Bytes) -> impl Stream<Item = Result<Bytes, SummaryError>> {
    stream::iter(std::iter::from_fn(move || {
        let end = chunk.iter().position(|byte| matches!(byte, b'\n' | b'\r')).map_or(chunk.len(), |at| at + 1);
        (end > 0).then(|| Ok(chunk.split_to(end)))
    }))
}

fn add(
    answer: &mut Answer,
    api: Api,
    json: &str,
    classify: impl Fn(&str) -> ProviderError,
) -> Result<(), SummaryError> {
    // Skipping an event that cannot be read would leave a hole in the summary.
    let event: Value =
        serde_json::from_str(json).map_err(|error| SummaryError::Broken(format!("an event is not JSON: {error}")))?;
    if answer::is_error(&event) { Err(classify(json).into()) } else { answer.add(api, &event) }
}

fn failure(error: sse_stream::Error) -> SummaryError {
    let ours = if let sse_stream::Error::Body(cause) = &error { cause.downcast_ref().cloned() } else { None };
    ours.unwrap_or_else(|| SummaryError::Broken(error.to_string()))
}

/// Reads `bytes` as a stream, whole and in small pieces, and panics if the outcomes differ.
#[cfg(fuzzing)]
pub fn fuzz_stream(api: Api, bytes: &[u8]) {
    use futures_util::FutureExt;

    let in_pieces = |size: usize| {
        let body = stream::iter(bytes.chunks(size).map(|piece| Ok(Bytes::copy_from_slice(piece))));
        read(api, body, |error| ProviderError::classify(200, error)).now_or_never().expect("nothing waits")
    };
    assert_eq!(in_pieces(usize::MAX), in_pieces(1 + bytes.len() % 7));
}

#[cfg(test)]
mod tests {
    use std::{io::Write, path::Path};

    use futures_util::FutureExt;

    use super::*;

    fn read_pieces<'a>(api: Api, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Summary, SummaryError> {
        let body = stream::iter(pieces.into_iter().map(|piece| Ok(Bytes::copy_from_slice(piece))));
        read(api, body, |error| ProviderError::classify(200, error)).now_or_never().unwrap()
    }

    /// A socket joins pieces as it likes, so only here can every split be forced.
    fn read_at_every_split(api: Api, bytes: &[u8]) -> Result<Summary, SummaryError> {
        let whole = read_pieces(api, [bytes]);
        for size in (1..=16).chain((17..bytes.len()).step_by(97)) {
            assert_eq!(read_pieces(api, bytes.chunks(size)), whole, "in pieces of {size}");
        }
        whole
    }

    #[test]
    fn characters_and_line_ends_may_be_split() {
        let events =
            r#"data: {"choices":[{"delta":{"content":"żółw 亀"}}]}||: hi||data:{"choices":[{"finish_reason":"stop"}]}"#;
        for line_end in ["\n", "\r\n", "\r"] {
            let bytes = format!("\u{feff}{}", events.replace('|', line_end));
            assert_eq!(read_at_every_split(Api::OpenAi, bytes.as_bytes()).unwrap().blocks, ["żółw 亀"]);
        }
    }

    #[test]
    fn recorded_streams_parse_wherever_they_are_split() {
        let Some(shared) = std::env::var_os("FOLDLOG_SHARED") else {
            return writeln!(std::io::stderr(), "left out: splitting recorded streams (FOLDLOG_SHARED is not set)")
                .unwrap();
        };
        let mut streams = 0;
        for entry in Path::new(&shared).join("providers/recorded").read_dir().unwrap() {
            let path = entry.unwrap().path();
            let api = match path.file_name().unwrap().to_str().unwrap().strip_suffix(".sse") {
                Some(name) if name.starts_with("chat") => Api::OpenAi,
                Some(name) if name.starts_with("messages") => Api::Anthropic,
                _ => continue,
            };
            let outcome = read_at_every_split(api, &std::fs::read(&path).unwrap());
            assert!(matches!(outcome, Ok(_) | Err(SummaryError::Truncated)), "{path:?}: {outcome:?}");
            streams += 1;
        }
        assert!(streams > 0);
    }
}
