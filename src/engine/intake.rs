//! The events by which a header or a message enters a session.

use std::sync::Arc;

use super::todos;
use crate::{
    limits,
    log::{Answered, EventKind, Node, Source, State},
    meter::Context,
    model::{Api, Error, Estimate, MessageError, Role, Seq, Usage},
    policy::Behaviour,
    wire::{Fingerprint, Header, Message},
};

/// A message on its way into the log.
#[derive(Clone)]
pub(crate) struct Arrival {
    pub(crate) source: Source,
    pub(crate) message: Message,
    pub(crate) usage: Option<Usage>,
    /// For a reply, the request that it answers.
    pub(crate) request: Option<SentRequest>,
    pub(crate) shown: Shown,
}

/// What a stateless client has of a message.
#[derive(Clone, Copy)]
pub(crate) enum Shown {
    Whole,
    Hidden,
    As(Fingerprint),
}

impl Shown {
    pub(super) fn event(self, message: Seq) -> Option<EventKind> {
        match self {
            Self::Whole => None,
            Self::Hidden => Some(EventKind::Shown { message, shown: None, loosely_shown: None }),
            Self::As(shown) => Some(EventKind::Shown { message, shown: Some(shown), loosely_shown: None }),
        }
    }
}

/// A request that was handed out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SentRequest {
    /// The latest event that is reflected in it.
    pub(super) as_of: Seq,
    pub(super) estimate: Estimate,
}

impl Arrival {
    /// A message whose role says whose it is. Text beside tool results is the user's.
    pub(crate) fn by_role(message: Message, usage: Option<Usage>) -> Self {
        let source = match message.role() {
            Role::Assistant => Source::Model,
            Role::System => Source::Injected,
            Role::Tool if !message.has_text() => Source::Tool,
            Role::Tool | Role::User => Source::User,
        };
        Self { source, message, usage, request: None, shown: Shown::Whole }
    }

    pub(crate) fn of_user(message: Message) -> Result<Self, Error> {
        match message.role() {
            Role::User | Role::Tool => Ok(Self::by_role(message, None)),
            _ => Err(MessageError::Shape("the user's words must be a user message".into()).into()),
        }
    }

    pub(crate) fn injected(message: Message) -> Result<Self, Error> {
        if message.role() == Role::Assistant {
            return Err(MessageError::Shape("injected context cannot be an assistant message".into()).into());
        }
        Ok(Self { source: Source::Injected, message, usage: None, request: None, shown: Shown::Whole })
    }
}

pub(super) fn header(cx: Context, header: Arc<Header>) -> Result<Vec<EventKind>, Error> {
    limits::MESSAGE_BYTES.check(header.bytes())?;
    // Calls in another form, which an undo can bring back, are no reason to refuse the form in force.
    if !header.translating && cx.state.api() != Some(header.route.api) {
        same_form(form_of_calls(cx.state), header.route.api)?;
    }
    Ok(vec![EventKind::Header { lead: cx.sizer.header(&header), header }])
}

/// The message, which is to be logged at `seq`, and then what it brings about.
pub(super) fn message(cx: Context, behaviour: Behaviour, arrival: Arrival, seq: Seq) -> Result<Vec<EventKind>, Error> {
    let Arrival { source, message, usage, request, .. } = arrival;
    let scrubbed = cx.state.scrubbed(&message)?;
    let loses_signature = scrubbed.is_some() && message.is_signed();
    let message = scrubbed.unwrap_or(message);
    limits::MESSAGE_BYTES.check(message.json().len())?;
    // What a proxy's client sends is for its provider to judge.
    if cx.state.relay().is_none() {
        message.check_not_foreign()?;
    }
    if let Some(given) = message.api()
        && !cx.state.header.as_ref().is_some_and(|header| header.translating)
    {
        same_form(cx.state.api().or_else(|| form_of_calls(cx.state)), given)?;
    }
    if message.role() != Role::Assistant {
        let todos = todos::after_results(cx, &message, seq);
        let input = EventKind::Message { source, item: cx.sizer.item(message), usage: None, answered: None };
        return Ok([input].into_iter().chain(todos).collect());
    }
    let mut answered = request.map(|request| answered(cx.state, behaviour, request));
    let sent = request.map_or(cx.meter.estimate(), |request| request.estimate);
    if loses_signature {
        answered.get_or_insert(Answered { estimate: sent, ..Answered::default() }).stale = true;
    }
    let finding = usage.and_then(|usage| cx.meter.calibration.finding(cx.state, sent, &message, &usage));
    let todos = todos::after_reply(cx, &message, seq);
    let reply = EventKind::Message { source, item: cx.sizer.item(message), usage: usage.map(Box::new), answered };
    Ok([reply].into_iter().chain(todos).chain(finding.map(EventKind::Remedy)).collect())
}

/// What a client has made of the message at `original`. With no message, it has left that one out.
pub(super) fn revision(cx: Context, original: Seq, message: Option<Message>) -> Result<EventKind, Error> {
    let message = cx.state.scrubbed(&message)?.unwrap_or(message);
    let arrival = message.map(|message| Arrival::by_role(message, None));
    let revised = arrival.map(|arrival| (arrival.source, cx.sizer.item(arrival.message)));
    if let Some((_, item)) = &revised {
        limits::MESSAGE_BYTES.check(item.message.json().len())?;
    }
    Ok(EventKind::Revision { original, revised, checked: true })
}

/// How the surface has moved on from the request that a reply answers.
fn answered(state: &State, behaviour: Behaviour, request: SentRequest) -> Answered {
    let since = state.surface.iter().rev().take_while(|node| node.original > request.as_of);
    let is_input = |node: &&Node| matches!(node.source, Source::User | Source::Injected) && node.role() != Role::Tool;
    let reorders = behaviour.reply_precedes_late_input && state.turn.is_some();
    let overtaken = if reorders { since.clone().take_while(is_input).count() } else { 0 };
    let stale = state.edited > request.as_of || since.count() > overtaken;
    Answered { estimate: request.estimate, stale, overtaken }
}

/// The wire form of the calls and results on the surface, if there are any.
fn form_of_calls(state: &State) -> Option<Api> {
    state.surface.iter().find_map(|node| node.message().api())
}

fn same_form(session: Option<Api>, given: Api) -> Result<(), Error> {
    match session {
        Some(session) if session != given => Err(Error::WrongApi { session, given }),
        _ => Ok(()),
    }
}
