//! Server-sent events, as providers really send them.
//!
//! Beyond the standard, some send an error in an `error:` field, some answer with plain JSON, and some
//! leave out the blank line after their last event.

use std::mem;

use crate::limits::{self, Limit};

/// What a body is made of.
pub(super) enum Frame {
    Event {
        name: String,
        data: String,
    },
    /// The value of an `error:` field.
    Error(String),
}

#[derive(Default)]
pub(super) struct Parser {
    line: Vec<u8>,
    /// Whether the last byte was a carriage return, so that a line feed after it ends no line.
    after_return: bool,
    name: String,
    data: Option<String>,
    /// The lines since the last event that are no field of one.
    other: String,
}

impl Parser {
    /// Reads from the start of `bytes` up to the end of the next frame, or to their end.
    pub(super) fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Frame>, Limit> {
        while !bytes.is_empty() {
            self.end_line_break(bytes);
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let (text, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            let held = self.line.len() + self.other.len() + self.data.as_ref().map_or(0, String::len);
            limits::STREAM_EVENT_BYTES.check(held + text.len())?;
            self.line.extend_from_slice(text);
            *bytes = rest.get(1..).unwrap_or_default();
            let Some(line_end) = rest.first() else { break };
            self.after_return = *line_end == b'\r';
            if let Some(frame) = self.end_line() {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    /// Reads the line feed after a carriage return, if that comes next.
    pub(super) fn end_line_break(&mut self, bytes: &mut &[u8]) {
        if !bytes.is_empty() && mem::take(&mut self.after_return) {
            *bytes = bytes.strip_prefix(b"\n").unwrap_or(bytes);
        }
    }

    /// Whether nothing has come since the last event but whole comments.
    pub(super) fn is_between_events(&self) -> bool {
        self.line.is_empty() && self.name.is_empty() && self.data.is_none() && self.other.is_empty()
    }

    /// The frame that the end of the body completes, if there is one.
    pub(super) fn end(&mut self) -> Option<Frame> {
        self.end_line().or_else(|| self.end_event())
    }

    /// What followed the last event and was not one.
    pub(super) fn into_rest(self) -> String {
        self.other
    }

    fn end_line(&mut self) -> Option<Frame> {
        let bytes = mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}');
        if line.is_empty() {
            return self.end_event();
        }
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "data" => self.data.get_or_insert_default().extend([value, "\n"]),
            "event" => self.name = value.trim().into(),
            "error" => return Some(Frame::Error(value.into())),
            // A comment has no name.
            "" | "id" | "retry" => {}
            _ => self.other.extend([line, "\n"]),
        }
        None
    }

    fn end_event(&mut self) -> Option<Frame> {
        let name = mem::take(&mut self.name);
        if name.is_empty() && self.data.is_none() {
            return None;
        }
        self.other.clear();
        Some(Frame::Event { name, data: self.data.take().unwrap_or_default() })
    }
}
