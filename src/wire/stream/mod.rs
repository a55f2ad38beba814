//! Reads a streamed reply of any form into a whole one.

mod delta;
#[cfg(feature = "proxy")]
mod events;
mod sse;

use serde_json::{Map, Value};

pub use self::delta::Delta;
#[cfg(feature = "proxy")]
pub(crate) use self::events::{RawEvent, Splitter};
use self::{
    delta::Deltas,
    sse::{Frame, Parser},
};
use super::{Ending, Message, Reply, form, is_error};
use crate::{
    limits::{self, Limit},
    model::{Api, Usage, json::Raw, text},
};

/// How much of an unknown finish reason is kept for an error message.
const REASON_CHARS: usize = 60;

/// One form's way to put the events of a stream together.
pub(crate) trait Gather: Send + Sync {
    /// Takes in an event, which is a JSON object and not an error.
    fn add(&mut self, event: Value);

    /// What an event has that can be shown.
    fn deltas(&self, event: &Value) -> Vec<Delta>;

    /// Whether the event with the finish reason is the last, so that nothing else marks the stream's end.
    fn ends_with_reason(&self) -> bool {
        false
    }

    fn progress(&self) -> &Progress;

    /// The body that the reply would have had if it had not been streamed.
    fn into_body(self: Box<Self>) -> Raw;
}

/// What every form keeps track of.
#[derive(Default)]
pub(crate) struct Progress {
    pub(super) finish_reason: Option<String>,
    pub(super) usage: Map<String, Value>,
    /// What the counts in `usage` come to.
    reported: Option<Usage>,
    /// The bytes of the strings in the message so far.
    pub(super) bytes: usize,
    /// Whether the last event has come.
    pub(super) is_over: bool,
}

impl Progress {
    /// Counts are cumulative, and a later event may leave out, or give as zero, some that an earlier one gave.
    pub(super) fn count(&mut self, usage: &Value) {
        let Some(counts) = usage.as_object().filter(|counts| !counts.is_empty()) else { return };
        for (name, count) in counts {
            if !count.is_null() && (*count != 0 || !self.usage.contains_key(name)) {
                self.usage.insert(name.clone(), count.clone());
            }
        }
        self.reported = Usage::from_json(&Value::Object(self.usage.clone()));
    }

    /// The first reason counts: some gateways close every stream with a `stop` of their own.
    pub(super) fn stop(&mut self, reason: &Value) {
        if let Some(reason) = reason.as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason.get_or_insert_with(|| text::brief(reason, REASON_CHARS));
        }
    }
}

/// The entries of a JSON array. Any other value has none.
pub(super) fn list(value: Value) -> Vec<Value> {
    match value {
        Value::Array(entries) => entries,
        _ => Vec::new(),
    }
}

pub(super) fn string_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(entries) => entries.iter().map(string_bytes).sum(),
        Value::Object(fields) => fields.values().map(string_bytes).sum(),
        _ => 0,
    }
}

/// Why a stream gave no reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StreamFault {
    /// The provider sent this error.
    Provider(String),
    /// It broke off, or has a hole in it.
    Cut(String),
    /// It is not a reply of this form.
    Malformed(String),
    Limit(Limit),
}

/// A streamed reply, as far as it has come.
pub(crate) struct StreamReader {
    api: Api,
    parser: Parser,
    gather: Box<dyn Gather>,
    received: usize,
    has_events: bool,
    is_closed: bool,
    /// Kept only for a reader whose reply is shown as it comes.
    deltas: Option<Deltas>,
    /// What had been reported when it was finished in place.
    usage_before_end: Option<Usage>,
}

impl StreamReader {
    pub(crate) fn new(api: Api) -> Self {
        let gather = form(api).gather();
        Self {
            api,
            parser: Parser::default(),
            gather,
            received: 0,
            has_events: false,
            is_closed: false,
            deltas: None,
            usage_before_end: None,
        }
    }

    pub(crate) fn with_deltas(api: Api) -> Self {
        Self { deltas: Some(Deltas::default()), ..Self::new(api) }
    }

    /// The deltas since this was last called.
    pub(crate) fn take_deltas(&mut self) -> Vec<Delta> {
        self.deltas.as_mut().map(|deltas| std::mem::take(&mut deltas.untaken)).unwrap_or_default()
    }

    /// The words so far, if there are any.
    pub(crate) fn partial(&self) -> Option<Message> {
        self.deltas
            .as_ref()
            .filter(|deltas| !deltas.words.trim().is_empty())
            .map(|deltas| Message::assistant(&deltas.words))
    }

    pub(crate) fn has_finish_reason(&self) -> bool {
        self.gather.progress().finish_reason.is_some()
    }

    /// Whether the reply and its usage have both come.
    pub(crate) fn is_whole(&self) -> bool {
        self.is_over() || (self.gather.ends_with_reason() && self.has_finish_reason())
    }

    /// As [`finish`](Self::finish). The reader keeps only its usage and its words.
    pub(crate) fn finish_in_place(&mut self) -> Result<Reply, StreamFault> {
        let mut left = Self { deltas: self.deltas.take(), ..Self::new(self.api) };
        left.usage_before_end = self.usage();
        std::mem::replace(self, left).finish()
    }

    /// Takes in the next bytes of the body, wherever they were split.
    pub(crate) fn push(&mut self, mut bytes: &[u8]) -> Result<(), StreamFault> {
        self.count_received(bytes.len())?;
        while !self.is_over()
            && let Some(frame) = self.parser.next(&mut bytes).map_err(StreamFault::Limit)?
        {
            self.add_frame(frame)?;
        }
        Ok(())
    }

    /// Takes in the data of one event that the host has parsed itself.
    pub(crate) fn push_event(&mut self, data: &str) -> Result<(), StreamFault> {
        self.count_received(data.len())?;
        limits::STREAM_EVENT_BYTES.check(data.len()).map_err(StreamFault::Limit)?;
        if self.is_over() {
            return Ok(());
        }
        self.add_frame(Frame::Event { name: String::new(), data: data.into() })
    }

    /// Takes in an event that a [`Splitter`] has parsed already.
    #[cfg(feature = "proxy")]
    pub(crate) fn push_split(&mut self, event: &RawEvent) -> Result<(), StreamFault> {
        let is_content = |data: &&Value| !matches!(event.name.as_str(), "error" | "ping") && !is_error(self.api, data);
        let Some(data) = event.data.as_ref().filter(is_content).filter(|_| !self.is_over()) else {
            return self.push(&event.bytes);
        };
        self.count_received(event.bytes.len())?;
        self.has_events = true;
        self.add_event(data.clone());
        Ok(())
    }

    /// Whether the stream has said that nothing more will come.
    pub(crate) fn is_over(&self) -> bool {
        self.is_closed || self.gather.progress().is_over
    }

    /// The bytes of the strings in the message so far.
    pub(crate) fn message_bytes(&self) -> usize {
        self.gather.progress().bytes
    }

    /// What the provider has reported so far.
    pub(crate) fn usage(&self) -> Option<Usage> {
        self.gather.progress().reported.or(self.usage_before_end)
    }

    /// The reply, once the body has ended.
    pub(crate) fn finish(mut self) -> Result<Reply, StreamFault> {
        if !self.is_over() {
            if let Some(frame) = self.parser.end() {
                self.add_frame(frame)?;
            }
            let rest = std::mem::take(&mut self.parser).into_rest();
            match rest.trim() {
                // The server does not stream.
                body if body.starts_with('{') && !self.has_events => {
                    self.checked(body)?;
                    return whole(self.api, body);
                }
                json if json.starts_with(['{', '[']) => self.add_json(json)?,
                // The stream may have been cut before the first field had its colon.
                text if self.has_events || "data".starts_with(text) || "event".starts_with(text) => {}
                _ => return Err(StreamFault::Malformed("the answer is neither an event stream nor JSON".into())),
            }
        }
        if self.gather.progress().finish_reason.is_none() {
            return Err(no_reason());
        }
        whole(self.api, self.gather.into_body().get())
    }

    fn count_received(&mut self, bytes: usize) -> Result<(), StreamFault> {
        self.received += bytes;
        limits::STREAM_BYTES.check(self.received).map_err(StreamFault::Limit)
    }

    fn add_frame(&mut self, frame: Frame) -> Result<(), StreamFault> {
        self.has_events = true;
        let (name, data) = match &frame {
            Frame::Error(error) => return Err(StreamFault::Provider(error.clone())),
            Frame::Event { name, data } => (name.as_str(), data.trim()),
        };
        match (name, data) {
            ("error", _) => return Err(StreamFault::Provider(data.into())),
            (_, "[DONE]") => self.is_closed = true,
            ("ping", _) | (_, "") => {}
            _ => self.add_json(data)?,
        }
        Ok(())
    }

    /// Takes in one event, or an array of them, as Gemini sends when it is not asked for events.
    fn add_json(&mut self, json: &str) -> Result<(), StreamFault> {
        let events = match self.checked(json)? {
            Value::Array(events) => events,
            event => vec![event],
        };
        for event in events.into_iter().filter(Value::is_object) {
            if is_error(self.api, &event) {
                return Err(StreamFault::Provider(event.to_string()));
            }
            self.add_event(event);
        }
        Ok(())
    }

    fn add_event(&mut self, event: Value) {
        if let Some(deltas) = &mut self.deltas {
            self.gather.deltas(&event).into_iter().for_each(|delta| deltas.add(delta));
        }
        self.gather.add(event);
    }

    /// The value of JSON that is not an error. To skip what cannot be read would leave a hole in the reply.
    fn checked(&self, json: &str) -> Result<Value, StreamFault> {
        let value =
            serde_json::from_str(json).map_err(|error| StreamFault::Cut(format!("an event is not JSON: {error}")))?;
        if is_error(self.api, &value) { Err(StreamFault::Provider(json.into())) } else { Ok(value) }
    }
}

fn whole(api: Api, body: &str) -> Result<Reply, StreamFault> {
    let reply = Reply::parse(api, body).map_err(|error| StreamFault::Malformed(error.to_string()))?;
    let reason = reply.finish_reason.as_ref().ok_or_else(no_reason)?;
    if reply.ending() == Ending::Broken {
        return Err(StreamFault::Cut(format!("it finished with {reason:?}")));
    }
    Ok(reply)
}

fn no_reason() -> StreamFault {
    StreamFault::Cut("the stream ended with no finish reason".into())
}
