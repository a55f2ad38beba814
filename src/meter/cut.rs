//! Cutting text to a number of tokens.

use crate::meter::Sizer;

/// Nearly all text has fewer bytes to a token, so no more than this needs counting to fill a budget.
pub(crate) const MOST_BYTES_PER_TOKEN: usize = 8;

/// A start of `text` that has at most `tokens`, and not many fewer.
pub(crate) fn head<'a>(text: &'a str, tokens: u64, sizer: &Sizer) -> &'a str {
    within(tokens, sizer, |bytes| &text[..text.floor_char_boundary(bytes)])
}

/// An end of `text` that has at most `tokens`, and not many fewer.
pub(crate) fn tail<'a>(text: &'a str, tokens: u64, sizer: &Sizer) -> &'a str {
    within(tokens, sizer, |bytes| &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..])
}

fn within<'a>(tokens: u64, sizer: &Sizer, take: impl Fn(usize) -> &'a str) -> &'a str {
    let mut part = take((tokens as usize).saturating_mul(MOST_BYTES_PER_TOKEN));
    loop {
        let counted = sizer.count(part);
        if counted <= tokens || part.is_empty() {
            return part;
        }
        part = take((part.len() as f64 * tokens as f64 / counted as f64 * 0.98) as usize);
    }
}

/// `text` if it has at most `tokens`, and otherwise its start and its end around `marker`.
pub(crate) fn cut_middle(text: &str, tokens: u64, marker: &str, sizer: &Sizer) -> String {
    if head(text, tokens, sizer).len() == text.len() {
        return text.into();
    }
    let room = tokens.saturating_sub(sizer.count(marker) + 2);
    let start = head(text, room - room / 4, sizer);
    [start, "\n", marker, "\n", tail(&text[start.len()..], room / 4, sizer)].concat().trim_matches('\n').into()
}
