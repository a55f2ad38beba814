//! Logs in which a crash, or a write that is still under way, has left half a record or a run of NUL bytes.

use serde::de::IgnoredAny;

use super::left_out::{LeftOut, TORN_LINES};

/// A log with spaces in place of its torn lines, so that all other lines keep their numbers.
pub(super) struct MendedLog {
    pub(super) text: Vec<u8>,
    torn_lines: usize,
    /// The number of the first torn line, from 1.
    first_torn: usize,
}

impl MendedLog {
    pub(super) fn add_note(&self, left_out: &mut LeftOut) {
        left_out.add(&format!("{TORN_LINES}, of which the first is line {}", self.first_torn), self.torn_lines);
    }
}

/// `None` if no line is torn, or if most lines are not whole records, since the text is then no log of lines.
pub(super) fn mend(text: &[u8]) -> Option<MendedLog> {
    let mut text = text.to_vec();
    let (mut whole_lines, mut torn_lines, mut first_torn) = (0, 0, None);
    for (line, number) in text.split_mut(|byte| *byte == b'\n').zip(1..) {
        if line.trim_ascii().is_empty() {
            continue;
        }
        // After a run of NUL bytes, the agent may have written a whole record on the same line.
        let record_start = line.iter().rposition(|byte| *byte == 0).map_or(0, |last_nul| last_nul + 1);
        let is_whole = is_record(&line[record_start..]);
        let damage = if is_whole { record_start } else { line.len() };
        line[..damage].fill(b' ');
        whole_lines += usize::from(is_whole);
        if damage > 0 {
            torn_lines += 1;
            first_torn.get_or_insert(number);
        }
    }
    first_torn.filter(|_| whole_lines > torn_lines).map(|first_torn| MendedLog { text, torn_lines, first_torn })
}

/// A record in another encoding than UTF-8 is whole, so that its file is refused and loses no line.
fn is_record(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    let line = line.trim_start_matches('\u{feff}').trim_start();
    line.starts_with('{') && serde_json::from_str::<IgnoredAny>(line).is_ok()
}
