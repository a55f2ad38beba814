//! Finding a provider's own words in an error body.

use crate::model::text::pattern;
use serde_json::Value;

use crate::model::text;

/// An error says what it has to say early. What follows is a stack trace or an echo of the request.
const TEXT_CHARS: usize = 1500;
const MOST_TEXTS: usize = 16;
/// Gateways quote the upstream's body inside their own.
const MOST_QUOTINGS: usize = 4;

/// Fields that echo the request or the reply, or name things. Their words say nothing about the error.
const IGNORED: &[&str] = &[
    "content",
    "delta",
    "failed_generation",
    "flagged_input",
    "id",
    "input",
    "inputs",
    "instructions",
    "loc",
    "messages",
    "model",
    "object",
    "output",
    "param",
    "prompt",
    "provider",
    "provider_name",
    "request",
    "request_id",
    "text",
    "tools",
    "usage",
];

#[derive(Default)]
pub(super) struct ErrorBody {
    /// Texts that are meant for people.
    sentences: Vec<String>,
    /// All other strings, such as codes and types.
    labels: Vec<String>,
    /// Fields that hold a size or a wait, as `name: value`.
    figures: Vec<String>,
    /// An HTTP status given in a field.
    pub(super) status: Option<u16>,
}

impl ErrorBody {
    pub(super) fn read(body: &str) -> Self {
        let mut read = Self::default();
        let body = body.trim_start_matches('\u{feff}').trim();
        let events = pattern!(r"(?m)^(?:data|error): ?(.*)");
        // Of a whole stream, the error is at the end.
        let last = events.captures_iter(body).filter_map(|event| event.get(1)).map(|data| data.as_str().trim());
        match last.filter(|data| !matches!(*data, "" | "[DONE]")).last() {
            Some(data) if data.starts_with('{') && data.ends_with('}') => read.text(data, 0),
            _ if body.starts_with('<') => read.text(&pattern!(r"</?[a-zA-Z!][^>]*>").replace_all(body, " "), 0),
            _ => read.text(body, 0),
        }
        read
    }

    pub(super) fn message(&self) -> String {
        match (&self.sentences[..], &self.labels[..]) {
            ([], []) => "no reason given".into(),
            ([], labels) => labels.join(", "),
            (sentences, _) => sentences.join(": "),
        }
    }

    pub(super) fn has_code(&self, code: &str) -> bool {
        self.labels.iter().any(|label| label.eq_ignore_ascii_case(code))
    }

    pub(super) fn words(&self) -> String {
        [&self.sentences[..], &self.labels].concat().join(" ; ")
    }

    pub(super) fn words_and_figures(&self) -> String {
        [&self.sentences[..], &self.labels, &self.figures].concat().join(" ; ")
    }

    /// Takes in a text that may be, or may quote, JSON.
    fn text(&mut self, text: &str, quotings: usize) {
        let start = pattern!(r#"(?:\[\s*)?\{\s*""#).find(text).filter(|_| quotings < MOST_QUOTINGS);
        if let Some((before, rest)) = start.map(|start| text.split_at(start.start())) {
            let mut values = serde_json::Deserializer::from_str(rest).into_iter();
            if let Some(Ok(value)) = values.next() {
                keep(&mut self.sentences, before);
                self.field("", &value, quotings + 1);
                return keep(&mut self.sentences, &rest[values.byte_offset()..]);
            }
        }
        keep(&mut self.sentences, text);
    }

    fn field(&mut self, key: &str, value: &Value, quotings: usize) {
        let scalar = || value.as_str().map_or_else(|| value.to_string(), String::from);
        match value {
            Value::Object(fields) => {
                for (key, value) in fields.iter().filter(|(key, _)| !IGNORED.contains(&key.as_str())) {
                    self.field(key, value, quotings);
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.field(key, item, quotings)),
            Value::Null | Value::Bool(_) => {}
            _ if value.is_number() || pattern!(r"^[0-9.]+m?s?$").is_match(&scalar()) => {
                if pattern!(r"(?i)code|status").is_match(key) {
                    self.status = self.status.or(scalar().parse().ok().filter(|status| (400..600).contains(status)));
                } else if pattern!(r"(?i)token|ctx|context|limit|max|len|requested|actual|retry").is_match(key) {
                    keep(&mut self.figures, &format!("{key}: {}", scalar()));
                }
            }
            Value::String(text) if pattern!(r"(?i)^(error|raw|body)$|message$|msg$|detail|descr").is_match(key) => {
                self.text(text, quotings);
            }
            _ => keep(&mut self.labels, &scalar()),
        }
    }
}

fn keep(texts: &mut Vec<String>, text: &str) {
    if texts.len() < MOST_TEXTS {
        let text = text::brief(text.trim(), TEXT_CHARS);
        if text.contains(char::is_alphanumeric) && !texts.contains(&text) {
            texts.push(text);
        }
    }
}
