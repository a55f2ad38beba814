//! Text for a terminal. Users' text never reaches one with its control characters.

use comfy_table::{CellAlignment, presets};

pub use crate::model::text::thousands;

/// Columns under `headings`, if any has a name. A heading that starts with `>` aligns its column right.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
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
    table.trim_fmt() + "\n"
}

/// The first `length` code points of `text` on one line, with an ellipsis if there are more.
pub fn brief(text: &str, length: usize) -> String {
    let mut letters = text.split_whitespace().flat_map(|word| [" ", word]).flat_map(str::chars).skip(1);
    let start: String = letters.by_ref().take(length).collect();
    if letters.next().is_some() { start + "…" } else { start }
}

/// Such as `1 step`, `1,200 steps` or `2 summaries`.
pub fn counted(number: u64, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{} {stem}ies", thousands(number)),
        None => format!("{} {noun}s", thousands(number)),
    }
}

/// One line of `text`, with a mark in the place of each control character.
pub fn clean(text: &str) -> String {
    text.replace('\t', " ").replace(is_control, "\u{fffd}")
}

/// Marks that reorder text count too, since they can make one line read as another.
pub fn is_control(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Like [`clean`], but it keeps tabs and line breaks.
pub(super) fn clean_lines(text: &str) -> String {
    text.lines().map(|line| line.replace(|letter| letter != '\t' && is_control(letter), "\u{fffd}") + "\n").collect()
}
