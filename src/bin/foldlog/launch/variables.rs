//! The variables as an agent will see them, once it has read its own files.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// Tells a `run` inside another which variables the outer one has changed.
const CHANGES_VARIABLE: &str = "FOLDLOG_CHANGED";

pub type Values = BTreeMap<String, String>;

/// Variables from one source.
pub struct Layer {
    /// The file that sets them. `None` for the environment.
    pub file: Option<PathBuf>,
    pub values: Values,
    /// Why the agent may not take these values, if that is not certain.
    pub doubt: Option<&'static str>,
}

impl Layer {
    pub fn of_file(file: &Path, values: Values, doubt: Option<&'static str>) -> Self {
        Self { file: Some(file.into()), values, doubt }
    }
}

/// A variable that `run` has set.
#[derive(Deserialize, Serialize)]
pub struct VariableChange {
    pub given: String,
    /// What it must be to reach the same place with no proxy. `None` for unset.
    pub without_proxy: Option<String>,
}

pub struct Variables {
    /// The first that has a variable decides it.
    layers: Vec<Layer>,
    /// How to undo the changes of an outer `run`, whose proxy would fold a second time and may end first.
    pub undone: BTreeMap<String, Option<String>>,
    pub changes: BTreeMap<String, VariableChange>,
}

impl Variables {
    pub fn of_this_process() -> Self {
        let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let mut values: Values = env::vars_os().filter_map(as_text).collect();
        let outer = values.get(CHANGES_VARIABLE).and_then(|json| serde_json::from_str(json).ok());
        let outer: BTreeMap<String, VariableChange> = outer.unwrap_or_default();
        let still_as_given = outer.into_iter().filter(|(name, change)| values.get(name) == Some(&change.given));
        let mut undone: BTreeMap<_, _> = still_as_given.map(|(name, change)| (name, change.without_proxy)).collect();
        undone.insert(CHANGES_VARIABLE.into(), None);
        for (name, value) in &undone {
            match value {
                Some(value) => values.insert(name.clone(), value.clone()),
                None => values.remove(name),
            };
        }
        Self { layers: vec![Layer { file: None, values, doubt: None }], undone, changes: BTreeMap::new() }
    }

    /// Adds variables that override all that are known so far.
    pub fn add_above(&mut self, layer: Layer) {
        self.layers.insert(0, layer);
    }

    /// Adds variables that count only where no other is set.
    pub fn add_below(&mut self, layer: Layer) {
        self.layers.push(layer);
    }

    /// The layer that decides a variable.
    pub fn source(&self, name: &str) -> Option<&Layer> {
        self.layers.iter().find(|layer| layer.values.contains_key(name))
    }

    /// A variable's value by the layers that are not in doubt. A blank value is none.
    pub fn certain(&self, name: &str) -> Option<String> {
        let mut layers = self.layers.iter().filter(|layer| layer.doubt.is_none());
        layers.find_map(|layer| layer.values.get(name)).filter(|value| !value.trim().is_empty()).cloned()
    }

    /// A variable's value in the environment, whatever a file says.
    pub fn exported(&self, name: &str) -> Option<String> {
        self.layers.iter().find(|layer| layer.file.is_none())?.values.get(name).cloned()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.layers.iter().flat_map(|layer| layer.values.keys()).map(String::as_str)
    }

    /// Each variable to set for the command, or with `None` to remove. Later ones override earlier ones.
    pub fn for_command(&self) -> Vec<(String, Option<String>)> {
        let given = self.changes.iter().map(|(name, change)| (name.clone(), Some(change.given.clone())));
        let record = serde_json::to_string(&self.changes).ok().filter(|_| !self.changes.is_empty());
        self.undone.clone().into_iter().chain(given).chain([(CHANGES_VARIABLE.into(), record)]).collect()
    }
}
