//! Writing to standard output and standard error. Users' text reaches neither with its control characters.

use std::{
    fmt::Display,
    io::{self, ErrorKind, IsTerminal, Write},
};

use anyhow::{Context, Result};
use foldlog::report::text::{self, clean, is_control};
pub use foldlog::report::text::{brief, counted, thousands};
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

/// Writes a line to standard error. If that fails there is nowhere to say so.
pub fn stderr(text: impl AsRef<str>) {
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

/// Prints a [table](text::table).
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    print(text::table(headings, rows))
}

/// Such as `4.8 MB`.
pub fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

/// A time in milliseconds since 1970, in the user's time zone and in a format of chrono's.
pub fn local_time(time_ms: u64, format: &str) -> String {
    let time = i64::try_from(time_ms).ok().and_then(chrono::DateTime::from_timestamp_millis);
    time.map_or("unknown".into(), |time| time.with_timezone(&chrono::Local).format(format).to_string())
}
