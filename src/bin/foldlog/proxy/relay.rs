//! Relays the upstream's answers as they arrive, as one reply. Only the proxy's own calls and the end are held back.

use std::mem;

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use foldlog::{
    Message, ProviderError,
    provider::{Reply, StreamAssembler, StreamError},
};
use serde_json::Value;

use super::{
    asked::Asked,
    events::{self, Splitter},
    forms::{Edit, Form, OwnTools, Splice},
    outlet::{Ending, Outlet},
    tuning::{BODY_BYTES, ENDING_WAIT},
    upstream,
};

/// What one call came to.
pub enum Outcome {
    Reply(Reply),
    /// An error, before any of this call's reply was relayed.
    Refused(ProviderError),
    /// Whatever it was, the client gets it as it is.
    Unread,
}

pub struct Relay<'a> {
    form: &'static dyn Form,
    own_tools: OwnTools,
    /// Whether the client has asked for events.
    wants_stream: bool,
    outlet: &'a mut Outlet,
    splice: Box<dyn Splice>,
    /// Reads all that the client gets.
    shown: StreamAssembler,
}

/// One call's stream, as far as it has come.
struct Progress {
    reply: StreamAssembler,
    /// The events from the start of the reply's end on, or from an error on.
    held: Vec<u8>,
    has_content: bool,
    has_failed: bool,
}

impl<'a> Relay<'a> {
    pub fn new(asked: &Asked, own_tools: OwnTools, outlet: &'a mut Outlet) -> Self {
        let form = asked.form;
        let wants_stream = asked.body.fields.read("stream") == Some(true);
        let shown = StreamAssembler::new(form.rules().api);
        Self { form, splice: form.splice(own_tools.clone()), own_tools, wants_stream, outlet, shown }
    }

    /// Reads the answer to a call. The ending is for the client, unless another call follows.
    pub async fn read(&mut self, answer: reqwest::Result<reqwest::Response>) -> (Outcome, Ending) {
        let answer = match answer {
            Ok(answer) => answer,
            Err(error) => return (Outcome::Unread, self.failure(&upstream::unreachable(error))),
        };
        let mut headers = upstream::end_to_end(answer.headers());
        headers.remove(header::CONTENT_LENGTH);
        let is_stream = match headers.get(header::CONTENT_TYPE) {
            Some(kind) => kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream"),
            // The server behind a ChatGPT login names no type.
            None => self.wants_stream,
        };
        if answer.status().is_success() && is_stream {
            self.outlet.start(answer.status(), headers);
            self.read_stream(answer).await
        } else {
            self.read_whole(answer, headers).await
        }
    }

    /// The reply as the client has it once it gets `ending`.
    pub fn shown(&mut self, ending: &Ending) -> Option<Message> {
        let mut shown = mem::replace(&mut self.shown, StreamAssembler::new(self.form.rules().api));
        if let Ending::Events(events) = ending {
            shown.push(events).ok()?;
        }
        Some(shown.finish().ok()?.message)
    }

    pub fn is_streaming(&self) -> bool {
        self.outlet.is_streaming()
    }

    /// Ends the response with an error of the proxy's own.
    pub fn failure(&self, message: &str) -> Ending {
        if self.is_streaming() {
            let error = self.form.error(StatusCode::BAD_GATEWAY, &format!("foldlog: {message}"));
            return Ending::Events(self.form.error_event(error).into());
        }
        Ending::Whole(upstream::refusal(self.form, StatusCode::BAD_GATEWAY, message))
    }

    async fn read_stream(&mut self, mut answer: reqwest::Response) -> (Outcome, Ending) {
        let reply = StreamAssembler::new(self.form.rules().api);
        let mut progress = Progress { reply, held: Vec::new(), has_content: false, has_failed: false };
        let mut splitter = Splitter::default();
        loop {
            let is_ending = !progress.held.is_empty();
            let chunk = tokio::select! {
                chunk = answer.chunk() => chunk,
                () = tokio::time::sleep(ENDING_WAIT), if is_ending => break,
            };
            match chunk {
                Ok(Some(bytes)) if splitter.pending_bytes() + progress.held.len() <= BODY_BYTES => {
                    self.relay(splitter.push(&bytes), &mut progress).await;
                }
                Ok(None) => break,
                Err(_) if is_ending => break,
                Ok(Some(_)) | Err(_) => return (Outcome::Unread, Ending::Broken),
            }
        }
        self.relay(splitter.finish(), &mut progress).await;
        self.splice.next_call();
        let outcome = match progress.reply.finish() {
            Ok(reply) => Outcome::Reply(reply),
            Err(StreamError::Provider(error)) if !progress.has_content => Outcome::Refused(error),
            Err(_) => Outcome::Unread,
        };
        (outcome, Ending::Events(progress.held))
    }

    async fn relay(&mut self, events: impl IntoIterator<Item = Vec<u8>>, progress: &mut Progress) {
        let mut ready = Vec::new();
        for mut event in events {
            progress.has_failed |= matches!(progress.reply.push(&event), Err(StreamError::Provider(_)));
            let mut is_held = progress.has_failed || !progress.held.is_empty();
            if !progress.has_failed
                && let Some(mut data) = events::data(&event)
            {
                is_held |= self.splice.is_ending(&data);
                progress.has_content |= !self.splice.is_preamble(&data);
                match self.splice.edit(&mut data) {
                    Edit::Kept => {}
                    Edit::Changed => event = events::with_data(&event, &data),
                    Edit::Dropped => continue,
                }
            }
            if is_held { progress.held.extend(event) } else { ready.extend(event) }
        }
        // After an error it gives no reply, which `shown` reports.
        let _ = self.shown.push(&ready);
        self.outlet.send(ready).await;
    }

    async fn read_whole(&mut self, answer: reqwest::Response, headers: HeaderMap) -> (Outcome, Ending) {
        let status = answer.status();
        let mut body = match axum::body::to_bytes(Body::from_stream(answer.bytes_stream()), BODY_BYTES).await {
            Ok(body) => body,
            Err(_) => return (Outcome::Unread, self.failure("the upstream's answer broke off, or is too large")),
        };
        let outcome = if status.is_success() {
            let mut reply = StreamAssembler::new(self.form.rules().api);
            match reply.push(&body).and_then(|()| reply.finish()) {
                Ok(reply) => Outcome::Reply(reply),
                Err(StreamError::Provider(error)) => Outcome::Refused(error),
                Err(_) => Outcome::Unread,
            }
        } else {
            Outcome::Refused(ProviderError::classify(status.as_u16(), &String::from_utf8_lossy(&body)))
        };
        let json = serde_json::from_slice::<Value>(&body).ok();
        if self.is_streaming() {
            let Outcome::Refused(refusal) = &outcome else {
                return (Outcome::Unread, self.failure("the upstream did not go on with its stream"));
            };
            let error = json.filter(|json| json["error"].is_object());
            let error = error.unwrap_or_else(|| self.form.error(status, &refusal.message));
            return (outcome, Ending::Events(self.form.error_event(error).into()));
        }
        if let Some(mut json) = json
            && self.form.remove_calls(&mut json, &self.own_tools)
        {
            body = json.to_string().into();
        }
        self.shown = StreamAssembler::new(self.form.rules().api);
        let _ = self.shown.push(&body);
        (outcome, Ending::Whole((status, headers, Body::from(body)).into_response()))
    }
}
