//! OpenAI's Responses, as a server sees them.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{Responses, splice::ResponsesSplicer};
use crate::{
    model::json::{Object, Raw},
    wire::{
        Asks, Message, PassReason, Pieces, Splice,
        chat::Chat,
        served::{LateTools, Served},
    },
};

const CAP: &str = "max_output_tokens";
/// With any of these, a part of the prompt or the reply is at the provider.
const STATE_FIELDS: [(&str, PassReason); 3] = [
    ("previous_response_id", PassReason::PreviousResponse),
    ("conversation", PassReason::StoredConversation),
    ("prompt", PassReason::StoredPrompt),
];
/// An `item_reference` is only a type and an id, so no longer entry need be read to find one.
const LONGEST_REFERENCE: usize = 200;
/// The tools that the provider runs, by how their types begin.
const HOSTED_TOOLS: [&str; 5] = ["web_search", "file_search", "code_interpreter", "image_generation", "mcp"];
/// The type of an item that offers tools.
const TOOLS_ITEM: &str = "additional_tools";

/// What is read of an item or a tool.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ItemOutline<'a> {
    r#type: &'a str,
    role: &'a str,
    #[serde(borrow)]
    authorization: Option<&'a RawValue>,
    #[serde(borrow)]
    headers: Option<&'a RawValue>,
}

fn outline<'a>(json: &&'a RawValue) -> ItemOutline<'a> {
    serde_json::from_str(json.get()).unwrap_or_default()
}

fn opens_with_tools(body: &Pieces) -> bool {
    body.entries.iter().map(outline).take_while(|item| item.role != "user").any(|item| item.r#type == TOOLS_ITEM)
}

impl Served for Responses {
    fn origin(&self) -> &'static str {
        Chat.origin()
    }

    fn asks(&self, path: &str) -> Option<Asks> {
        match path.rsplit_once("/responses")?.1 {
            "" => Some(Asks::Step),
            "/input_tokens" => Some(Asks::Count),
            "/compact" => Some(Asks::Compaction),
            _ => None,
        }
    }

    /// Tool definitions are logged, so a request with a key in one passes too.
    fn must_pass(&self, body: &Pieces) -> Option<PassReason> {
        let short = body.entries.iter().filter(|entry| entry.get().len() <= LONGEST_REFERENCE);
        if let Some((_, reason)) = STATE_FIELDS.iter().find(|(name, _)| body.fields.get(name).is_some()) {
            Some(*reason)
        } else if body.fields.is_true("background") {
            Some(PassReason::Background)
        } else if short.map(outline).any(|item| item.r#type == "item_reference") {
            Some(PassReason::ItemReference)
        } else {
            body.tools
                .iter()
                .map(outline)
                .find_map(|tool| tool.authorization.or(tool.headers))
                .map(|_| PassReason::KeyInTool)
        }
    }

    fn has_functions(&self, body: &Pieces) -> bool {
        let is_hosted = |tool: ItemOutline| HOSTED_TOOLS.iter().any(|kind| tool.r#type.starts_with(kind));
        !body.tools.iter().map(outline).all(is_hosted) || opens_with_tools(body)
    }

    fn asks_for_summary(&self, body: &Pieces) -> bool {
        body.entries.last().map(outline).is_some_and(|item| item.r#type == "compaction_trigger")
    }

    fn has_output_format(&self, fields: &Object) -> bool {
        fields.value("text")["format"]["type"].as_str().is_some_and(|kind| kind != "text")
    }

    fn with_cap<'a>(&self, fields: Object<'a>, cap: u64) -> Object<'a> {
        fields.with(CAP, &cap)
    }

    /// The server behind a ChatGPT login refuses any request that has a cap.
    fn refusable_cap(&self) -> Option<&'static str> {
        Some(CAP)
    }

    fn takes_late_tools(&self, body: &Pieces, _betas: &str) -> bool {
        opens_with_tools(body)
    }

    fn late_tools(&self, definitions: &[Raw]) -> Option<LateTools> {
        let item = Object::default().with("type", TOOLS_ITEM).with("role", "developer").with("tools", definitions);
        Some(LateTools { listed: Vec::new(), message: Message::built(&item) })
    }

    fn splice(&self) -> Box<dyn Splice> {
        Box::<ResponsesSplicer>::default()
    }

    fn output_counts(&self) -> &'static [&'static str] {
        &[
            "/usage/output_tokens",
            "/usage/total_tokens",
            "/response/usage/output_tokens",
            "/response/usage/total_tokens",
        ]
    }

    fn error(&self, status: u16, message: &str) -> Value {
        Chat.error(status, message)
    }
}
