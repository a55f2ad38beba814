//! Knows the calls and results of frameworks whose messages are in none of the wire forms.

use super::{Message, Part, part::shape};
use crate::model::{MessageError, json::Object};

/// What such a block is called, without case and punctuation. Another unknown block may be a provider's new one.
const KINDS: [&str; 8] = [
    "toolcall",
    "tooluse",
    "toolresult",
    "toolreturn",
    "toolresponse",
    "functioncall",
    "functionresult",
    "functionresponse",
];

impl Message {
    /// Refuses a message with a call or a result that was not read as one, and that no provider would read either.
    pub(crate) fn check_not_foreign(&self) -> Result<(), MessageError> {
        // Nearly all messages name no such kind beyond the calls and results that were read.
        let suspects = crate::model::text::pattern!(
            r#"(?i)"(?:tool|function)[-_]?(?:call|use|result|return|response)"|"function":\{"#
        );
        if suspects.find_iter(self.json()).count() <= self.call_ids().len() + self.result_ids().len() {
            return Ok(());
        }
        let unknown = self.parts().into_iter().filter_map(|part| match part {
            Part::Block(super::Block::Other(json)) => foreign_kind(&json),
            _ => None,
        });
        match unknown.into_iter().next() {
            Some(kind) => Err(shape(format!("a block of the kind `{kind}` is in none of the four wire forms"))),
            None => Ok(()),
        }
    }
}

/// The kind is in its `type`, or else is the name of one of its fields.
fn foreign_kind(json: &str) -> Option<String> {
    let block = Object::of(crate::model::json::fields(json)?);
    let is_foreign = |name: &String| KINDS.contains(&&*name.to_ascii_lowercase().replace(['-', '_'], ""));
    match block.string("type") {
        Some(kind) => Some(kind).filter(is_foreign),
        None => block.keys().map(String::from).find(|key| is_foreign(key) || key == "function"),
    }
}
