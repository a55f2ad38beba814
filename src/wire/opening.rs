//! A header's system prompt and tools in the form of its route.

use std::{collections::HashSet, sync::OnceLock};

use super::{Header, Message, mend::without_lone_surrogates, tool};
use crate::model::json::Raw;

pub(super) struct Opening {
    pub(super) system: Vec<Message>,
    pub(super) tools: Vec<Raw>,
}

/// Works the opening out once for all the requests that share a header. It is no part of the
/// header's value, and a clone, which may be changed, starts without it.
#[derive(Default)]
pub(crate) struct OpeningCache(OnceLock<Option<Box<Opening>>>);

impl OpeningCache {
    pub(super) fn holding(opening: Opening) -> Self {
        Self(Some(Box::new(opening)).into())
    }

    /// The opening of `header`, or `None` if it is sent as it was given.
    pub(super) fn get(&self, header: &Header) -> Option<&Opening> {
        let translate = || {
            let system = header.system.iter().filter_map(|message| message.in_form_of(header));
            let system = system.map(|message| message.mended()).collect();
            let opening = Opening { system, tools: tools_of(header) };
            let same_tools =
                opening.tools.iter().map(|tool| tool.get()).eq(header.all_tools().map(|tool| tool.0.get()));
            (!same_tools || opening.system != header.system).then(|| Box::new(opening))
        };
        self.0.get_or_init(translate).as_deref()
    }
}

impl Clone for OpeningCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for OpeningCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

fn tools_of(header: &Header) -> Vec<Raw> {
    let to = header.form();
    let mut names = HashSet::new();
    let mut translate = |functions: Vec<tool::Tool>| -> Vec<Raw> {
        // Two namespaces may each have a function of one name, and no provider takes both.
        functions.iter().filter(|tool| names.insert(tool.name.clone())).map(|tool| to.write_tool(tool)).collect()
    };
    let mut sent = Vec::new();
    for message in header.system.iter().filter(|message| !to.takes(message, header)) {
        sent.extend(translate(message.form().tools_in(message)));
    }
    for definition in header.all_tools() {
        match tool::read(&definition.0) {
            // The form of a provider's own tool is a guess, so only a translating header leaves one out.
            Some((form, functions))
                if form.rules().api != header.route.api && (header.translating || !functions.is_empty()) =>
            {
                sent.extend(translate(functions));
            }
            _ => sent.push(without_lone_surrogates(&definition.0).into_owned()),
        }
    }
    to.list_tools(sent)
}
