//! Puts each result directly after its call, in the request's form.

use super::pairing::{Pairing, Place};
use crate::{
    model::{Role, ToolCall},
    wire::{Answer, Block, Header, Message, ModelTool, Part},
};

const STAND_IN: &str = "[Interrupted: this call returned no result.]";
const STRAY: &str = "[A tool result whose call is not in this conversation]";
const MEDIA_FOLLOWS: &str = "[An image or file, which follows the results.]";
const MEDIA_LABEL: &str = "[The images and files in the results above]";

/// A message on its way into a request.
#[derive(Clone, Copy)]
pub(super) struct OutgoingMessage<'a> {
    pub(super) message: &'a Message,
    pub(super) thinking_invalid: bool,
    /// Whether a note is to say that messages are left out after it.
    pub(super) gap_follows: bool,
    /// Whether a proxy's client wrote it, so that it needs only the repairs that foldlog's edits call for.
    pub(super) is_clients: bool,
}

/// The message after the reply at `position`, if it answers all of that reply and can be sent as it is.
/// `reply` is that reply as it is sent.
pub(super) fn whole<'a>(
    header: &Header,
    reply: &Message,
    entries: &[OutgoingMessage<'a>],
    pairing: &Pairing,
    position: usize,
) -> Option<&'a Message> {
    let next = entries.get(position + 1)?.message;
    let results = pairing.partners(position);
    let holds_all = results.iter().all(|result| result.is_some_and(|result| result.node == position + 1));
    let is_whole = holds_all
        && next.result_ids().len() == results.len()
        && is_sent_as_written(header, entries[position].message, next)
        && !has_recalled_media_to_move(header, entries[position].message, next)
        && reply.call_ids() == entries[position].message.call_ids()
        && header.form().takes_results_whole(reply, next);
    is_whole.then_some(next)
}

/// The messages that answer each call of the reply at `position`. `reply` is that reply as it is sent.
pub(super) fn answers(
    header: &Header,
    reply: &Message,
    entries: &[OutgoingMessage],
    pairing: &Pairing,
    position: usize,
) -> Vec<Message> {
    let form = header.form();
    let results = pairing.partners(position);
    let mut holders: Vec<usize> = results.iter().flatten().map(|result| result.node).collect();
    holders.sort_unstable();
    holders.dedup();

    let mut answers = Vec::new();
    let mut moved_media = Vec::new();
    for holder in holders {
        let message = entries[holder].message;
        // For each result in the message, which call of this reply it answers.
        let calls = pairing.partners(holder).iter().map(|call| call.filter(|call| call.node == position));
        let asked = entries[position].message;
        if is_sent_as_written(header, asked, message) && !has_recalled_media_to_move(header, asked, message) {
            let ours = calls.zip(form.split_results(message));
            answers.extend(ours.filter_map(|(call, result)| Some(renamed(header, reply, call?.part, result))));
            continue;
        }
        for (call, part) in calls.zip(message.tool_parts()) {
            if let (Some(call), Part::Result { blocks, failed, .. }) = (call, part) {
                let blocks = carried(header, message, &blocks, &mut moved_media);
                let result = form.write_result(&reply.call_ids()[call.part], &blocks, failed);
                answers.push(Answer { call: call.part, result });
            }
        }
    }
    for (call, _) in results.iter().enumerate().filter(|(_, result)| result.is_none()) {
        answers.push(Answer { call, result: Message::tool_error(header.route.api, &reply.call_ids()[call], STAND_IN) });
    }

    let mut messages = form.answer(reply, answers);
    if !moved_media.is_empty() {
        moved_media.insert(0, Part::text(MEDIA_LABEL));
        messages.push(form.write(Role::User, &moved_media));
    }
    messages
}

/// A result of the nth call of `reply`, under the id with which that call is sent.
fn renamed(header: &Header, reply: &Message, call: usize, result: Message) -> Answer {
    let id = &reply.call_ids()[call];
    let agrees = result.result_ids().first() == Some(id);
    Answer { call, result: if agrees { result } else { header.form().with_ids(&result, &[id.to_string()]) } }
}

/// What is left of a tool message once its results are with their calls: strays, and the user's words.
/// `calls` has the call that each of its results answers.
pub(super) fn remainder(header: &Header, message: &Message, calls: &[Option<Place>]) -> Option<Message> {
    if !message.has_text() && calls.iter().all(Option::is_some) {
        return None;
    }
    let form = header.form();
    let mut calls = calls.iter();
    let mut blocks = Vec::new();
    for part in message.parts() {
        if part.is_result() && calls.next().is_some_and(Option::is_some) {
            continue;
        }
        if part.is_result() {
            blocks.push(Block::Text(format!("{STRAY}\n{}", part.to_plain_text())));
        }
        let own = part.blocks().iter().filter(|block| !part.is_result() || block.is_media());
        blocks.extend(own.filter_map(|block| message.carry(block, form, Role::User)));
    }
    let parts: Vec<_> = blocks.into_iter().map(Part::Block).collect();
    (!parts.is_empty()).then(|| form.write(Role::User, &parts))
}

/// Whether neither a reply nor a message of its results is translated, so that their ids still agree.
fn is_sent_as_written(header: &Header, reply: &Message, results: &Message) -> bool {
    let api = Some(header.route.api);
    reply.api() == api && results.api() == api
}

/// Whether `recall_read` has answered with media, in a form whose results cannot hold any. A host's
/// own results are sent as it wrote them, as it knows its server.
fn has_recalled_media_to_move(header: &Header, reply: &Message, results: &Message) -> bool {
    let tool = ModelTool::RecallRead.name();
    let answers_recall = |call: &ToolCall| call.name == tool && results.answers().any(|id| id == call.id);
    !header.form().rules().media_in_results
        && reply.json().contains(tool)
        && reply.calls().iter().any(answers_recall)
        && results.parts().iter().flat_map(Part::blocks).any(Block::is_media)
}

/// A result's blocks in the request's form. Media that a result cannot hold there goes into `moved`.
fn carried(header: &Header, message: &Message, blocks: &[Block], moved: &mut Vec<Part>) -> Vec<Block> {
    let form = header.form();
    if form.rules().media_in_results {
        return blocks.iter().filter_map(|block| message.carry(block, form, Role::Tool)).collect();
    }
    let stay = |block: Block| {
        if !block.is_media() {
            return block;
        }
        moved.push(Part::Block(block));
        Block::Text(MEDIA_FOLLOWS.into())
    };
    blocks.iter().filter_map(|block| message.carry(block, form, Role::User)).map(stay).collect()
}
