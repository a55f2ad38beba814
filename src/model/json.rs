//! JSON that is read and edited one level at a time, so that all the rest keeps its bytes.

use std::{borrow::Cow, fmt};

use indexmap::IndexMap;
use serde::{Deserializer, Serialize, de::Visitor};
use serde_json::value::RawValue;

use crate::{limits, model::MessageError};

pub(crate) type Raw = Box<RawValue>;

/// The JSON text of a value made of strings, numbers, lists and string-keyed maps.
pub(crate) fn raw(value: &(impl Serialize + ?Sized)) -> Raw {
    serde_json::value::to_raw_value(value).expect("such values always serialize")
}

/// Checks `json` against the limits and removes the white space between its tokens. Escapes,
/// numbers and key order stay as written, which a round trip through a parser would not give.
pub(crate) fn compact(json: &str) -> Result<Raw, MessageError> {
    limits::MESSAGE_BYTES.check(json.len())?;
    let valid: &RawValue = serde_json::from_str(json)?;
    let json = valid.get();
    let (mut kept, mut from, mut depth) = (String::new(), 0, 0);
    let mut bytes = json.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => {
                while let Some((_, b'\\')) = bytes.find(|(_, byte)| matches!(byte, b'"' | b'\\')) {
                    bytes.next();
                }
            }
            b'{' | b'[' => {
                depth += 1;
                limits::JSON_DEPTH.check(depth)?;
            }
            b'}' | b']' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                kept.push_str(&json[from..at]);
                from = at + 1;
            }
            _ => {}
        }
    }
    match from {
        0 => Ok(valid.to_owned()),
        _ => Ok(RawValue::from_string(kept + &json[from..])?),
    }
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

pub(crate) fn array(value: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(value.get()).ok()
}

/// The fields of one JSON object, in order and unparsed.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Object<'a>(IndexMap<String, Cow<'a, RawValue>>);

impl<'a> Object<'a> {
    pub(crate) fn parse(value: &'a RawValue) -> Option<Self> {
        let fields: IndexMap<String, &RawValue> = serde_json::from_str(value.get()).ok()?;
        Some(Self(fields.into_iter().map(|(key, value)| (key, Cow::Borrowed(value))).collect()))
    }

    /// A field's value. Null counts as absent, as it does for providers.
    pub(crate) fn get(&self, key: &str) -> Option<&RawValue> {
        self.0.get(key).map(|value| &**value).filter(|value| value.get() != "null")
    }

    /// Whether the field is there, even as null.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(crate) fn string(&self, key: &str) -> Option<String> {
        string(self.get(key)?)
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
        match serializer.is_human_readable() {
            true => self.0.serialize(serializer),
            false => serializer.serialize_str(self.0.get()),
        }
    }
}

impl<'de> serde::Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = match deserializer.is_human_readable() {
            true => compact(Raw::deserialize(deserializer)?.get()),
            false => RawValue::from_string(String::deserialize(deserializer)?).map_err(Into::into),
        };
        json.map(Self).map_err(serde::de::Error::custom)
    }
}
