//! Files as they appear in a conversation: their paths, their lines, and what a call does with them.

use serde::{Deserialize, Serialize};

use super::{hash::FastMap, secrets, text::pattern};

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
pub(crate) fn bare_lines(text: &str) -> impl Iterator<Item = &str> {
    let is_margin = |letter: char| letter.is_ascii_digit() || letter.is_whitespace() || "+-:|→".contains(letter);
    text.lines().map(move |line| line.trim_start_matches(is_margin)).filter(|line| !line.is_empty())
}

/// The same, as far as is needed to know them again.
pub(crate) fn lines_in(text: &str) -> Box<[Line]> {
    bare_lines(text).map(|line| Line { checksum: crc32fast::hash(line.as_bytes()), bytes: line.len() as u32 }).collect()
}

/// What may be file paths in a text, in order: names with an extension, inside at least one folder.
pub(crate) fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    matches_in(text).map(|found| found.as_str())
}

/// Those that are not a URL, a media type, a name in a package or a pair of words, and hold no credential.
pub(crate) fn file_paths_in(text: &str) -> impl Iterator<Item = &str> {
    let other = pattern!(
        r"(?-u)^(?:[\w-]+\.)+(?:com|org|net|io|dev|ai|co|app|edu|gov)/|^(?:application|image|audio|video)/(?:vnd|x)[.-]",
        r"|\.(?:com|org|net|io|[A-Z][[:alnum:]]+|[a-z0-9]+[A-Z][[:alnum:]]*)$|^(?:and/or|[0-9.]+/[0-9]+)\.[a-z]+$",
    );
    let is_path = move |found: &regex::Match| {
        let before = &text[..found.start()];
        let in_url =
            before.ends_with(":/") || (before.ends_with(':') && pattern!(r"^[0-9]+/").is_match(found.as_str()));
        let is_call = text[found.end()..].starts_with("()");
        !in_url && !is_call && !other.is_match(found.as_str()) && secrets::redacted(found.as_str()) == found.as_str()
    };
    matches_in(text).filter(is_path).map(|found| found.as_str())
}

fn matches_in(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    let path = pattern!(r"(?-u)[~/]?(?:[\w@.+-]+/)+[\w@.+-]*[\w-]\.[[:alpha:]][[:alnum:]]{0,7}\b");
    // The pattern is slow, and only a text with a slash can hold a path.
    let found = text.contains('/').then(|| path.find_iter(text));
    found.into_iter().flatten().filter(|path| path.len() <= PATH_BYTES)
}

/// A path's last folder and name.
pub(crate) fn ending(path: &str) -> &str {
    path.rmatch_indices('/').nth(1).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// Numbers the files that paths name. Two paths name one file if one is the end of the other, as a
/// relative path is of the absolute one.
#[derive(Default)]
pub(crate) struct FileIds {
    /// Each path that was given a number.
    whole: FastMap<String, usize>,
    /// The ends of those paths, from two components on.
    ends: FastMap<String, usize>,
}

impl FileIds {
    /// The number of the file, if a path of it has been seen.
    pub(crate) fn find(&self, path: &str) -> Option<usize> {
        let path = bare(path);
        let known = self.whole.get(path).or_else(|| self.ends.get(path));
        known.or_else(|| ends_of(path).find_map(|end| self.whole.get(end))).copied()
    }

    /// The number of the file, which is a new one if none of its paths has been seen.
    pub(crate) fn number(&mut self, path: &str) -> usize {
        self.find(path).unwrap_or_else(|| {
            let id = self.whole.len();
            self.whole.insert(bare(path).into(), id);
            ends_of(bare(path)).for_each(|end| _ = self.ends.entry(end.into()).or_insert(id));
            id
        })
    }
}

/// A path without the `./`, `../`, `~/` or `/` that it starts with.
fn bare(mut path: &str) -> &str {
    while let Some(rest) = ["./", "../", "~/", "/"].iter().find_map(|start| path.strip_prefix(start)) {
        path = rest;
    }
    path
}

/// The shorter paths that `path` ends with, the longest first. A name alone says too little to be one.
fn ends_of(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[slash + 1..]).filter(|end| end.contains('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_name_one_file_only_if_one_ends_with_the_other() {
        let mut ids = FileIds::default();
        let paths =
            ["/repo/crates/a/src/lib.rs", "crates/b/src/lib.rs", "./crates/a/src/lib.rs", "/repo/crates/b/src/lib.rs"];
        assert_eq!(paths.map(|path| ids.number(path)), [0, 1, 0, 1]);
        assert_eq!(ids.find("b/src/lib.rs"), Some(1));
        assert_eq!(ids.find("ab/src/lib.rs"), None);
    }

    #[test]
    fn what_only_looks_like_a_path_is_not_one() {
        let text = "See https://example.com/a/b.html, http://localhost:80/a/b.js, github.com/me/repo.git, os/exec.Command, \
                    application/vnd.api, read/write.Then, a/b.run() and src/main.rs:12 or /repo/.github/ci.yml.";
        assert_eq!(file_paths_in(text).collect::<Vec<_>>(), ["src/main.rs", "/repo/.github/ci.yml"]);
    }
}
