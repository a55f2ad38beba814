//! Text without its letter case, for searching.

/// Case folding by way of upper case, which makes ẞ, ß and ss alike, and σ and ς. The dot that İ
/// leaves behind is dropped, so that the Turkish letters match i.
fn fold(letter: char) -> impl Iterator<Item = char> {
    letter
        .to_lowercase()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .filter(|letter| *letter != '\u{307}')
}

/// Runs of ASCII, which is nearly all text, each with the other letter that ends it.
fn runs(text: &str) -> impl Iterator<Item = (&str, Option<char>)> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let end = rest.bytes().position(|byte| !byte.is_ascii()).unwrap_or(rest.len());
        let (ascii, after) = rest.split_at(end);
        let mut letters = after.chars();
        let letter = letters.next();
        rest = letters.as_str();
        (end > 0 || letter.is_some()).then_some((ascii, letter))
    })
}

pub(super) fn folded(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    for (ascii, letter) in runs(text) {
        folded.push_str(ascii);
        folded.extend(letter.into_iter().flat_map(fold));
    }
    folded.make_ascii_lowercase();
    folded
}

/// How many code points of `text` come before this byte of its folded form. Folding changes lengths.
pub(super) fn code_points_before(text: &str, mut byte: usize) -> usize {
    let mut points = 0;
    for (ascii, letter) in runs(text) {
        let run = ascii.len() + letter.into_iter().flat_map(fold).map(char::len_utf8).sum::<usize>();
        if byte < run {
            return points + byte.min(ascii.len());
        }
        byte -= run;
        points += ascii.len() + usize::from(letter.is_some());
    }
    points
}
