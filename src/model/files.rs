//! Files as they appear in a conversation: their paths, their lines, and what a call does with them.

use serde::{Deserialize, Serialize};

use super::text::pattern;

/// A longer string is not taken for a path.
pub(crate) const PATH_BYTES: usize = 300;

/// What a call does with files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileUse {
    /// Whether it changes them. Otherwise it shows them.
    pub(crate) edits: bool,
    pub(crate) paths: Vec<String>,
}

/// A line of a file, as far as is needed to know it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    checksum: u32,
    pub(crate) bytes: u32,
}

/// The lines of a view or an edit, without the numbers and marks that tools put before them.
pub(crate) fn lines_in(text: &str) -> Box<[Line]> {
    let is_margin = |letter: char| letter.is_ascii_digit() || letter.is_whitespace() || "+-:|→".contains(letter);
    let lines = text.lines().map(|line| line.trim_start_matches(is_margin)).filter(|line| !line.is_empty());
    lines.map(|line| Line { checksum: crc32fast::hash(line.as_bytes()), bytes: line.len() as u32 }).collect()
}

/// The file paths in a text, in order: names with an extension, inside at least one folder.
pub(crate) fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    let path = pattern!(r"(?-u)[~/]?(?:[\w@.+-]+/)+[\w@.+-]*[\w-]\.[[:alpha:]][[:alnum:]]{0,7}\b");
    path.find_iter(text).map(|found| found.as_str()).filter(|path| path.len() <= PATH_BYTES)
}

/// A path's last folder and name.
pub(crate) fn key(path: &str) -> &str {
    path.rmatch_indices('/').nth(1).map_or(path, |(slash, _)| &path[slash + 1..])
}
