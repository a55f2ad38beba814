//! Cutting text to a size.

use super::Sizer;
use crate::model::Estimate;

/// Nearly all text has fewer bytes to a token, so no more than this needs counting to fill a budget.
pub(crate) const MOST_BYTES_PER_TOKEN: usize = 8;
/// Each try aims a little under the budget, so that the second nearly always fits.
const AIM: f64 = 0.98;
/// The line breaks on both sides of a marker.
const LINE_BREAKS: Estimate = Estimate(2);

/// A start of `text` that is within `budget`, and not much under it.
pub(crate) fn head<'a>(text: &'a str, budget: Estimate, sizer: &Sizer) -> &'a str {
    within(budget, sizer, |bytes| &text[..text.floor_char_boundary(bytes)])
}

/// An end of `text` that is within `budget`, and not much under it.
pub(crate) fn tail<'a>(text: &'a str, budget: Estimate, sizer: &Sizer) -> &'a str {
    within(budget, sizer, |bytes| &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..])
}

fn within<'a>(budget: Estimate, sizer: &Sizer, take: impl Fn(usize) -> &'a str) -> &'a str {
    let mut part = take((budget.0 as usize).saturating_mul(MOST_BYTES_PER_TOKEN));
    loop {
        let counted = sizer.count(part);
        if counted <= budget || part.is_empty() {
            return part;
        }
        part = take((part.len() as f64 * budget.as_f64() / counted.as_f64() * AIM) as usize);
    }
}

/// `text` if it is within `budget`. Otherwise three parts of its start and one of its end, around `marker`.
pub(crate) fn cut_middle(text: &str, budget: Estimate, marker: &str, sizer: &Sizer) -> String {
    if head(text, budget, sizer).len() == text.len() {
        return text.into();
    }
    let room = budget - sizer.count(marker) - LINE_BREAKS;
    let start = head(text, room - room / 4, sizer);
    let end = tail(&text[start.len()..], room / 4, sizer);
    [start, "\n", marker, "\n", end].concat().trim_matches('\n').into()
}
