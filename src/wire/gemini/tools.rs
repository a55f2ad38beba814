//! Gemini's tool definitions, each of which lists any number of functions.

use serde_json::{Value, value::RawValue};

use super::content::{field, key_in};
use crate::{
    model::json::{self, Object, Raw},
    wire::tool::Tool,
};

const FUNCTIONS: &str = "functionDeclarations";

pub(super) fn read(definition: &Object) -> Option<Vec<Tool>> {
    // Every other form's definitions have one of these.
    if definition.get("type").or(definition.get("name")).is_some() {
        return None;
    }
    let read = |json: &RawValue| {
        let function = Object::parse(json)?;
        let converted = function.get("parameters").and_then(json_schema);
        Tool::function(&function, field(&function, "parametersJsonSchema").or(converted.as_deref()))
    };
    Some(functions_of(definition).into_iter().filter_map(read).collect())
}

pub(super) fn write(tool: &Tool) -> Raw {
    json::raw(&Object::default().with(FUNCTIONS, &[tool.write(Object::default(), "parametersJsonSchema")]))
}

/// Moves all functions into the first definition that has any. Vertex refuses two such definitions.
pub(super) fn joined(definitions: Vec<Raw>) -> Vec<Raw> {
    let objects: Vec<_> = definitions.iter().filter_map(|definition| Object::parse(definition)).collect();
    let mut functions = Some(objects.iter().flat_map(functions_of).collect::<Vec<_>>());
    let mut joined = Vec::new();
    for object in &objects {
        let key = key_in(object, FUNCTIONS);
        let rest = match object.get(&key).and_then(|_| functions.take()) {
            Some(functions) => object.clone().with(&key, &functions),
            None => object.clone().without(&key),
        };
        if rest.keys().next().is_some() {
            joined.push(json::raw(&rest));
        }
    }
    joined
}

fn functions_of<'a>(definition: &'a Object) -> Vec<&'a RawValue> {
    field(definition, FUNCTIONS).and_then(json::array).unwrap_or_default()
}

/// Turns the OpenAPI schema of `parameters` into a JSON Schema.
fn json_schema(parameters: &RawValue) -> Option<Raw> {
    let mut schema = serde_json::from_str(parameters.get()).ok()?;
    convert(&mut schema);
    Some(json::raw(&schema))
}

fn convert(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    fields.shift_remove("propertyOrdering");
    fields.retain(|_, value| !value.is_null());
    let nullable = fields.shift_remove("nullable").is_some_and(|nullable| nullable == true);
    for (key, value) in fields {
        match (key.as_str(), &mut *value) {
            ("type", Value::String(name)) if nullable => *value = vec![name.to_lowercase(), "null".into()].into(),
            ("type", Value::String(name)) => name.make_ascii_lowercase(),
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(convert),
            ("anyOf", Value::Array(choices)) => choices.iter_mut().for_each(convert),
            ("items", items) => convert(items),
            // Google writes 64-bit numbers as strings.
            (_, Value::String(text)) if key.starts_with("min") || key.starts_with("max") => {
                *value = text.parse::<u64>().map_or_else(|_| text.as_str().into(), Value::from);
            }
            _ => {}
        }
    }
}
