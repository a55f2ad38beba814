//! A session as a reader sees it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    log::{Answered, ClientCopy, Event, EventKind, Inconsistency, Node, RecordError, State, record},
    meter::{Calibration, Meter, Observation, Status},
    model::{Api, Bill, Error, Estimate, Role, Route, Seq, SessionId, StoreError, Todo},
    policy::{self, Policy},
    render::{Renderer, Sizes},
    wire::{Caching, Header, Message, Request},
};

/// Raised whenever [`Folded`] or the way that it is derived changes. A snapshot of another version is passed over.
const SNAPSHOT_VERSION: u8 = 9;

/// A session's state at one point of its log. Reading it changes nothing.
///
/// [`Session::view`](crate::Session::view) gives the live one and [`store::load`](crate::store::load)
/// a stored one. To step through a log, start from the default and [`apply`](Self::apply) each event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionView(Arc<Folded>);

/// All that is derived from a log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Folded {
    state: State,
    calibration: Calibration,
    client_copy: KeptCopy,
}

/// Only a session that is synced keeps its client's copy, so that others hash nothing. It can always be
/// read from the log again, so views are equal with it or without.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct KeptCopy(Option<Arc<ClientCopy>>);

impl PartialEq for KeptCopy {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl SessionView {
    /// Folds in the next event. One that cannot follow those before it is [`StoreError::Damaged`].
    pub fn apply(&mut self, event: &Event) -> Result<(), StoreError> {
        let seq = self.state().next;
        Arc::make_mut(&mut self.0).apply(event).map_err(|reason| StoreError::damaged(seq, reason))
    }

    /// How full the window is, and whether a turn or a compaction is open.
    pub fn status(&self) -> Status {
        self.0.logged_meter().status()
    }

    /// The header, once one is set.
    pub fn header(&self) -> Option<&Header> {
        self.state().header.as_deref()
    }

    /// The tenant that it belongs to, if any.
    pub fn tenant(&self) -> Option<&str> {
        self.state().tenant.as_deref()
    }

    /// The nodes that the model is sent, before repairs.
    pub fn surface(&self) -> &[Node] {
        &self.state().surface
    }

    /// Whether a rewind has taken the event with this seq out of the conversation.
    pub fn is_discarded(&self, seq: Seq) -> bool {
        self.state().branch.is_discarded(seq)
    }

    /// The positions at which the surface can be cut without parting a call from its result, in order.
    /// A range can be compacted if its start and its end plus one are among them.
    pub fn cuts(&self) -> Result<Vec<usize>, Error> {
        let cuts = self.0.logged_policy().cuts(self.state())?;
        Ok((0..cuts.len()).filter(|position| cuts[*position]).collect())
    }

    /// Each pin's id, and the message in which it is quoted.
    pub fn pins(&self) -> impl Iterator<Item = (Seq, &Message)> {
        self.state().pins.iter().map(|pin| (pin.id, &pin.item.message))
    }

    /// The model's latest todo list.
    pub fn todos(&self) -> &[Todo] {
        self.state().todos.as_ref().map_or(&[], |(_, items)| items)
    }

    /// The same session as it would be sent in the wire form `api`, to a model of the same name.
    pub fn translated(mut self, api: Api) -> Result<Self, Error> {
        let header = self.header().ok_or(Error::NoHeader)?;
        let old = header.route();
        if old.api != api {
            let route =
                Route { window: old.window, max_output: old.max_output, ..Route::new(api, &old.provider, &old.model) };
            let header = header.clone().with_route(route).translating();
            Arc::make_mut(&mut self.0).state.header = Some(header.into());
        }
        Ok(self)
    }

    /// Every call that was paid for, failed and cancelled ones too. A fork's starts at zero.
    pub fn bill(&self) -> &Bill {
        &self.state().bill
    }

    /// The session that this one was forked from.
    pub fn parent(&self) -> Option<&SessionId> {
        self.state().parent.as_ref()
    }

    /// What the model would be sent now, with no check of pressure.
    pub fn request(&self) -> Result<Request, Error> {
        self.render(self.0.logged_policy(), &mut Renderer::default())
    }

    /// A request of the host's own system prompt and tools and these messages as they are, which is
    /// how a log's original messages are exported. Its size is not counted. If any is in another wire form
    /// than the route's, they are translated and repaired.
    pub fn request_of(&self, messages: Vec<Message>) -> Result<Request, Error> {
        let header = Header { model_tools: Vec::new(), ..self.header().ok_or(Error::NoHeader)?.clone() };
        Ok(Request {
            messages: crate::render::in_form(&header, messages.into()),
            header: header.into(),
            max_output: self.status().max_output,
            tokens: 0,
            over: false,
            caching: Caching::Unplanned,
        })
    }

    pub(crate) fn state(&self) -> &State {
        &self.0.state
    }

    /// The next request's size before calibration.
    pub(crate) fn estimate(&self) -> Estimate {
        self.0.logged_meter().estimate()
    }

    /// The window that a request must keep to, if one is known for sure.
    #[cfg(feature = "proxy")]
    pub(crate) fn binding_window(&self) -> Option<u64> {
        let meter = self.0.logged_meter();
        meter.window().filter(|_| meter.window_binds()).map(|window| window.0)
    }

    /// Whether the client's whole history, with nothing folded, is known to leave no room for a reply.
    #[cfg(feature = "proxy")]
    pub(crate) fn whole_is_over(&self) -> bool {
        let meter = self.0.logged_meter();
        let history = self.client_copy().into_iter().flat_map(|copy| &copy.entries).map(|entry| entry.size).sum();
        let cap = self.state().route().and_then(|route| route.max_output).unwrap_or_default();
        let whole = meter.tokens_after_edit(meter.fixed() + history).0.saturating_add(cap);
        self.binding_window().is_some_and(|window| whole > window)
    }

    pub(crate) fn client_copy(&self) -> Option<&Arc<ClientCopy>> {
        self.0.client_copy.0.as_ref()
    }

    pub(super) fn set_client_copy(&mut self, copy: Option<Arc<ClientCopy>>) {
        Arc::make_mut(&mut self.0).client_copy = KeptCopy(copy);
    }

    pub(super) fn meter(&self, policy: &'static dyn Policy) -> Meter<'_> {
        self.0.meter(policy)
    }

    pub(super) fn render(&self, policy: &'static dyn Policy, renderer: &mut Renderer) -> Result<Request, Error> {
        let meter = self.meter(policy);
        let sizes = Sizes { max_output: meter.cap().map(|cap| cap.0), tokens: meter.tokens().0, over: meter.is_over() };
        let request = renderer.request(self.state(), policy.layout(), sizes)?;
        Ok(if policy.behaviour().plans_caching { request } else { Request { caching: Caching::Unplanned, ..request } })
    }
}

impl Folded {
    /// The preset under which the header was set. A reader has no settings to go by.
    fn logged_policy(&self) -> &'static dyn Policy {
        policy::of(self.state.lead.rules.preset)
    }

    fn logged_meter(&self) -> Meter<'_> {
        self.meter(self.logged_policy())
    }

    fn meter(&self, policy: &'static dyn Policy) -> Meter<'_> {
        Meter { state: &self.state, calibration: &self.calibration, measuring: policy }
    }

    fn apply(&mut self, event: &Event) -> Result<(), Inconsistency> {
        let estimate_before = self.logged_meter().estimate();
        let header_before = self.state.header.clone();
        let rules_before = self.state.lead.rules;
        if let EventKind::Rewind(rewound) = &event.kind {
            let returns_to_a_branch = self.state.branch.is_discarded(rewound.before);
            self.client_copy.0.take_if(|copy| returns_to_a_branch || !copy.can_rewind(rewound.before));
        }
        self.state.apply(event)?;
        if let Some(copy) = &mut self.client_copy.0 {
            Arc::make_mut(copy).apply(event);
        }
        match &event.kind {
            EventKind::Header { header, lead } => {
                let old = header_before.as_ref().map(|header| &header.route);
                let same_model = old.is_some_and(|old| old.same_model(&header.route));
                let same_window = old.is_some_and(|old| old.window == header.route.window);
                self.calibration.change_header(same_model && rules_before.counts_like(lead.rules), same_window);
            }
            EventKind::Message { item, usage, answered, .. } if item.message.role() == Role::Assistant => {
                let meter = self.logged_meter();
                let observation = Observation {
                    state: &self.state,
                    seq: event.seq,
                    message: &item.message,
                    usage: usage.as_deref().copied(),
                    request: answered.unwrap_or(Answered { estimate: estimate_before, ..Answered::default() }),
                    estimate: meter.estimate(),
                    stated_window: meter.stated_window(),
                    cap: meter.cap().unwrap_or_default(),
                };
                self.calibration.observe(observation);
            }
            EventKind::Replacement { .. } | EventKind::Undo { .. } | EventKind::Redaction(_) => {
                self.calibration.note_edit();
            }
            EventKind::Revision { checked, .. } if !checked || self.state.edited == event.seq => {
                self.calibration.note_edit();
            }
            EventKind::Rewind(_) => self.calibration.note_rewind(),
            EventKind::Checkpoint { .. } => {
                self.calibration.note_edit();
                self.calibration.told_cannot_help &= self.logged_meter().is_pressed();
            }
            EventKind::TurnEnd { .. } => self.calibration.end_turn(),
            EventKind::Remedy(remedy) => self.calibration.learn(remedy, &self.state),
            _ => {}
        }
        if self.state.edited == event.seq {
            self.calibration.follow_edit(&self.state);
        }
        Ok(())
    }
}

/// A session's state at one point of its log, which lets it open without reading what is shadowed.
/// It is only a cache: a store may lose it, or keep none.
#[derive(Clone, Debug)]
pub struct Snapshot(pub(crate) SessionView);

impl Snapshot {
    /// The seq of the first event that it does not include.
    pub fn next_seq(&self) -> Seq {
        self.0.state().next
    }

    /// The bytes for a [`Store`](crate::store::Store) to keep.
    pub fn encode(&self) -> Vec<u8> {
        record::encode(SNAPSHOT_VERSION, &self.0.0)
    }

    /// The same, compressed.
    pub(crate) fn encode_compressed(&self) -> Vec<u8> {
        record::encode_compressed(SNAPSHOT_VERSION, &self.0.0)
    }

    /// Reads what [`Snapshot::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        record::decode(SNAPSHOT_VERSION..=SNAPSHOT_VERSION, bytes).map(|folded| Self(SessionView(folded)))
    }
}
