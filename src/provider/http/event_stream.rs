//! AWS's binary event stream, in which Bedrock sends a reply, as server-sent events and back.
//!
//! The rest of foldlog reads only server-sent events. Each one's `id` holds the frame that it came in, and an edit
//! drops the `id`. So a frame that a proxy has not edited reaches the client byte for byte.

use aws_smithy_eventstream::frame::read_message_from;
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Response, header};
use serde_json::{Value, json};

use super::{ByteStream, TransportError};
use crate::limits::STREAM_EVENT_BYTES;

const MEDIA_TYPE: &str = "application/vnd.amazon.eventstream";
const MESSAGE_TYPE: &str = ":message-type";
const EVENT_TYPE: &str = ":event-type";
const EXCEPTION_TYPE: &str = ":exception-type";
/// The type of the events that hold the model's own.
const CHUNK: &str = "chunk";
/// Bedrock's exceptions that are not the server's own fault, each with its status and Anthropic's name for it.
const EXCEPTIONS: [(&str, u16, &str); 2] =
    [("validationException", 400, "invalid_request_error"), ("throttlingException", 429, "rate_limit_error")];

/// Marks a response whose body came in frames.
#[derive(Clone)]
struct WasFramed;

/// The response with server-sent events in the place of frames. Any other response stays as it is.
pub(crate) fn unframed(mut response: Response<ByteStream>) -> Response<ByteStream> {
    let kind = response.headers().get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    if !response.status().is_success() || !kind.is_some_and(|kind| kind.starts_with(MEDIA_TYPE.as_bytes())) {
        return response;
    }
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response.extensions_mut().insert(WasFramed);
    response.map(|body| convert(body, take_frame))
}

/// Puts the events of a response that was [`unframed`] in frames again. Any other response stays as it is.
#[cfg(feature = "proxy")]
pub(crate) fn reframed(mut response: Response<ByteStream>) -> Response<ByteStream> {
    if response.extensions_mut().remove::<WasFramed>().is_none() {
        return response;
    }
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    response.map(|body| convert(body, writing::take_event))
}

/// Takes a unit off the start of a buffer and gives it in the other framing, or `None` until all of it has come.
type Take = fn(&mut BytesMut) -> Result<Option<Bytes>, TransportError>;

fn convert(body: ByteStream, take: Take) -> ByteStream {
    let next = move |(mut body, mut buffer): (ByteStream, BytesMut)| async move {
        loop {
            if let Some(converted) = take(&mut buffer)? {
                return Ok(Some((converted, (body, buffer))));
            }
            match body.try_next().await? {
                Some(bytes) => buffer.extend_from_slice(&bytes),
                None if buffer.is_empty() => return Ok(None),
                None => return Err(TransportError::new("the event stream ended in the middle of a frame")),
            }
        }
    };
    stream::try_unfold((body, BytesMut::new()), next).fuse().boxed()
}

fn take_frame(buffer: &mut BytesMut) -> Result<Option<Bytes>, TransportError> {
    // A frame opens with its whole length.
    let Some(length) = buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) else { return Ok(None) };
    STREAM_EVENT_BYTES.check(length).map_err(TransportError::new)?;
    if buffer.len() < length {
        return Ok(None);
    }
    let frame = buffer.split_to(length);
    let data = data_in(&frame)?.map_or(String::new(), |json| format!("data: {}\n", json.replace(['\r', '\n'], " ")));
    Ok(Some(format!("id: {}\n{data}\n", BASE64.encode(frame)).into()))
}

/// The JSON of the model's event or of an error. A frame of another kind has none.
fn data_in(frame: &[u8]) -> Result<Option<String>, TransportError> {
    let damaged = || TransportError::new("a frame of the event stream is damaged");
    let message = read_message_from(frame).map_err(|_| damaged())?;
    let header = |name: &str| {
        let found = message.headers().iter().find(|header| header.name().as_str() == name)?;
        Some(found.value().as_string().ok()?.as_str())
    };
    let payload: Value = serde_json::from_slice(message.payload()).unwrap_or_default();
    if header(MESSAGE_TYPE) != Some("event") {
        let kind = header(EXCEPTION_TYPE).or(header(":error-code")).unwrap_or_default();
        let status = EXCEPTIONS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(kind)).map(|(_, status, _)| status);
        let words = payload["message"].as_str().or(payload["Message"].as_str()).or(header(":error-message"));
        let error = json!({ "type": "error", "error": { "type": kind, "message": words, "code": status } });
        return Ok(Some(error.to_string()));
    }
    if header(EVENT_TYPE) != Some(CHUNK) {
        return Ok(None);
    }
    let event = payload["bytes"].as_str().and_then(|text| BASE64.decode(text).ok()).ok_or_else(damaged)?;
    Ok(Some(String::from_utf8_lossy(&event).into()))
}

#[cfg(feature = "proxy")]
mod writing {
    use aws_smithy_eventstream::frame::write_message_to;
    use aws_smithy_types::event_stream::{Header, HeaderValue, Message};

    use super::*;

    const EVENT_END: &[u8] = b"\n\n";

    /// The events are foldlog's own writing, so each field has one line.
    pub(super) fn take_event(buffer: &mut BytesMut) -> Result<Option<Bytes>, TransportError> {
        let Some(end) = buffer.windows(EVENT_END.len()).position(|bytes| bytes == EVENT_END) else { return Ok(None) };
        let event = buffer.split_to(end + EVENT_END.len());
        let event = String::from_utf8_lossy(&event);
        let field = |name: &str| event.lines().find_map(|line| line.strip_prefix(name));
        let message = match (field("id: "), field("data: ")) {
            (Some(frame), _) => return Ok(Some(BASE64.decode(frame).map_err(TransportError::new)?.into())),
            (None, Some(error)) if field("event: ") == Some("error") => exception(error),
            (None, Some(data)) => message("event", (EVENT_TYPE, CHUNK), &json!({ "bytes": BASE64.encode(data) })),
            // The framing has no comments to keep a call alive with, but its clients pass over unknown events.
            (None, None) => message("event", (EVENT_TYPE, "keepAlive"), &json!({})),
        };
        let mut frame = Vec::new();
        write_message_to(&message, &mut frame).map_err(TransportError::new)?;
        Ok(Some(frame.into()))
    }

    fn exception(error: &str) -> Message {
        let error = &serde_json::from_str::<Value>(error).unwrap_or_default()["error"];
        let known = EXCEPTIONS.iter().find(|(.., anthropics)| error["type"] == *anthropics);
        let name = known.map_or("internalServerException", |(name, ..)| *name);
        message("exception", (EXCEPTION_TYPE, name), &json!({ "message": error["message"] }))
    }

    fn message(kind: &'static str, named: (&'static str, &'static str), payload: &Value) -> Message {
        let headers = [named, (":content-type", "application/json"), (MESSAGE_TYPE, kind)];
        let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
        Message::new_from_parts(headers.into(), payload.to_string())
    }
}
