//! What a header's tools require of their calls.

use std::collections::HashMap;

use super::{Header, tool};
use crate::model::json::{self, Object};

/// The required arguments of each tool, by its name. They are `None` for a tool that the provider defines.
#[derive(Default)]
pub(crate) struct Schemas(HashMap<String, Option<Vec<String>>>);

impl Schemas {
    pub(crate) fn defines(&self, tool: &str) -> bool {
        self.0.contains_key(tool)
    }

    /// Whether a call without this argument would be, or might be, against the tool's definition.
    pub(crate) fn requires(&self, tool: &str, argument: &str) -> bool {
        match self.0.get(tool) {
            Some(Some(required)) => required.iter().any(|name| name == argument),
            Some(None) => true,
            None => false,
        }
    }
}

impl Header {
    pub(crate) fn schemas(&self) -> Schemas {
        let mut schemas = HashMap::new();
        for definition in self.all_tools() {
            schemas.extend(tool::names(&definition.0).into_iter().map(|name| (name, None)));
            for tool in tool::read(&definition.0).into_iter().flat_map(|(_, tools)| tools) {
                let schema = Object::parse(&tool.schema).unwrap_or_default();
                let required = schema.list("required").into_iter().filter_map(json::string).collect();
                schemas.insert(tool.name, Some(required));
            }
        }
        Schemas(schemas)
    }
}
