//! What each recorded reply took from the conversation before it, and so had to be shown.

use std::collections::{HashMap, HashSet};

use super::texts::Texts;
use crate::{
    log::Lacks,
    meter::file_use,
    model::{files, names::names_in, tuning::cost::LEAST_QUOTED_BYTES},
    replay::Transcript,
    settings::Settings,
    wire::Request,
};

/// What a reply's calls have that came up earlier.
#[derive(Default)]
pub(super) struct Needs {
    /// Only their ends, which a relative and an absolute path share.
    paths: HashSet<String>,
    names: HashSet<String>,
    /// The lines that its edits quote.
    lines: HashSet<String>,
}

impl Needs {
    /// The needs of each step, by the index of its reply.
    pub(super) fn of_steps(transcript: &Transcript) -> HashMap<usize, Self> {
        let settings = Settings::default();
        let mut known = Self::default();
        let mut steps = HashMap::new();
        for entry in transcript.entries() {
            if entry.is_step() {
                let mut used = Self::default();
                for call in entry.message.calls() {
                    let edits = file_use::of(&call, &settings).is_some_and(|used| used.edits);
                    used.note(&call.readable_arguments(), edits);
                }
                used.paths.retain(|path| known.paths.contains(path));
                used.names.retain(|name| known.names.contains(name));
                used.lines.retain(|line| known.lines.contains(line));
                steps.insert(entry.index, used);
            }
            known.note(&entry.message.to_plain_text(), true);
        }
        steps
    }

    pub(super) fn lacking_in(&self, request: &Request, texts: &Texts) -> Lacks {
        if self.paths.is_empty() && self.names.is_empty() && self.lines.is_empty() {
            return Lacks::default();
        }
        let shown: Vec<_> = request.messages().iter().rev().chain(request.system()).map(|one| texts.of(one)).collect();
        let is_missing = |wanted: &&String| !shown.iter().any(|message| message.text.contains(wanted.as_str()));
        Lacks {
            path: self.paths.iter().any(|path| is_missing(&path)),
            name: self.names.iter().any(|name| is_missing(&name)),
            lines: self.lines.iter().filter(is_missing).count() > self.lines.len() / 2,
        }
    }

    fn note(&mut self, text: &str, with_lines: bool) {
        self.paths.extend(files::file_paths_in(text).map(|path| files::ending(path).to_owned()));
        self.names.extend(names_in(text).map(String::from));
        let is_telling = |line: &&str| line.len() >= LEAST_QUOTED_BYTES && files::paths_in(line).next().is_none();
        if with_lines {
            self.lines.extend(files::bare_lines(text).filter(is_telling).map(String::from));
        }
    }
}
