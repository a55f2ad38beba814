//! Settings from TOML, YAML and JSON.

use std::{fs::File, io::Read, path::Path};

use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;

use super::{Settings, SettingsError};
use crate::limits;

impl Settings {
    /// Reads a `.toml`, `.yaml`, `.yml` or `.json` file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, SettingsError> {
        let path = path.as_ref();
        let parse = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some("toml") => Self::from_toml,
            Some("yaml" | "yml") => Self::from_yaml,
            Some("json") => Self::from_json,
            _ => return Err(unreadable("the file's name must end in .toml, .yaml, .yml or .json")),
        };
        let mut text = String::new();
        let most = limits::SETTINGS_BYTES.max as u64 + 1;
        File::open(path).and_then(|file| file.take(most).read_to_string(&mut text)).map_err(unreadable)?;
        parse(&text)
    }

    /// Reads TOML.
    pub fn from_toml(text: &str) -> Result<Self, SettingsError> {
        read(text, |text| toml::from_str(text).map_err(unreadable))
    }

    /// Reads YAML.
    pub fn from_yaml(text: &str) -> Result<Self, SettingsError> {
        read(text, |text| serde_saphyr::from_str(text).map_err(unreadable))
    }

    /// Reads JSON.
    pub fn from_json(text: &str) -> Result<Self, SettingsError> {
        read(text, |text| serde_json::from_str(text).map_err(unreadable))
    }
}

fn unreadable(cause: impl ToString) -> SettingsError {
    SettingsError::Unreadable(cause.to_string())
}

fn read(text: &str, parse: impl FnOnce(&str) -> Result<Value, SettingsError>) -> Result<Settings, SettingsError> {
    limits::SETTINGS_BYTES.check(text.len()).map_err(unreadable)?;
    let text = text.trim_start_matches('\u{feff}');
    let settings = match if text.trim().is_empty() { Value::Null } else { parse(text)? } {
        Value::Null => Settings::default(),
        table @ Value::Object(_) => serde_path_to_error::deserialize(table).map_err(|error| {
            SettingsError::Invalid { key: error.path().to_string(), reason: error.inner().to_string() }
        })?,
        _ => return Err(unreadable("expected a table of names and values")),
    };
    settings.validate()?;
    Ok(settings)
}

pub(super) fn ratio_or_off<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Bool(false) => Ok(None),
        Value::Number(ratio) => Ok(ratio.as_f64()),
        _ => Err(D::Error::custom("expected a ratio, or false for off")),
    }
}
