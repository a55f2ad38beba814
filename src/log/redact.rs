//! Removing a text from events.
//!
//! It works on an event's JSON, so that every kind of event and every wire form is covered, also those
//! that are added later.

use std::{borrow::Cow, fmt::Write};

use regex::{NoExpand, Regex, RegexBuilder};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::Event;
use crate::{
    limits,
    model::{Error, Seq, json, text::pattern},
};

/// What takes the text's place.
const MARK: &str = "[redacted]";
/// Room for the pattern of the longest text, in which each letter has several spellings.
const PATTERN_BYTES: usize = 64 << 20;

/// Fields that say what something is, or tie one thing to another. With the mark in one of them, a provider
/// would refuse the request or the event could not be read.
#[rustfmt::skip]
const FIXED: &[&str] = &[
    "type", "role", "name", "status", "id", "call_id", "tool_call_id", "tool_use_id", "media_type", "mimeType",
    "signature", "thoughtSignature", "thought_signature", "encrypted_content",
    "source", "remedy", "trigger", "outcome", "rewrite", "failure", "purpose", "api", "preset", "provider", "model",
    "speaker", "guidance", "about",
];
/// Fields that hold a call's arguments or its result as JSON, all of which is content: names and numbers too.
const CONTENT: &[&str] = &["arguments", "args", "input", "response"];

/// What a redaction did. It never holds the text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Redaction {
    /// The events that were changed.
    pub events: Vec<Seq>,
    /// How often the text was replaced in them.
    pub replaced: u64,
    /// How often it was left, in an id, a name, a signature or encoded data that a request needs as it is.
    pub left: u64,
}

/// Finds one text, however JSON has escaped it. It has no `Debug`, which would show the text.
#[derive(Clone)]
pub(crate) struct Redactor(Regex);

impl Redactor {
    /// White space round `text` is no part of it, and either kind of line ending matches the other.
    pub(crate) fn new(text: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
        limits::REDACTED_BYTES.check(text.len())?;
        if text.is_empty() {
            return Err(Error::EmptyText);
        }
        let letter = |letter| match letter {
            '\n' => format!("{}?{}", spellings('\r'), spellings('\n')),
            letter => spellings(letter),
        };
        let pattern: String = text.chars().map(letter).collect();
        let pattern = RegexBuilder::new(&pattern).size_limit(PATTERN_BYTES).build();
        Ok(Self(pattern.map_err(|_| limits::REDACTED_BYTES)?))
    }

    /// The event without the text, unless that changes nothing. What was done is added to `done`.
    pub(crate) fn event(&self, event: &Event, done: &mut Redaction) -> Result<Option<Event>, Error> {
        let json = json::raw(&event.kind);
        // A kind with no fields is only its name.
        if !json.get().starts_with('{') {
            return Ok(None);
        }
        let Cow::Owned(json) = self.json(json.get(), false, done) else { return Ok(None) };
        let kind = serde_json::from_str(&json).map_err(|_| Error::CannotRedact(event.seq))?;
        done.events.push(event.seq);
        Ok(Some(Event { kind, ..event.clone() }))
    }

    /// Valid JSON without the text. Every token that does not have it keeps its bytes.
    fn json<'a>(&self, json: &'a str, all_content: bool, done: &mut Redaction) -> Cow<'a, str> {
        if !self.0.is_match(json) {
            return json.into();
        }
        let tokens = pattern!(r#""(?:[^"\\]|\\.)*"|[\[\]{}]|-?[0-9][0-9.eE+-]*"#);
        let mut edited = String::new();
        let mut copied_up_to = 0;
        let mut field = "";
        // For each open array or object, whether all in it is content.
        let mut open: Vec<bool> = Vec::new();
        for found in tokens.find_iter(json) {
            let token = found.as_str();
            let is_content = open.last().copied().unwrap_or(all_content);
            let is_field_name = json[found.end()..].trim_start().starts_with(':');
            let replacement = match token {
                "{" | "[" => {
                    open.push(is_content || CONTENT.contains(&field));
                    None
                }
                "}" | "]" => {
                    open.pop();
                    field = "";
                    None
                }
                _ if is_content => self.token(token, "", done),
                _ if is_field_name => {
                    field = token.trim_matches('"');
                    None
                }
                _ if token.starts_with('"') => self.token(token, field, done),
                _ => None,
            };
            if let Some(text) = replacement {
                edited += &json[copied_up_to..found.start()];
                edited += json::raw(&text).get();
                copied_up_to = found.end();
            }
        }
        if copied_up_to == 0 { json.into() } else { (edited + &json[copied_up_to..]).into() }
    }

    /// The text that replaces a string or a number in this field, if it is to change.
    fn token(&self, token: &str, field: &str, done: &mut Redaction) -> Option<String> {
        if !self.0.is_match(token) {
            return None;
        }
        let text = json::string_or_json(serde_json::from_str::<&RawValue>(token).ok()?);
        let places = self.0.find_iter(&text).count() as u64;
        if FIXED.contains(&field) || is_encoded(field, &text) {
            done.left += places;
            return None;
        }
        // Arguments in a string must stay valid JSON.
        let edited = if CONTENT.contains(&field) && serde_json::from_str::<IgnoredAny>(&text).is_ok() {
            self.json(&text, true, done)
        } else {
            done.replaced += places;
            self.0.replace_all(&text, NoExpand(MARK))
        };
        (edited != text).then(|| edited.into_owned())
    }
}

/// A pattern for a letter as it is, or escaped any number of times.
fn spellings(letter: char) -> String {
    let mut pattern = format!("(?:{}|", regex::escape(letter.encode_utf8(&mut [0; 4])));
    for unit in letter.encode_utf16(&mut [0; 2]) {
        let _ = write!(pattern, r"\\+u(?i-u:{unit:04x})");
    }
    let short = match letter {
        '"' => r#"|\\+""#,
        '/' => r"|\\+/",
        '\\' => r"|\\+",
        '\n' => r"|\\+n",
        '\r' => r"|\\+r",
        '\t' => r"|\\+t",
        '\u{8}' => r"|\\+b",
        '\u{c}' => r"|\\+f",
        _ => "",
    };
    pattern + short + ")"
}

/// Whether it is an image or a file in base64, where a match is a matter of chance.
fn is_encoded(field: &str, text: &str) -> bool {
    match field {
        "data" => pattern!(r"^[A-Za-z0-9+/_=-]*$").is_match(text),
        "url" | "image_url" | "file_data" => pattern!(r"^data:[^,]*;base64,").is_match(text),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn redacted(text: &str, json: &str) -> (Value, Redaction) {
        let mut done = Redaction::default();
        let json = Redactor::new(text).unwrap().json(json, false, &mut done);
        (serde_json::from_str(&json).unwrap(), done)
    }

    #[test]
    fn a_text_is_found_however_often_it_was_escaped() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters: Vec<char> = "ab\"\\/\n\té𝄞.*$ ".chars().collect();
        for _ in 0..100 {
            let middle: String = (0..random.usize(1..8)).map(|_| random.choice(&letters).unwrap()).collect();
            let secret = format!("KEY{middle}END");
            let nested = |text: &str| {
                let inner = json!({ "command": format!("echo {}", json!(text)) }).to_string();
                json!({ "content": format!("<{text}>"), "arguments": inner, "output": inner })
            };
            let (json, done) = redacted(&secret, &nested(&secret).to_string());
            assert_eq!((json, done.replaced), (nested(MARK), 3), "{secret:?}");
        }
    }

    #[test]
    fn other_programs_escapes_and_line_endings_match() {
        let (json, _) = redacted("\u{feff}é/𝄞\r\nx\r\n", r#"["\u00E9\/\ud834\udd1e\nx", "é/𝄞\r\nx", "\\u00e9/𝄞\\nx"]"#);
        assert_eq!(json, json!([MARK, MARK, MARK]));
    }

    #[test]
    fn names_and_numbers_go_only_from_arguments() {
        let call = |pin: Value, name: &str| json!({ "tokens": 4711, "input": { "id": pin, name: true } });
        assert_eq!(redacted("4711", &call(json!(4711), "4711").to_string()).0, call(json!(MARK), MARK));
    }

    #[test]
    fn what_a_request_needs_is_left_and_counted() {
        let blocks = |text: &str| json!([{ "type": "text", "text": text }, { "data": "AAtextAA" }]);
        let (json, done) = redacted("text", &blocks("text").to_string());
        assert_eq!((json, done.replaced, done.left), (blocks(MARK), 1, 2));
    }

    #[test]
    fn the_longest_text_is_taken_and_a_blank_one_is_not() {
        assert!(Redactor::new(&"/".repeat(limits::REDACTED_BYTES.max)).is_ok());
        assert!(matches!(Redactor::new(" \n"), Err(Error::EmptyText)));
    }
}
