//! Whose the texts in a user message are: the user's own, or the client's.

use crate::{
    log::{Node, Source, Speaker},
    model::client_text::{self, Kind},
    render::markers,
    wire::Part,
};

/// The texts in a node that are the user's own, or the client's in the user's name.
pub(super) fn texts(node: &Node) -> Vec<(Speaker, String)> {
    if !matches!(node.source, Source::User | Source::Injected) {
        return Vec::new();
    }
    let is_the_users = node.source == Source::User;
    let text_of = |part: Part| {
        let Part::Block(block) = part else { return None };
        let text = block.to_plain_text();
        let speaker = match client_text::kind(text) {
            Kind::CommandWithWords => Speaker::User,
            Kind::Rules => Speaker::Client,
            Kind::Words if is_the_users => Speaker::User,
            Kind::Aside | Kind::Skill if is_the_users => Speaker::Client,
            Kind::Words | Kind::Aside | Kind::Skill => return None,
        };
        let is_marker = node.rewrite.is_some() && text == markers::media_left_out(node.original);
        (!text.trim().is_empty() && !is_marker).then(|| (speaker, text.to_owned()))
    };
    node.message().parts().into_iter().filter_map(text_of).collect()
}

pub(super) fn has_own_words(node: &Node) -> bool {
    texts(node).iter().any(|(speaker, _)| *speaker == Speaker::User)
}
