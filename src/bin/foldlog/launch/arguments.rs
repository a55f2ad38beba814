//! An agent's own arguments. Only those before a `--` are flags.

use std::{ffi::OsString, ops::Range};

pub struct Arguments(pub Vec<OsString>);

/// One use of a flag that takes a value.
pub struct FlagUse {
    pub value: String,
    /// Where the flag and its value are among the arguments.
    pub place: Range<usize>,
}

impl Arguments {
    pub fn get(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.to_str()
    }

    /// Whether one of these flags is given, with a value or without.
    pub fn has(&self, names: &[&str]) -> bool {
        self.before_dashes().any(|(_, word)| names.contains(&word.split('=').next().unwrap_or_default()))
    }

    /// Each use of a flag, written as `--name VALUE`, `--name=VALUE`, `-n VALUE` or `-nVALUE`.
    pub fn uses(&self, names: &[&str]) -> Vec<FlagUse> {
        let read = |(index, word): (usize, &str)| {
            let (name, rest) = names.iter().find_map(|name| Some((name, word.strip_prefix(name)?)))?;
            let (value, length) = match rest.strip_prefix('=') {
                Some(value) => (value, 1),
                None if rest.is_empty() => (self.get(index + 1)?, 2),
                None if name.starts_with("--") => return None,
                None => (rest, 1),
            };
            Some(FlagUse { value: value.into(), place: index..index + length })
        };
        self.before_dashes().filter_map(read).collect()
    }

    /// The value that a flag was given last.
    pub fn value(&self, names: &[&str]) -> Option<String> {
        self.uses(names).pop().map(|last| last.value)
    }

    /// Puts a flag and its value in the place of some arguments, or of none.
    pub fn splice(&mut self, place: Range<usize>, flag: &str, value: impl Into<OsString>) {
        self.0.splice(place, [flag.into(), value.into()]);
    }

    fn before_dashes(&self) -> impl Iterator<Item = (usize, &str)> {
        self.0.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--").enumerate()
    }
}
