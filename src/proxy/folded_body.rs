//! The bodies that go upstream in place of the client's. All that foldlog has not changed keeps the client's bytes.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{client_messages, client_request::ClientRequest};
use crate::{
    model::{
        MessageError,
        hash::FastMap,
        json::{self, Object},
    },
    wire::{Fingerprint, Message, Neighbours, Request, names_mark, without_marks},
};

type Entries<'a> = Vec<Cow<'a, RawValue>>;

/// The client's fields, with the session's messages and foldlog's tools.
pub(super) fn folded<'a>(client_request: &ClientRequest<'a>, request: &Request) -> Result<Object<'a>, MessageError> {
    let clients = clients_own(client_request, request.messages());
    let with_present_marks = |(logged, entries): (&Message, &Option<&[&RawValue]>)| match entries {
        Some(entries) if entries.iter().any(|entry| names_mark(entry.get())) => client_messages::parse(entries),
        _ => Ok(without_marks(logged)),
    };
    let messages = request.messages().iter().zip(&clients).map(with_present_marks).collect::<Result<Vec<_>, _>>()?;
    let own = |(message, entries): (&Message, &Option<&'a [&'a RawValue]>)| {
        entries.map_or_else(|| entries_of(message), borrowed)
    };
    let mut list: Vec<Entries> = messages.iter().zip(&clients).map(own).collect();
    for (position, marked) in client_request.marks.additions(request, &messages) {
        list[position] = vec![Cow::Owned(marked)];
    }
    let added_tools = match request.late_tools() {
        Some((position, late)) => {
            list.insert(position, entries_of(&late.message));
            late.listed
        }
        None => request.header.model_tools.iter().map(|tool| tool.0.clone()).collect(),
    };
    let fields = with_list(client_request, list);
    if added_tools.is_empty() {
        return Ok(fields);
    }
    let tools = client_request.body.tools.iter().map(|tool| (*tool).to_owned()).chain(added_tools).collect();
    Ok(fields.with("tools", &client_request.body.form.list_tools(tools)))
}

/// The client's request without its signed thinking, or `None` if it has none.
pub(super) fn without_thinking<'a>(client_request: &ClientRequest<'a>) -> Result<Option<Object<'a>>, MessageError> {
    let alone = Neighbours { reply_before: false, reply_after: false };
    let mut list = Vec::new();
    let mut had_any = false;
    for (entries, fingerprint) in
        client_request.message_list.messages.iter().zip(client_request.message_list.fingerprints())
    {
        let reply = fingerprint.is_reply().then(|| client_messages::parse(entries)).transpose()?;
        match reply.filter(Message::is_signed) {
            Some(reply) => {
                had_any = true;
                list.extend(
                    client_request.body.form.prepare_reply(reply.without_thinking(), alone).as_ref().map(entries_of),
                );
            }
            None => list.push(borrowed(entries)),
        }
    }
    Ok(had_any.then(|| with_list(client_request, list)))
}

/// For each of `messages`, the client's entries that say the same. Equal messages are paired from the end, since
/// it is the older ones that are folded away.
fn clients_own<'a>(client_request: &ClientRequest<'a>, messages: &[Message]) -> Vec<Option<&'a [&'a RawValue]>> {
    let mut unpaired: FastMap<Fingerprint, Vec<_>> = FastMap::default();
    for (fingerprint, entries) in
        client_request.message_list.fingerprints().iter().zip(&client_request.message_list.messages)
    {
        unpaired.entry(*fingerprint).or_default().push(*entries);
    }
    let mut paired: Vec<_> =
        messages.iter().rev().map(|message| unpaired.get_mut(&message.fingerprint())?.pop()).collect();
    paired.reverse();
    paired
}

fn with_list<'a>(client_request: &ClientRequest<'a>, messages: Vec<Entries>) -> Object<'a> {
    let list: Entries =
        borrowed(client_request.message_list.leading).into_iter().chain(messages.into_iter().flatten()).collect();
    client_request.body.fields.clone().with(client_request.body.list_name(), &list)
}

fn borrowed<'a>(entries: &[&'a RawValue]) -> Entries<'a> {
    entries.iter().copied().map(Cow::Borrowed).collect()
}

/// A Responses reply is several entries.
fn entries_of(message: &Message) -> Entries<'static> {
    json::one_or_many(message.raw()).into_iter().map(|entry| Cow::Owned(entry.to_owned())).collect()
}

pub(super) fn bytes(fields: &Object) -> bytes::Bytes {
    String::from(Box::<str>::from(json::raw(fields))).into()
}
