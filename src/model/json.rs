//! JSON that is read and edited one level at a time, so that all the rest keeps its bytes.

use std::{borrow::Cow, fmt};

use serde::{Deserializer, Serialize, de::Visitor};
use serde_json::value::RawValue;

use super::{MessageError, hash::OrderedMap};
use crate::limits;

pub(crate) type Raw = Box<RawValue>;

/// The JSON text of a value made of strings, numbers, lists and string-keyed maps.
pub(crate) fn raw(value: &(impl Serialize + ?Sized)) -> Raw {
    serde_json::value::to_raw_value(value).expect("such values always serialize")
}

/// The levels that a message puts round a call's arguments, with room to spare.
const LEVELS_ROUND_ARGUMENTS: usize = 8;

/// Checks `json` against the limits and removes the white space between its tokens. Escapes,
/// numbers and key order stay as written, which a round trip through a parser would not give.
pub(crate) fn compact(json: &str) -> Result<Raw, MessageError> {
    compact_at(json, 0)
}

/// As [`compact`], for arguments that will be put inside a message.
pub(crate) fn compact_to_embed(json: &str) -> Result<Raw, MessageError> {
    compact_at(json, LEVELS_ROUND_ARGUMENTS)
}

fn compact_at(json: &str, level: usize) -> Result<Raw, MessageError> {
    limits::MESSAGE_BYTES.check(json.len())?;
    let valid: &RawValue = serde_json::from_str(json)?;
    let JsonScan { compacted, depth } = scan(valid.get());
    limits::JSON_DEPTH.check(level + depth)?;
    match compacted {
        Cow::Borrowed(_) => Ok(valid.to_owned()),
        Cow::Owned(json) => Ok(RawValue::from_string(json)?),
    }
}

/// Valid JSON without the white space between its tokens.
pub(crate) fn without_spaces(json: &str) -> Cow<'_, str> {
    scan(json).compacted
}

struct JsonScan<'a> {
    /// The JSON without the white space between its tokens.
    compacted: Cow<'a, str>,
    /// How deeply it is nested.
    depth: usize,
}

/// `json` must be valid.
fn scan(json: &str) -> JsonScan<'_> {
    let mut kept = String::new();
    let mut kept_up_to = 0;
    let mut depth = 0;
    let mut deepest = 0;
    for (at, byte) in outside_strings(json) {
        match byte {
            b'{' | b'[' => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b'}' | b']' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                kept.push_str(&json[kept_up_to..at]);
                kept_up_to = at + 1;
            }
            _ => {}
        }
    }
    let compacted = if kept_up_to == 0 { json.into() } else { (kept + &json[kept_up_to..]).into() };
    JsonScan { compacted, depth: deepest }
}

/// Whether the arrays and objects in `json` have more than about `most` entries in all. It sets no memory aside.
#[cfg(feature = "proxy")]
pub(crate) fn has_more_entries(json: &str, most: usize) -> bool {
    const BEFORE_ENTRY: [u8; 3] = *b",[{";
    // Counting those in strings too is far quicker, and nearly always settles it.
    BEFORE_ENTRY.iter().map(|sign| memchr::memchr_iter(*sign, json.as_bytes()).count()).sum::<usize>() > most
        && outside_strings(json).filter(|(_, byte)| BEFORE_ENTRY.contains(byte)).nth(most).is_some()
}

/// The bytes of `json` with their positions. Of a string it has only the opening quote.
fn outside_strings(json: &str) -> impl Iterator<Item = (usize, u8)> {
    let bytes = json.as_bytes();
    let is_escaped = |quote: usize| bytes[..quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    let mut next = 0;
    std::iter::from_fn(move || {
        let (at, byte) = (next, *bytes.get(next)?);
        next += 1;
        if byte == b'"' {
            let mut quotes = memchr::memchr_iter(b'"', &bytes[next..]).map(|offset| at + 1 + offset);
            next = quotes.find(|quote| !is_escaped(*quote)).map_or(bytes.len(), |closing| closing + 1);
        }
        Some((at, byte))
    })
}

/// The text of a JSON string. Half a surrogate pair, which programs that cut text by UTF-16 units
/// leave behind, reads as replacement characters.
pub(crate) fn string(value: &RawValue) -> Option<String> {
    struct Lossy;
    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into(), String::from))
        }
    }
    value.get().starts_with('"').then(|| value.deserialize_bytes(Lossy).ok())?
}

/// The text of a JSON string, or the JSON of any other value.
pub(crate) fn string_or_json(value: &RawValue) -> String {
    string(value).unwrap_or_else(|| value.get().into())
}

/// The fields of one JSON object, each a slice of its text.
pub(crate) type Fields<'a> = OrderedMap<String, &'a RawValue>;

pub(crate) fn fields(json: &str) -> Option<Fields<'_>> {
    serde_json::from_str(json).ok()
}

pub(crate) fn array(value: &RawValue) -> Option<Vec<&RawValue>> {
    // The parser would spend time on describing any other value.
    value.get().starts_with('[').then(|| serde_json::from_str(value.get()).ok())?
}

/// The entries of an array, or any other value alone.
pub(crate) fn one_or_many(value: &RawValue) -> Vec<&RawValue> {
    array(value).unwrap_or_else(|| vec![value])
}

/// The fields of one JSON object, in order and unparsed.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Object<'a>(OrderedMap<String, Cow<'a, RawValue>>);

impl<'a> Object<'a> {
    pub(crate) fn parse(value: &'a RawValue) -> Option<Self> {
        fields(value.get()).map(Self::of)
    }

    pub(crate) fn of(fields: Fields<'a>) -> Self {
        Self(fields.into_iter().map(|(key, value)| (key, Cow::Borrowed(value))).collect())
    }

    /// A field's value. Null counts as absent, as it does for providers.
    pub(crate) fn get(&self, key: &str) -> Option<&RawValue> {
        self.0.get(key).map(|value| &**value).filter(|value| value.get() != "null")
    }

    /// A field's value as a slice of the text that the object was parsed from.
    pub(crate) fn borrowed(&self, key: &str) -> Option<&'a RawValue> {
        if let Cow::Borrowed(value) = self.0.get(key)? { Some(value) } else { None }
    }

    /// Whether the field is there, even as null.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(crate) fn string(&self, key: &str) -> Option<String> {
        string(self.get(key)?)
    }

    /// A small field, parsed. One that is absent is null.
    pub(crate) fn value(&self, key: &str) -> serde_json::Value {
        self.get(key).and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default()
    }

    pub(crate) fn object(&self, key: &str) -> Option<Object<'_>> {
        Object::parse(self.get(key)?)
    }

    /// The entries of a field that is an array. Any other field has none.
    pub(crate) fn list(&self, key: &str) -> Vec<&RawValue> {
        self.get(key).and_then(array).unwrap_or_default()
    }

    pub(crate) fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|flag| flag.get() == "true")
    }

    /// Its keys, with those whose value is null.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Sets a field if there is a value for it.
    pub(crate) fn with_some(self, key: &str, value: Option<impl Serialize>) -> Self {
        match value {
            Some(value) => self.with(key, &value),
            None => self,
        }
    }

    /// Adds the fields of `other`, which replace those of the same name.
    pub(crate) fn merged(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub(crate) fn with(mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.0.insert(key.into(), Cow::Owned(raw(value)));
        self
    }

    pub(crate) fn without(mut self, key: &str) -> Self {
        self.0.shift_remove(key);
        self
    }
}

/// JSON text that is embedded as it is in JSON, and stored as a string in binary formats.
#[derive(Clone, Debug)]
pub(crate) struct Text(pub(crate) Raw);

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Serialize for Text {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.0.serialize(serializer)
        } else {
            serializer.serialize_str(self.0.get())
        }
    }
}

impl<'de> serde::Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = if deserializer.is_human_readable() {
            compact(Raw::deserialize(deserializer)?.get())
        } else {
            RawValue::from_string(String::deserialize(deserializer)?).map_err(Into::into)
        };
        json.map(Self).map_err(serde::de::Error::custom)
    }
}
