//! Tool definitions, apart from how a form writes them.

use serde_json::{json, value::RawValue};

use super::{Form, form};
use crate::model::{
    Api,
    json::{self, Object, Raw},
};

/// A function that a model can call.
pub(crate) struct Tool {
    pub(super) name: String,
    pub(super) description: Option<String>,
    /// The JSON Schema of its arguments, which are an object.
    pub(super) schema: Raw,
}

impl Tool {
    /// Reads the `name` and `description` of a definition whose arguments have this schema.
    pub(super) fn function(definition: &Object, schema: Option<&RawValue>) -> Option<Self> {
        let schema = schema.and_then(Object::parse).unwrap_or_else(|| Object::default().with("properties", &json!({})));
        // Anthropic refuses a schema that does not say that it is of an object.
        let schema = json::raw(&schema.with("type", "object"));
        Some(Self { name: definition.string("name")?, description: definition.string("description"), schema })
    }

    /// A tool that takes free text, as a function of one string.
    pub(super) fn free_text(definition: &Object) -> Option<Self> {
        let format = definition.object("format").unwrap_or_default();
        let grammar = format.object("grammar").as_ref().unwrap_or(&format).string("definition");
        let description = match grammar {
            Some(grammar) => format!("The tool's whole input, in this grammar:\n{grammar}"),
            None => "The tool's whole input.".into(),
        };
        let input = json!({ "type": "string", "description": description });
        let schema = json!({ "type": "object", "properties": { "input": input }, "required": ["input"] });
        Self::function(definition, Some(&json::raw(&schema)))
    }

    /// `start`, then its name and description, and its schema under `schema_key`.
    pub(super) fn write<'a>(&self, start: Object<'a>, schema_key: &str) -> Object<'a> {
        let named = start.with("name", &self.name).with_some("description", self.description.as_ref());
        named.with(schema_key, &self.schema)
    }
}

/// The form that a definition is in, and its functions.
pub(super) fn read(definition: &RawValue) -> Option<(&'static dyn Form, Vec<Tool>)> {
    let definition = Object::parse(definition)?;
    form::all().find_map(|form| Some((form, form.read_tools(&definition)?)))
}

/// A definition without what it defers, or `None` if that is all of it.
pub(super) fn loaded(definition: &RawValue) -> Option<Raw> {
    let object = Object::parse(definition).unwrap_or_default();
    let is_deferred = |object: &Object| object.is_true("defer_loading");
    if is_deferred(&object) || object.object("function").as_ref().is_some_and(is_deferred) {
        return None;
    }
    // A namespace of OpenAI's defers its tools one by one.
    let members = object.list("tools");
    let loaded: Vec<_> = members.iter().filter(|tool| !Object::parse(tool).as_ref().is_some_and(is_deferred)).collect();
    if loaded.len() == members.len() {
        return Some(definition.to_owned());
    }
    Some(json::raw(&object.clone().with("tools", &loaded)))
}

/// The names by which the model calls what a definition defines.
pub(super) fn names(definition: &RawValue) -> Vec<String> {
    let own = Object::parse(definition).and_then(|definition| definition.string("name"));
    match own {
        Some(name) => vec![name],
        None => read(definition).into_iter().flat_map(|(_, tools)| tools).map(|tool| tool.name).collect(),
    }
}

/// The definition of a function in one form.
pub(crate) fn function_definition(api: Api, name: &str, description: &str, schema: &serde_json::Value) -> Raw {
    let named = Object::default().with("name", name).with("description", description);
    let tool = Tool::function(&named, Some(&json::raw(schema))).expect("it has a name");
    form(api).write_tool(&tool)
}
