//! Writing to standard output and standard error. Users' text reaches neither with its control characters.

use std::{
    fmt::Display,
    io::{self, ErrorKind, IsTerminal, Write},
};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, presets};
use serde::Serialize;

/// Writes `text` as it is. A reader that has gone, such as `head`, is no failure.
pub fn print(text: impl Display) -> Result<()> {
    let mut out = io::stdout().lock();
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn line(text: impl AsRef<str>) -> Result<()> {
    print(format_args!("{}\n", clean(text.as_ref())))
}

/// Writes a text of several lines, with its tabs.
pub fn lines(text: &str) -> Result<()> {
    let shown = |line: &str| line.replace(|letter| letter != '\t' && is_control(letter), "\u{fffd}") + "\n";
    print(text.lines().map(shown).collect::<String>())
}

/// Writes a line to standard error. If that fails there is nowhere to say so.
pub fn aside(text: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", clean(text.as_ref()));
}

pub fn json(value: &impl Serialize) -> Result<()> {
    json_text(&serde_json::to_string(value)?)
}

/// JSON lets some control characters stand in strings. A terminal gets those as escapes.
pub fn json_text(json: &str) -> Result<()> {
    if !io::stdout().is_terminal() {
        return print(format_args!("{json}\n"));
    }
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        match is_control(letter) && !letter.is_ascii_whitespace() {
            true => escaped += &format!("\\u{:04x}", u32::from(letter)),
            false => escaped.push(letter),
        }
    }
    print(escaped + "\n")
}

/// Prints columns under `headings`, if any has a name. A heading that starts with `>` aligns its column right.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = comfy_table::Table::new();
    let names = headings.map(|heading| heading.trim_start_matches('>'));
    if names.iter().any(|name| !name.is_empty()) {
        table.set_header(names);
    }
    table.load_preset(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| clean(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    print(table.trim_fmt() + "\n")
}

/// The first `length` code points of `text` on one line, with an ellipsis if there are more.
pub fn brief(text: &str, length: usize) -> String {
    let mut letters = text.split_whitespace().flat_map(|word| [" ", word]).flat_map(str::chars).skip(1);
    let start: String = letters.by_ref().take(length).collect();
    if letters.next().is_some() { start + "…" } else { start }
}

pub fn thousands(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        higher => format!("{},{:03}", thousands(higher), number % 1000),
    }
}

/// Such as `1 step` or `1,200 steps`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(number), if number == 1 { "" } else { "s" })
}

fn clean(text: &str) -> String {
    text.replace('\t', " ").replace(is_control, "\u{fffd}")
}

/// Marks that reorder text count too, since they can make one line read as another.
pub fn is_control(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
