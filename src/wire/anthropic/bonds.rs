//! Blocks that tie an Anthropic message to others, or to one place in a request.

use serde_json::value::RawValue;

use crate::{
    model::{
        Api, Role,
        json::{self, Object},
    },
    wire::{Message, Part},
};

/// Fields that only the models with a system role among their messages know.
pub(in crate::wire) const SYSTEM_FIELDS: [&str; 2] = ["clear_at", "output_config"];

/// What ties one message. Nearly all have none of it.
#[derive(Default, PartialEq)]
pub(crate) struct Bonds {
    /// The calls that the server runs whose results are not in this reply.
    pub(crate) server_calls: Vec<String>,
    /// The results of such calls of earlier replies.
    pub(crate) server_results: Vec<String>,
    /// The calls to which it gives a result that says that more will follow.
    pub(crate) running: Vec<String>,
    /// Whether it has the server's own signed summary, which is valid only at the start of a request.
    pub(crate) must_be_first: bool,
    /// Whether it is a system message that means nothing as a user's.
    pub(crate) needs_system_role: bool,
    /// Whether it calls a member of a toolset, which the result must name too.
    pub(crate) has_toolset: bool,
}

impl Bonds {
    pub(in crate::wire) fn of(json: &RawValue, role: Role, written_in: Option<Api>, parts: &[Part]) -> Option<Self> {
        let is_unknown = |part: &Part| matches!(part, Part::Block(crate::wire::Block::Other(_)));
        let may_have_some = match role {
            Role::System => true,
            Role::User => parts.iter().any(is_unknown),
            Role::Assistant => parts.iter().any(is_unknown) || json.get().contains(r#""toolset_name":"#),
            Role::Tool => json.get().contains(r#""status":"running""#),
        };
        if !may_have_some || written_in.is_some_and(|api| api != Api::Anthropic) {
            return None;
        }
        let message = Object::parse(json)?;
        let has_own_field = SYSTEM_FIELDS.iter().any(|field| message.get(field).is_some());
        let mut bonds = Self { needs_system_role: role == Role::System && has_own_field, ..Self::default() };
        let mut answered = std::collections::HashSet::new();
        for block in message.list("content").into_iter().filter_map(Object::parse) {
            match block.string("type").unwrap_or_default().as_str() {
                "tool_use" => bonds.has_toolset |= block.get("toolset_name").is_some(),
                "tool_result" if block.string("status").as_deref() == Some("running") => {
                    bonds.running.extend(block.string("tool_use_id"));
                }
                "compaction" => bonds.must_be_first |= block.get("signature").is_some(),
                "tool_addition" | "tool_removal" => bonds.needs_system_role |= role == Role::System,
                kind if kind.ends_with("_tool_use") => bonds.server_calls.extend(block.string("id")),
                kind if kind.ends_with("_tool_result") => bonds.server_results.extend(block.string("tool_use_id")),
                _ => {}
            }
        }
        answered.extend(bonds.server_results.iter().cloned());
        bonds.server_calls.retain(|id| !answered.remove(id));
        bonds.server_results.retain(|id| answered.contains(id));
        Some(bonds).filter(|bonds| *bonds != Self::default())
    }
}

impl Message {
    /// A reply without the server's calls and results whose ids are `dropped`. A client's call that one
    /// of those made becomes the model's own.
    pub(crate) fn without_server_tools(&self, dropped: impl Fn(&str) -> bool) -> Self {
        let object = self.object();
        let keep = |json: &RawValue| {
            let block = Object::parse(json)?;
            let id = match block.string("type")?.as_str() {
                kind if kind.ends_with("_tool_use") => block.string("id"),
                kind if kind.ends_with("_tool_result") => block.string("tool_use_id"),
                _ => None,
            };
            if id.is_some_and(|id| dropped(&id)) {
                return None;
            }
            let caller = block.object("caller").and_then(|caller| caller.string("tool_id"));
            Some(if caller.is_some_and(|id| dropped(&id)) {
                json::raw(&block.without("caller"))
            } else {
                json.to_owned()
            })
        };
        let Some(blocks) = object.get("content").and_then(json::array) else { return self.clone() };
        Self::built(&object.clone().with("content", &blocks.into_iter().filter_map(keep).collect::<Vec<_>>()))
    }
}
