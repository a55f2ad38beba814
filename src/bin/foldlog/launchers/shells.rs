//! Puts the launchers first on the `PATH` of bash, zsh and fish, by one line in their start-up files.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{
    FileChanges, FileEdit,
    file_edit::{is_read_only, read},
    quoted,
};
use crate::launch::config::{folder, home, path_in};

/// Ends foldlog's line, and is how the line is found again.
const TAG: &str = "# Added by `foldlog enable`.";
/// The start of a file that foldlog had to make.
const SEED: &str = "# foldlog made this file.\n";
/// bash reads only the first of these that exists when it is a login shell.
const LOGIN_FILES: [&str; 3] = [".bash_profile", ".bash_login", ".profile"];

/// The start-up files of every shell, each with that shell's name.
fn startup_files(login_files: &[&str]) -> Vec<(&'static str, PathBuf)> {
    let mut files = vec![
        ("bash", home().join(".bashrc")),
        ("zsh", folder("ZDOTDIR", "").join(".zshrc")),
        ("fish", folder("XDG_CONFIG_HOME", ".config").join("fish/config.fish")),
    ];
    files.extend(login_files.iter().map(|name| ("bash", home().join(name))));
    files
}

/// Changes each start-up file that exists, and makes those of the user's own shell.
pub fn add_to_path(launchers: &Path, changes: &mut FileChanges) -> Result<()> {
    // A login file often puts `~/.local/bin` first after it has read `.bashrc`, so both get the line.
    let login_file = LOGIN_FILES.into_iter().find(|name| home().join(name).exists()).unwrap_or(".profile");
    let own_shell = path_in("SHELL").unwrap_or_default();
    let launchers = quoted(launchers)?;
    let mut is_in_a_file = false;
    for (shell, path) in startup_files(&[login_file]) {
        let is_wanted = own_shell.ends_with(shell) && path.with_file_name("").exists();
        let Some(old) = read(&path)?.or(is_wanted.then(|| SEED.into())) else { continue };
        let line = match shell {
            "fish" => format!("set -gx PATH {launchers} $PATH {TAG}"),
            _ => format!("export PATH={launchers}:\"$PATH\" {TAG}"),
        };
        is_in_a_file = true;
        if !is_read_only(&path) {
            // The line goes last, also when it was there before, so that it follows whatever else sets PATH.
            let new = [&without_own_line(&old)[..], b"\n", line.as_bytes(), b"\n"].concat();
            changes.edits.push(FileEdit::write(path, new, "put the launchers on PATH"));
        } else if !has_own_line(&old) {
            changes.advice.push(format!("{} is read-only. Add this line to its end: {line}", path.display()));
        }
    }
    if !is_in_a_file {
        changes
            .advice
            .push(format!("No start-up file of bash, zsh or fish was found. Put {launchers} first on your PATH."));
    }
    Ok(())
}

pub fn remove_from_path(changes: &mut FileChanges) -> Result<()> {
    for (_, path) in startup_files(&LOGIN_FILES) {
        let Some(old) = read(&path)?.filter(|old| has_own_line(old)) else { continue };
        if is_read_only(&path) {
            changes.advice.push(format!("{} is read-only. Remove its line that ends with: {TAG}", path.display()));
        } else {
            changes.edits.push(FileEdit::restore(path, without_own_line(&old), SEED, "take the launchers off PATH"));
        }
    }
    Ok(())
}

fn is_own_line(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with(TAG.as_bytes())
}

fn closes_block(line: &[u8]) -> bool {
    let first_word = line.trim_ascii().split(|byte| b" ;\t".contains(byte)).next().unwrap_or_default();
    ["fi", "else", "elif", "done", "}", ")"].iter().any(|word| word.as_bytes() == first_word)
}

fn has_own_line(text: &[u8]) -> bool {
    text.split(|byte| *byte == b'\n').any(is_own_line)
}

/// The file as it was before foldlog added a line break and its line, with all that the user has changed since.
fn without_own_line(text: &[u8]) -> Vec<u8> {
    let mut kept: Vec<&[u8]> = Vec::new();
    let mut lines = text.split_inclusive(|byte| *byte == b'\n').peekable();
    while let Some(line) = lines.next() {
        if !is_own_line(line) {
            kept.push(line);
        } else if lines.peek().is_some_and(|next| closes_block(next)) {
            // The user has put a condition round the line, and a shell refuses an empty block.
            kept.push(b"true\n");
        } else if kept.last().is_some_and(|before| matches!(*before, b"\n" | b"\r\n")) {
            kept.pop();
        } else if let Some(before) = kept.last_mut().filter(|_| lines.peek().is_none()) {
            // The file had no line break at its end.
            *before = before.strip_suffix(b"\n").unwrap_or(before);
        }
    }
    kept.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_the_line_out_restores_the_file_and_keeps_later_lines() {
        let with_line = |old: &[u8]| [old, b"\nexport PATH=x ", TAG.as_bytes(), b"\n"].concat();
        for old in [&b""[..], b"\n", b"a", b"a\n", b"a\n\n", b"a\r\nb\r\n", b"caf\xe9\n"] {
            assert_eq!(without_own_line(&with_line(old)), old);
        }
        for old in [&b"a"[..], b"a\n"] {
            assert_eq!(without_own_line(&[&with_line(old)[..], b"later\n"].concat()), b"a\nlater\n");
        }
        assert_eq!(without_own_line(&[&with_line(b"if x; then")[..], b"fi\n"].concat()), b"if x; then\ntrue\nfi\n");
    }
}
