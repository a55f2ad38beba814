//! Splits a stream into events that keep their bytes, so that one which needs no change is relayed as it came.

use std::mem;

use serde_json::Value;

use super::sse::{Frame, Parser};
use crate::limits;

/// An event, or a comment between two.
pub(crate) struct RawEvent {
    pub(crate) bytes: Vec<u8>,
    pub(super) name: String,
    /// Its data, if that is a JSON object.
    pub(crate) data: Option<Value>,
}

impl RawEvent {
    fn new(bytes: Vec<u8>, frame: Option<Frame>) -> Self {
        match frame {
            Some(Frame::Event { name, data }) => {
                Self { bytes, name, data: serde_json::from_str(&data).ok().filter(Value::is_object) }
            }
            Some(Frame::Error(_)) | None => Self { bytes, name: String::new(), data: None },
        }
    }

    /// Writes its bytes anew, after its data was changed.
    pub(crate) fn rewrite(&mut self) {
        let Some(data) = &self.data else { return };
        let name = if self.name.is_empty() { String::new() } else { format!("event: {}\n", self.name) };
        self.bytes = format!("{name}data: {data}\n\n").into();
    }
}

#[derive(Default)]
pub(crate) struct Splitter {
    parser: Parser,
    /// What has come of the next event.
    pending: Vec<u8>,
    /// Whether an event was too large to read.
    pub(crate) is_overrun: bool,
}

impl Splitter {
    /// The events that these bytes complete. After one that is over the limit there are no more.
    pub(crate) fn push(&mut self, mut bytes: &[u8]) -> Vec<RawEvent> {
        let mut events = Vec::new();
        while !bytes.is_empty() && !self.is_overrun {
            let mut rest = bytes;
            let Ok(frame) = self.parser.next(&mut rest) else { break };
            self.parser.end_line_break(&mut rest);
            self.pending.extend_from_slice(&bytes[..bytes.len() - rest.len()]);
            bytes = rest;
            if frame.is_some() || self.parser.is_between_events() {
                events.push(RawEvent::new(mem::take(&mut self.pending), frame));
            }
        }
        self.pending.extend_from_slice(bytes);
        self.is_overrun |= !bytes.is_empty() || limits::STREAM_EVENT_BYTES.check(self.pending.len()).is_err();
        events
    }

    /// What has come of the next event.
    pub(crate) fn into_rest(self) -> Vec<u8> {
        self.pending
    }

    /// The last event, if no blank line followed it.
    pub(crate) fn finish(&mut self) -> Option<RawEvent> {
        (!self.pending.is_empty()).then(|| RawEvent::new(mem::take(&mut self.pending), self.parser.end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_bytes_are_split() {
        for end in ["\n", "\r\n", "\r"] {
            let stream =
                "\u{feff}data: {\"n\":1}||: ping||event: x|data: {\"n\":|data: 2}||data:{\"n\":3}".replace('|', end);
            for size in 1..stream.len() {
                let mut splitter = Splitter::default();
                let mut events: Vec<_> =
                    stream.as_bytes().chunks(size).flat_map(|chunk| splitter.push(chunk)).collect();
                events.extend(splitter.finish());
                assert_eq!(events.iter().flat_map(|event| event.bytes.clone()).collect::<Vec<_>>(), stream.as_bytes());
                let numbers: Vec<_> = events.iter().filter_map(|event| event.data.as_ref()?["n"].as_u64()).collect();
                assert_eq!(numbers, [1, 2, 3]);
            }
        }
    }
}
