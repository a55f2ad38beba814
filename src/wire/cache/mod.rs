//! Anthropic's cache marks, which gateways to Claude also take in chat form.
//!
//! The provider stores a prefix only at a mark, and finds it only from a mark at or soon after its end. The
//! rules are those of <https://platform.claude.com/docs/en/build-with-claude/prompt-caching>. Marks are
//! placed when a body is written, so a request's messages never hold foldlog's.

mod holder;
#[cfg(feature = "proxy")]
mod relayed;
#[cfg(feature = "http")]
mod unplanned;

use serde_json::{Map, Value};

use self::holder::{Mark, MarkHolder};
#[cfg(feature = "proxy")]
pub(crate) use self::relayed::{ClientMarks, names_mark, without_marks};
#[cfg(feature = "http")]
pub(crate) use self::unplanned::mark_repeated_prefix;
use super::{Message, Request};
use crate::model::{json::Raw, known::LOOKBACK};

pub(super) const FIELD: &str = "cache_control";
/// Anthropic refuses a request with more.
const MOST_MARKS: usize = 4;

/// Whose cache marks a wire form has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marks {
    None,
    /// Some servers take them and others refuse them, so only a host adds them.
    Hosts,
    /// Nothing is cached without them.
    Needed,
}

/// The prefixes of a request that other requests share, each as the number of messages in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Prefixes {
    pub(crate) stored: Option<usize>,
    pub(crate) settled: Option<usize>,
    /// Whether the tools and the system prompt are to be stored for an hour.
    pub(crate) lasting_opening: bool,
    /// Whether the messages are too.
    pub(crate) lasting_history: bool,
}

/// What a request is to do with the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Caching {
    /// The host's marks are sent as they are.
    #[default]
    Unplanned,
    /// The host's marks are sent, as far as the provider takes them.
    Hosts,
    /// Reads the prefix that is `stored`, and stores the whole request and the prefix that is `settled`.
    Step(Prefixes),
    /// Reads the longer of two prefixes that is still there. No request will repeat what follows it.
    Read(Prefixes),
    /// No other request begins as it does.
    Off,
}

/// What is sent in place of a request's own pieces.
pub(super) struct Marked {
    pub(super) tools: Vec<Raw>,
    pub(super) system: Vec<Message>,
    pub(super) messages: Vec<Message>,
    /// Whether the top-level field, which marks the end of the request, is to be left out.
    pub(super) drops_field: bool,
}

/// A place that could have a mark.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MarkPlace {
    holder: usize,
    /// Which of the host's marks in the holder it is, or [`MarkPlace::END`].
    mark: usize,
}

impl MarkPlace {
    /// The holder's last block.
    const END: usize = usize::MAX;
}

pub(crate) fn has_mark(message: &Message) -> bool {
    holder::may_have_mark(message.json())
}

/// The pieces of `request` with their marks, or `None` if it is sent as it is. `further` are the fields that
/// are added to its body.
pub(super) fn marked(request: &Request, messages: &[Message], further: &Map<String, Value>) -> Option<Marked> {
    let caching = match (request.header.form().rules().cache_marks, request.caching) {
        (Marks::None, _) | (_, Caching::Unplanned) => return None,
        (Marks::Hosts, _) => Caching::Hosts,
        (Marks::Needed, caching) => caching,
    };
    let tools = request.raw_tools();
    let mut holders: Vec<_> = tools.iter().map(|tool| MarkHolder::Tool(tool)).collect();
    holders.extend(request.system().iter().chain(messages).map(MarkHolder::Message));
    let prompt = Prompt::new(&holders, holders.len() - messages.len(), automatic_mark(request, further));
    if caching == Caching::Hosts && prompt.hosts.is_empty() {
        return None;
    }

    let drops_field = matches!(caching, Caching::Read(_) | Caching::Off);
    let automatic = prompt.automatic.as_ref().filter(|_| !drops_field);
    let marks = prompt.marks(caching, automatic);

    let mut marked = Marked { tools: Vec::new(), system: Vec::new(), messages: Vec::new(), drops_field };
    for (index, holder) in holders.iter().enumerate() {
        let at =
            |mark| marks.iter().find(|(place, _)| *place == MarkPlace { holder: index, mark }).map(|(_, mark)| mark);
        match holder {
            MarkHolder::Tool(tool) => marked.tools.push(holder.with_marks(at).unwrap_or_else(|| (*tool).to_owned())),
            MarkHolder::Message(message) => {
                let list = if index < prompt.opening { &mut marked.system } else { &mut marked.messages };
                list.push(holder.with_marks(at).map_or_else(|| (*message).clone(), |json| Message::built(&json)));
            }
        }
    }
    Some(marked)
}

/// The top-level field, by which the provider itself marks the end of the request.
fn automatic_mark(request: &Request, further: &Map<String, Value>) -> Option<Mark> {
    match further.get(FIELD) {
        Some(Value::Null) => None,
        Some(mark) => Some(Mark::from_value(mark)),
        None => request.header.sent_fields().find(|(name, _)| *name == FIELD).map(|(_, mark)| Mark::new(mark)),
    }
}

/// A request's tools, system prompt and messages, in the order in which the provider reads them.
struct Prompt<'a> {
    holders: &'a [MarkHolder<'a>],
    /// How many of them are tools and system prompt.
    opening: usize,
    hosts: Vec<(MarkPlace, Mark)>,
    automatic: Option<Mark>,
}

impl<'a> Prompt<'a> {
    fn new(holders: &'a [MarkHolder<'a>], opening: usize, automatic: Option<Mark>) -> Self {
        let mut hosts = Vec::new();
        for (index, holder) in holders.iter().enumerate() {
            let marks = holder.marks().into_iter().enumerate();
            hosts.extend(marks.map(|(mark, value)| (MarkPlace { holder: index, mark }, value)));
        }
        Self { holders, opening, hosts, automatic }
    }

    /// The places that get a mark, in the prompt's order.
    fn places(&self, caching: Caching, automatic: bool) -> Vec<MarkPlace> {
        let mut wanted = self.by_worth(caching);
        if automatic {
            // A second mark on the last block would be wasted, or refused for another lifetime.
            wanted.retain(|place| place.holder + 1 != self.holders.len());
        }
        let mut places = Vec::new();
        for place in wanted {
            if places.len() + usize::from(automatic) < MOST_MARKS && !places.contains(&place) {
                places.push(place);
            }
        }
        places.sort_unstable();
        places
    }

    /// The places at which a mark is of use, the most useful first.
    fn by_worth(&self, caching: Caching) -> Vec<MarkPlace> {
        let hosts = self.hosts.iter().rev().map(|(place, _)| *place);
        let (mut opening, in_messages): (Vec<_>, Vec<_>) = hosts.partition(|place| place.holder < self.opening);
        let after = |messages: Option<usize>| self.last_place(self.opening + messages.filter(|count| *count > 0)?);
        let (ours, stored) = match caching {
            Caching::Unplanned | Caching::Off => return Vec::new(),
            Caching::Hosts => {
                return in_messages.first().into_iter().chain(&opening).chain(&in_messages).copied().collect();
            }
            Caching::Read(Prefixes { stored, settled, .. }) => (vec![after(stored), after(settled)], None),
            Caching::Step(Prefixes { stored, settled, .. }) => {
                let ours = vec![self.last_place(self.holders.len()), after(settled)];
                (ours, after(stored))
            }
        };
        let mut places: Vec<_> = ours.into_iter().flatten().collect();
        // Where a later mark finds the stored prefix, one of the host's is worth more than a mark on that.
        places.extend(stored.filter(|stored| !places.iter().any(|later| self.looks_back_to(*later, *stored))));
        // The host knows which part of its opening other sessions share.
        if opening.is_empty() {
            opening.extend(self.last_place(self.opening));
        }
        places.extend(opening.into_iter().chain(stored));
        places
    }

    /// The last block that can bear a mark in the holders before `end`.
    fn last_place(&self, end: usize) -> Option<MarkPlace> {
        let holder = self.holders.get(..end)?.iter().rposition(MarkHolder::can_bear_mark)?;
        Some(MarkPlace { holder, mark: MarkPlace::END })
    }

    fn looks_back_to(&self, from: MarkPlace, to: MarkPlace) -> bool {
        let between = self.holders.get(to.holder + 1..=from.holder);
        between.is_some_and(|between| between.iter().map(MarkHolder::most_blocks).sum::<usize>() < LOOKBACK)
    }

    /// The marks and their places. Foldlog's last as long as the host last asked of the conversation.
    fn marks(&self, caching: Caching, automatic: Option<&Mark>) -> Vec<(MarkPlace, Mark)> {
        let places = self.places(caching, automatic.is_some());
        let lasting_opening = matches!(caching, Caching::Step(plan) | Caching::Read(plan) if plan.lasting_opening);
        let latest = self.hosts.last().filter(|(place, _)| place.holder >= self.opening).map(|(_, mark)| mark);
        let ours = self.automatic.as_ref().or(latest).map(Mark::same_lifetime).unwrap_or_default();
        let mark_at = |place| self.hosts.iter().find(|(own, _)| *own == place).map_or(&ours, |(_, mark)| mark).clone();
        let mut marks: Vec<_> = places.into_iter().map(|place| (place, mark_at(place))).collect();
        // No mark may outlive one before it. All before a long-lived mark is billed at its rate anyway.
        let mut long_lived_follows = automatic.is_some_and(Mark::is_long_lived)
            || matches!(caching, Caching::Step(plan) if plan.lasting_history);
        for (place, mark) in marks.iter_mut().rev() {
            long_lived_follows |= mark.is_long_lived() || (lasting_opening && place.holder < self.opening);
            if long_lived_follows {
                mark.make_long_lived();
            }
        }
        marks
    }
}
