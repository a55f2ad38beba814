//! The fields that records of many logs have.

use chrono::{DateTime, FixedOffset};
use serde_json::{json, value::RawValue};

use super::source::RecordFault;
use crate::model::{
    Usage,
    json::{self, Object},
};

pub(super) fn object<'a>(owner: &'a Object, key: &str) -> Result<Object<'a>, RecordFault> {
    Ok(owner.get(key).and_then(Object::parse).ok_or_else(|| format!("the record needs an object `{key}`"))?)
}

/// The objects of a list. A list that is absent is empty.
pub(super) fn objects<'a>(owner: &'a Object, key: &str) -> Result<Vec<Object<'a>>, RecordFault> {
    let Some(list) = owner.get(key) else { return Ok(Vec::new()) };
    let objects = json::array(list).and_then(|items| items.into_iter().map(Object::parse).collect());
    Ok(objects.ok_or_else(|| format!("`{key}` must be an array of objects"))?)
}

pub(super) fn string(owner: &Object, key: &str) -> Result<String, RecordFault> {
    Ok(owner.string(key).ok_or_else(|| format!("the record needs a string `{key}`"))?)
}

/// The value at the end of a path through nested objects.
pub(super) fn at<'a>(owner: &'a Object, path: &[&str]) -> Option<&'a RawValue> {
    let (first, rest) = path.split_first()?;
    inside(owner.get(first)?, rest)
}

/// The same, from a value that has not been parsed.
pub(super) fn inside<'a>(value: &'a RawValue, path: &[&str]) -> Option<&'a RawValue> {
    let field = |value: &'a RawValue, key: &&str| json::fields(value.get())?.get(*key).copied();
    path.iter().try_fold(value, field).filter(|value| value.get() != "null")
}

pub(super) fn string_at(owner: &Object, path: &[&str]) -> Option<String> {
    json::string(at(owner, path)?)
}

pub(super) fn number_at(owner: &Object, path: &[&str]) -> Option<u64> {
    at(owner, path)?.get().parse().ok()
}

/// A record's `timestamp`, in milliseconds since 1970.
pub(super) fn time_ms(record: &Object) -> Result<Option<u64>, RecordFault> {
    let Some(value) = record.get("timestamp") else { return Ok(None) };
    let time = json::string(value).and_then(|text| text.parse::<DateTime<FixedOffset>>().ok());
    let millis = time.and_then(|time| time.timestamp_millis().try_into().ok());
    Ok(Some(millis.ok_or("`timestamp` must be a time with its zone, such as 2026-01-31T09:30:00.000Z")?))
}

/// A provider's own usage object. Agents log zeros for a call that reported nothing.
pub(super) fn usage(value: &RawValue) -> Option<Usage> {
    Usage::from_json(&serde_json::from_str(value.get()).ok()?).filter(|usage| usage.prompt_tokens > 0)
}

/// Usage as an agent keeps it that counts each token of the prompt under one heading.
pub(super) struct SplitUsage {
    pub(super) uncached: Option<u64>,
    pub(super) cache_read: Option<u64>,
    pub(super) cache_written: Option<u64>,
    pub(super) output: Option<u64>,
}

impl SplitUsage {
    pub(super) fn usage(self) -> Option<Usage> {
        usage(&json::raw(&json!({
            "input_tokens": self.uncached,
            "cache_read_input_tokens": self.cache_read,
            "cache_creation_input_tokens": self.cache_written,
            "output_tokens": self.output,
        })))
    }
}

/// Whether `text` starts as one of the texts that an agent adds in the user's name.
pub(super) fn opens_with(text: &str, openings: &[&str]) -> bool {
    openings.iter().any(|opening| text.trim_start().starts_with(opening))
}
