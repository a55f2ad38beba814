//! Cutting text to a number of tokens.

use crate::count::Pricer;

/// Nearly all text has fewer bytes to a token, so no more than this needs counting to fill a budget.
pub(crate) const MOST_BYTES_PER_TOKEN: usize = 8;

/// A start of `text` that has at most `tokens`, and not many fewer.
pub(crate) fn head<'a>(text: &'a str, tokens: u64, pricer: &Pricer) -> &'a str {
    within(tokens, pricer, |bytes| &text[..text.floor_char_boundary(bytes)])
}

/// An end of `text` that has at most `tokens`, and not many fewer.
pub(crate) fn tail<'a>(text: &'a str, tokens: u64, pricer: &Pricer) -> &'a str {
    within(tokens, pricer, |bytes| &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..])
}

fn within<'a>(tokens: u64, pricer: &Pricer, take: impl Fn(usize) -> &'a str) -> &'a str {
    let mut part = take((tokens as usize).saturating_mul(MOST_BYTES_PER_TOKEN));
    loop {
        let counted = pricer.count(part);
        if counted <= tokens || part.is_empty() {
            return part;
        }
        part = take((part.len() as f64 * tokens as f64 / counted as f64 * 0.98) as usize);
    }
}

/// `text` if it has at most `tokens`, and otherwise its start and its end around `marker`.
pub(crate) fn cut_middle(text: &str, tokens: u64, marker: &str, pricer: &Pricer) -> String {
    if head(text, tokens, pricer).len() == text.len() {
        return text.into();
    }
    let room = tokens.saturating_sub(pricer.count(marker) + 2);
    let start = head(text, room - room / 4, pricer);
    [start, "\n", marker, "\n", tail(&text[start.len()..], room / 4, pricer)].concat().trim_matches('\n').into()
}

/// `text` with each run of white space as one space.
pub(crate) fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The first `length` code points of `text` on one line, with an ellipsis if there are more.
pub(crate) fn brief(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => one_line(&text[..end]) + "…",
        None => one_line(text),
    }
}

pub(crate) fn thousands(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        higher => format!("{},{:03}", thousands(higher), number % 1000),
    }
}
