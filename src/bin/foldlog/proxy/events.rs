//! Splits server-sent events and keeps their bytes, so that an event which needs no change is relayed as it came.

use serde_json::Value;

#[derive(Default)]
pub struct Splitter {
    /// What has come of the next event.
    pending: Vec<u8>,
    /// Whether the current line has any text.
    in_line: bool,
    after_return: bool,
}

impl Splitter {
    /// The events that these bytes complete, each with the blank line that ends it.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut events: Vec<Vec<u8>> = Vec::new();
        for &byte in bytes {
            let ends_pair = byte == b'\n' && self.after_return;
            self.after_return = byte == b'\r';
            match events.last_mut() {
                Some(event) if ends_pair && self.pending.is_empty() => event.push(byte),
                _ => self.pending.push(byte),
            }
            if !matches!(byte, b'\n' | b'\r') {
                self.in_line = true;
            } else if !ends_pair && !std::mem::take(&mut self.in_line) {
                events.push(std::mem::take(&mut self.pending));
            }
        }
        events
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    /// The last event, if no blank line followed it.
    pub fn finish(self) -> Option<Vec<u8>> {
        Some(self.pending).filter(|rest| !rest.is_empty())
    }
}

/// The data of an event, if it is a JSON object.
pub fn data(event: &[u8]) -> Option<Value> {
    let text = String::from_utf8_lossy(event);
    let lines: Vec<_> = lines(&text).filter_map(|line| line.strip_prefix("data:")).collect();
    serde_json::from_str(&lines.join("\n")).ok().filter(Value::is_object)
}

/// The event with other data.
pub fn with_data(event: &[u8], data: &Value) -> Vec<u8> {
    let text = String::from_utf8_lossy(event);
    let others: String = lines(&text).filter(|line| !line.starts_with("data:")).flat_map(|line| [line, "\n"]).collect();
    format!("{others}data: {data}\n\n").into()
}

fn lines(event: &str) -> impl Iterator<Item = &str> {
    event.trim_start_matches('\u{feff}').split(['\n', '\r']).filter(|line| !line.is_empty())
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
                assert_eq!(events.concat(), stream.as_bytes());
                let numbers: Vec<_> = events.iter().filter_map(|event| data(event)?["n"].as_u64()).collect();
                assert_eq!(numbers, [1, 2, 3]);
            }
        }
    }
}
