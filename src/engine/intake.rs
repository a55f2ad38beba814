//! The events by which a header or a message enters a session.

use std::sync::Arc;

use crate::{
    limits,
    log::{Answered, EventKind, Node, Source, State},
    meter::Sizer,
    model::{Api, Error, MessageError, Role, Seq, Usage},
    settings::Preset,
    wire::{Header, Message},
};

/// A message on its way into the log.
#[derive(Clone)]
pub(crate) struct Arrival {
    pub(crate) source: Source,
    pub(crate) message: Message,
    pub(crate) usage: Option<Usage>,
}

impl Arrival {
    /// A message whose role says whose it is. Text beside Anthropic tool results is the user's.
    pub(crate) fn by_role(message: Message, usage: Option<Usage>) -> Self {
        let source = match message.role() {
            Role::Assistant => Source::Model,
            Role::System => Source::Injected,
            Role::Tool if !message.has_text() => Source::Tool,
            Role::Tool | Role::User => Source::User,
        };
        Self { source, message, usage }
    }

    pub(crate) fn of_user(message: Message) -> Result<Self, Error> {
        match message.role() {
            Role::User | Role::Tool => Ok(Self::by_role(message, None)),
            _ => Err(MessageError::Shape("the user's words must be a user message".into()).into()),
        }
    }

    pub(crate) fn injected(message: Message) -> Result<Self, Error> {
        match message.role() {
            Role::Assistant => {
                Err(MessageError::Shape("injected context cannot be an assistant message".into()).into())
            }
            _ => Ok(Self { source: Source::Injected, message, usage: None }),
        }
    }

    /// `events`, then the message, then what it brings about. `answered` is the request that a reply is to.
    pub(crate) fn decide(
        self,
        state: &State,
        mut events: Vec<EventKind>,
        answered: Option<Answered>,
        sizer: &Sizer,
    ) -> Result<Vec<EventKind>, Error> {
        let Self { source, message, usage } = self;
        limits::MESSAGE_BYTES.check(message.json().len())?;
        if let Some(given) = message.api() {
            same_form(state.api().or_else(|| state.form()), given)?;
        }
        let is_reply = message.role() == Role::Assistant;
        let (usage, answered) = (usage.filter(|_| is_reply), answered.filter(|_| is_reply));
        let todos = super::todos::events(state, &sizer.settings, &message, state.next + events.len() as u64);
        let finding = usage
            .and_then(|usage| state.meter.finding(answered.map_or(state.estimate(), |sent| sent.estimate), &usage));
        events.push(EventKind::Message { source, item: sizer.item(message), usage: usage.map(Box::new), answered });
        events.extend(todos.into_iter().chain(finding.map(EventKind::Remedy)));
        Ok(events)
    }
}

impl State {
    /// The event that sets a header, unless it and the rules are those in force.
    pub(crate) fn decide_header(&self, header: Arc<Header>, sizer: &Sizer) -> Result<Vec<EventKind>, Error> {
        if self.has_header(&header, sizer) {
            return Ok(Vec::new());
        }
        limits::MESSAGE_BYTES.check(header.bytes())?;
        same_form(self.form(), header.route.api)?;
        Ok(vec![EventKind::Header { lead: sizer.lead(&header), header }])
    }

    pub(crate) fn has_header(&self, header: &Header, sizer: &Sizer) -> bool {
        self.header.as_deref() == Some(header) && self.lead.rules == sizer.settings.rules(&header.route)
    }

    /// How a reply stands to its request, which was made as of the event `changed` and had this `estimate`.
    pub(crate) fn answered(&self, changed: Seq, estimate: u64) -> Answered {
        let reorders = self.preset() == Preset::Default && self.turn.is_some();
        let is_input =
            |node: &&Node| matches!(node.source, Source::User | Source::Injected) && node.role() != Role::Tool;
        let since = self.surface.iter().rev().take_while(|node| node.original > changed);
        let overtaken = since.clone().take_while(|node| reorders && is_input(node)).count();
        Answered { estimate, stale: self.edited > changed || since.count() > overtaken, overtaken }
    }

    /// The wire form of the calls and results on the surface, if there are any.
    fn form(&self) -> Option<Api> {
        self.surface.iter().find_map(|node| node.message().api())
    }
}

fn same_form(session: Option<Api>, given: Api) -> Result<(), Error> {
    session.filter(|session| *session != given).map_or(Ok(()), |session| Err(Error::WrongApi { session, given }))
}
