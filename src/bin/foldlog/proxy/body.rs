//! A JSON body, split into its fields and its list of messages in one pass, with no text copied.

use std::{borrow::Cow, fmt};

use indexmap::IndexMap;
use serde::{
    Deserializer, Serialize,
    de::{DeserializeOwned, MapAccess, Visitor},
};
use serde_json::value::{RawValue, to_raw_value};

/// The fields of an object, in order and unparsed.
#[derive(Clone, Default, Serialize)]
pub struct Fields<'a>(IndexMap<String, Cow<'a, RawValue>>);

impl<'a> Fields<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        let fields: IndexMap<String, &RawValue> = serde_json::from_str(json)?;
        Ok(Self(fields.into_iter().map(|(name, value)| (name, Cow::Borrowed(value))).collect()))
    }

    /// A null counts as absent.
    pub fn get(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(|value| &**value).filter(|value| value.get() != "null")
    }

    /// A field's value, if it is of this type.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.get(name)?.get()).ok()
    }

    /// Sets a field, or removes it.
    pub fn set(&mut self, name: &str, value: Option<impl Serialize>) {
        match value.and_then(|value| to_raw_value(&value).ok()) {
            Some(value) => self.0.insert(name.into(), Cow::Owned(value)),
            None => self.0.shift_remove(name),
        };
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), &**value)).filter(|(_, value)| value.get() != "null")
    }
}

/// A request that has a list of messages.
#[derive(Default)]
pub struct Body<'a> {
    /// All but the list.
    pub fields: Fields<'a>,
    pub entries: Vec<&'a RawValue>,
    /// The length of its JSON.
    pub bytes: usize,
}

impl<'a> Body<'a> {
    /// `None` unless `json` is an object whose field `list` has entries.
    pub fn parse(json: &'a str, list: &str) -> Option<Self> {
        let mut reader = serde_json::Deserializer::from_str(json.trim_start_matches('\u{feff}'));
        let body = reader.deserialize_map(Split { list }).ok()?;
        reader.end().ok()?;
        Some(Self { bytes: json.len(), ..body }).filter(|body| !body.entries.is_empty())
    }

    pub fn tools(&self) -> Vec<&RawValue> {
        self.fields.get("tools").and_then(|tools| serde_json::from_str(tools.get()).ok()).unwrap_or_default()
    }
}

struct Split<'k> {
    list: &'k str,
}

impl<'a> Visitor<'a> for Split<'_> {
    type Value = Body<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Body<'a>, M::Error> {
        let mut body = Body::default();
        while let Some(name) = map.next_key::<String>()? {
            if name == self.list {
                body.entries = map.next_value()?;
            } else {
                body.fields.0.insert(name, Cow::Borrowed(map.next_value()?));
            }
        }
        Ok(body)
    }
}
