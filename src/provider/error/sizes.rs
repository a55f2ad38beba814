//! The window and the request's size, read from the words around each number.

use super::wording::Wording;
use crate::model::text::pattern;

/// No model has a window outside this range, so such a number counts something else.
const WINDOWS: std::ops::Range<u64> = 100..1_000_000_000;
/// A window is a power of two or whole thousands, and either is a multiple of this.
const WINDOW_STEP: u64 = 8;

#[derive(Default)]
pub(super) struct StatedSizes {
    pub(super) limit: Option<u64>,
    pub(super) requested: Option<u64>,
    /// Whether the cap is above the limit and no size of the input is given.
    pub(super) only_output_is_over: bool,
}

/// What a number counts.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Limit,
    /// The prompt, a part of it, or the whole request.
    Size,
    Output,
    /// Tokens, for all that is known.
    Unknown,
    /// Characters, an error code, or by how much the limit was passed.
    Other,
}

impl StatedSizes {
    pub(super) fn read(wording: &Wording) -> Self {
        let text = wording.as_str();
        let other_unit = !text.contains("token") && pattern!(r"\b(char(acter)?s|bytes)\b").is_match(text);
        if other_unit || wording.leaves_no_output() {
            return Self::default();
        }
        let numbers = numbers(text);
        let all = |wanted| numbers.iter().filter(move |(_, meaning)| *meaning == wanted).map(|(number, _)| *number);
        let plausible = |wanted| all(wanted).filter(|number| WINDOWS.contains(number));
        let output = all(Meaning::Output).max();
        let size = all(Meaning::Size).max();
        let (limit, size) = match (plausible(Meaning::Limit).next(), size) {
            (Some(limit), Some(size)) => (Some(limit), Some(size)),
            (None, Some(size)) => (plausible(Meaning::Unknown).find(|number| *number < size), Some(size)),
            // Where the words do not tell two numbers apart, the larger is the one that did not fit.
            (limit, None) => {
                let either = || plausible(Meaning::Limit).chain(plausible(Meaning::Unknown));
                match (either().min(), either().max()) {
                    (least, most) if least == most => (limit, None),
                    _ if output.is_some() && limit == either().max() => (limit, either().min()),
                    pair => pair,
                }
            }
        };
        // A size that fits by itself is the input alone, and was refused together with the cap.
        let requested = size.map(|size| match output {
            Some(output) if limit.is_some_and(|limit| size < limit) || !states_total(&numbers, size, output) => {
                size.saturating_add(output)
            }
            _ => size,
        });
        let only_output_is_over = size.is_none() && limit.is_some() && output > limit;
        Self { limit, requested: requested.filter(|size| WINDOWS.contains(size)), only_output_is_over }
    }

    pub(super) fn are_over(&self) -> bool {
        self.limit.is_some() && self.requested >= self.limit
    }
}

/// Whether `size` has the cap in it already, which shows in the input being given as well.
fn states_total(numbers: &[(u64, Meaning)], size: u64, output: u64) -> bool {
    let part = |(number, meaning): &(u64, Meaning)| {
        matches!(meaning, Meaning::Size | Meaning::Unknown) && number.saturating_add(output) <= size
    };
    numbers.iter().any(part)
}

fn numbers(text: &str) -> Vec<(u64, Meaning)> {
    // A word takes in the digits of a model's name, so that they are not read as a number.
    let token = pattern!(
        r"[a-z][a-z0-9]*(?:[-./][a-z]*[0-9][a-z0-9]*)*",
        r"|[0-9]+(?:,[0-9]{3}\b|\.[0-9]+)*[a-z0-9]*",
        r"|[<>]=?|[.,;:!()+\[\]]",
    );
    let words: Vec<_> = token.find_iter(text).map(|word| word.as_str()).collect();
    let places: Vec<_> = (0..words.len()).filter(|at| number(words[*at]).is_some()).collect();
    let mut numbers: Vec<(u64, Meaning)> = Vec::new();
    for (nth, &at) in places.iter().enumerate() {
        let Some(value) = number(words[at]) else { continue };
        let before = &words[nth.checked_sub(1).map_or(0, |nth| places[nth] + 1)..at];
        let after = &words[at + 1..places.get(nth + 1).copied().unwrap_or(words.len())];
        let meaning = match (before, after) {
            // As in "<400> Range of input length should be [1, 30720]".
            ([.., "["], [","]) | ([.., "<"], [">", ..]) => Meaning::Other,
            ([","], ["]", ..]) => Meaning::Limit,
            ([.., "("], [")", ..]) if places.len() == 1 && is_error_code(value, text) => Meaning::Other,
            (["+"], _) => Meaning::Output,
            (_, ["+"]) => Meaning::Size,
            _ => meaning(before, after, nth + 1 < places.len()),
        };
        // A number that comes again, as in a formula after the sentence, still means the same.
        if !numbers.iter().any(|seen| *seen == (value, meaning) || seen.0 == value && is_settled(seen.1, meaning)) {
            numbers.push((value, meaning));
        }
    }
    numbers
}

/// Whether the only number, which is in brackets, is a vendor's code, as in "context window exceeds limit (2013)".
fn is_error_code(value: u64, text: &str) -> bool {
    !text.contains("token") && !value.is_multiple_of(WINDOW_STEP)
}

/// A prompt or a cap can be exactly as large as the window. Any other second meaning is a misreading.
fn is_settled(first: Meaning, second: Meaning) -> bool {
    match first {
        Meaning::Limit => !matches!(second, Meaning::Size | Meaning::Output),
        Meaning::Size | Meaning::Output => second != Meaning::Limit,
        Meaning::Other => true,
        Meaning::Unknown => false,
    }
}

fn number(word: &str) -> Option<u64> {
    let (_, [digits, suffix]) = pattern!(r"^([0-9,]{1,15}(?:\.[0-9]+)?)([km]?)$").captures(word)?.extract();
    let scale = match suffix {
        "k" => 1e3,
        "m" => 1e6,
        _ => 1.0,
    };
    let number = digits.replace(',', "").parse::<f64>().ok()? * scale;
    // A fraction is a version or a price.
    ((number - number.round()).abs() < 1e-6).then_some(number.round() as u64)
}

fn meaning(before: &[&str], after: &[&str], more_follow: bool) -> Meaning {
    match (leading(before), trailing(after, more_follow)) {
        (Meaning::Other, _) | (_, Some(Meaning::Other)) => Meaning::Other,
        // In "at most 8192 input tokens", the words after the number are only its unit.
        (Meaning::Limit, Some(Meaning::Size)) => Meaning::Limit,
        (leading, trailing) => trailing.unwrap_or(leading),
    }
}

/// What the clause that leads up to a number says that it is.
fn leading(words: &[&str]) -> Meaning {
    let text = words.join(" ");
    let text = text.trim_end_matches([' ', '(', '[']);
    if pattern!(r"\b(by|code|status|error|http|id|value|version|index|line)( :)?$").is_match(text) {
        return Meaning::Other;
    }
    // A verdict before a colon, as in "context length exceeded: 9000", does not describe the number.
    let boundary = pattern!(r"[.,;!)]|\b(but|however|while|whereas|because|when)\b|(exceeded|long|reached) :");
    let clause = boundary.split(text).last().unwrap_or_default();
    // What follows a comparison is what the request was held against.
    let comparison = pattern!(r"[<>]|\b(exceed(s|ed|ing)?|than|over|above|beyond|under|below|within|into|out of)\b");
    let compared = comparison.is_match(clause);
    let clause = comparison.split(clause).last().unwrap_or_default();

    let last = |pattern: &regex::Regex| pattern.find_iter(clause).last().map(|found| found.start());
    let limit = last(pattern!(
        r"\b(max|maximum|limit(ed)?|context|ctx|window|allow(s|ed)|supports?|accepts|most|up to|bound|capacity|available)\b"
    ));
    let sent = last(pattern!(
        r"\b(requested|given|got|received|sent|passed|provided|contains?|resulted|requires|needs|actual|used|found",
        r"|(request|prompt|input|messages|conversation) (has|have|was)|current (context|length|size|token))",
    ));
    let input = last(pattern!(r"\b(prompts?|inputs?|messages?|conversation|request|total|keep|current|count)\b"));
    let output = last(pattern!(r"\b(output|completion|generat\w+)\b"));
    match () {
        _ if output.is_some() && input.is_none() && !compared && output > limit && output > sent => Meaning::Output,
        _ if sent > limit || limit.is_some() && clause.contains("current context") && !compared => Meaning::Size,
        _ if limit.is_some() || compared => Meaning::Limit,
        _ if input.is_some() => Meaning::Size,
        _ => Meaning::Unknown,
    }
}

/// What the first telling word after a number says that it is.
fn trailing(words: &[&str], more_follow: bool) -> Option<Meaning> {
    let filler = ["token", "tokens", "in", "of", "for", "from", "the", "your", "text", "tool", "reserved", "were"];
    let at = words.iter().position(|word| !filler.contains(word))?;
    let meaning = match words[at] {
        "characters" | "chars" | "bytes" | "kb" | "mb" | "words" | "images" | "bad" => return Some(Meaning::Other),
        "too" if words.get(at + 1) == Some(&"many") => return Some(Meaning::Other),
        "messages" if at == 0 => return Some(Meaning::Other),
        "output" | "completion" | "new" | "generation" | "response" => Meaning::Output,
        "input" | "inputs" | "prompt" | "messages" | "functions" | "requested" | "provided" | "given" | "sent" => {
            Meaning::Size
        }
        "max" | "maximum" | "limit" | "context" | "window" | "allowed" | "available" => Meaning::Limit,
        _ => return None,
    };
    // In "prompt 9000 max 8192", the word belongs to the next number.
    let ends = |word: &&str| matches!(*word, "." | "," | ";" | ")" | "(" | "+" | "and" | "plus" | "but" | "exceeds");
    (!more_follow || words[at..].iter().any(ends)).then_some(meaning)
}
