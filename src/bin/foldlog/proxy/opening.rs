//! A session's header, made from a request.

use std::hash::Hash;

use anyhow::Result;
use foldlog::{Header, Message, ModelTool, Route};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::{
    asked::Asked,
    forms::{OwnTools, UNLOGGED},
};

/// What a request has apart from its conversation.
#[derive(Clone)]
pub struct Opening {
    /// The hash of all that it was made from.
    key: u128,
    pub header: Header,
    pub own_tools: OwnTools,
}

impl Opening {
    /// Reads the opening, unless it is the same as in the `last` request.
    pub fn read(asked: &Asked, mut route: Route, last: Option<Self>) -> Result<Self> {
        let (form, body, leading) = (asked.form, asked.body, asked.listed.leading);
        let mut fields = body.fields.clone();
        form.reconcile(&mut route, &mut fields);
        let logged = || fields.iter().filter(|(name, _)| !UNLOGGED.contains(name));

        let mut hash = Xxh3Default::new();
        logged().for_each(|(name, value)| (name, value.get()).hash(&mut hash));
        leading.iter().for_each(|message| message.get().hash(&mut hash));
        let key = hash.digest128();
        if let Some(last) = last.filter(|last| last.key == key && *last.header.route() == route) {
            return Ok(last);
        }

        let mut header = Header::new(route);
        let system = form.system(&fields);
        for message in system.as_deref().into_iter().chain(leading.iter().map(|message| message.get())) {
            header = header.system_message(Message::parse(message)?)?;
        }
        let tools = body.tools();
        for tool in &tools {
            header = header.tool(tool.get())?;
        }
        for (name, value) in logged().filter(|(name, _)| !form.rules().written.contains(name)) {
            header = header.field(name, serde_json::from_str::<Value>(value.get())?)?;
        }

        // A model that is offered no tools may not be able to call any.
        let mut offered =
            if asked.has_tools && !asked.is_lone_question() { ModelTool::RECALL.to_vec() } else { Vec::new() };
        offered.retain(|tool| {
            let name = format!("\"{}\"", tool.name());
            !tools.iter().chain(leading).any(|clients| clients.get().contains(&name))
        });
        let own_tools = offered.iter().map(|tool| tool.name()).collect();
        Ok(Self { key, header: header.model_tools(&offered), own_tools })
    }
}
