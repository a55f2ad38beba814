//! Knows the calls and results of frameworks whose messages are in none of the wire forms.

use super::{Block, Message, Part, part::shape};
use crate::model::{MessageError, json, text::pattern};

impl Message {
    /// Refuses a message with a block that is called a call or a result, and was not read as one. No provider would
    /// read it either. Any other unknown block may be a provider's new one.
    pub(crate) fn check_not_foreign(&self) -> Result<(), MessageError> {
        let of_tool = pattern!(r#"(?i)"type":"(?:tool|function)[-_]?(?:call|use|result|return|response)""#);
        // Nearly all messages have no such type beyond the calls and results that were read, and need no parsing.
        if of_tool.find_iter(self.json()).count() <= self.call_ids().len() + self.result_ids().len() {
            return Ok(());
        }
        let foreign_kind = |part: Part| {
            let Part::Block(Block::Other(block)) = part else { return None };
            let kind = json::string(json::fields(&block)?.get("type")?)?;
            of_tool.is_match(&format!(r#""type":"{kind}""#)).then_some(kind)
        };
        match self.parts().into_iter().find_map(foreign_kind) {
            Some(kind) => Err(shape(format!("a block of the type `{kind}` is in none of the four wire forms"))),
            None => Ok(()),
        }
    }
}
