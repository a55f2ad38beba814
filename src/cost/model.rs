//! Finds in a log each call that was made, and how large the agent's own request would have been.

use std::collections::HashMap;

use super::{
    Costs, PricedCall,
    calls::{Call, CallKind, StepCall},
    pricing::Pricing,
};
use crate::{
    engine::SessionView,
    log::{Answered, Event, EventKind, Node, Note, Remedy, Replayed, SessionOrigin, Source, Summarized, Trigger},
    model::{Charge, Purpose, Route, Seq, StoreError, Tariff, known, tuning::cost::BYTES_PER_TOKEN},
    settings::Settings,
};

/// The calls in one session's log, with their prices. Start from the default, and [`apply`](Self::apply) each event.
#[derive(Clone, Debug, Default)]
pub struct CostModel {
    view: SessionView,
    origin: SessionOrigin,
    calls: Vec<Call>,
    /// How many of the calls came before a fork, and are on its parent's bill.
    inherited: usize,
    growth: Growth,
    /// What `growth` was after each event that changed it, for a rewind to go back to.
    earlier_growth: Vec<(Seq, Growth)>,
    /// The size of each message, as the client has it.
    sizes: HashMap<Seq, u64>,
    /// What has been noted of the reply that comes next.
    replayed: Option<Replayed>,
    /// The place in `calls` of the step that the latest message answered.
    latest_step: Option<usize>,
    /// Why the open compaction runs, and how many calls it has taken.
    compaction: Option<(Trigger, u64)>,
}

/// The last step's prompts, and what has happened to the history since.
#[derive(Clone, Copy, Debug, Default)]
struct Growth {
    reply: Seq,
    prompt: u64,
    whole: u64,
    /// By the session's own count, what the client's history has grown by, and what only the model has been sent.
    added: i64,
    hidden: u64,
    is_edited: bool,
    is_revised: bool,
    /// Whether foldlog has ever made the request other than the client's.
    differs: bool,
    was_folded: bool,
}

impl CostModel {
    /// Takes in the next event. One that cannot follow those before it is [`StoreError::Damaged`].
    pub fn apply(&mut self, event: &Event) -> Result<(), StoreError> {
        let step = self.step_before(event);
        let prompt_before = matches!(event.kind, EventKind::CompactionSummary(_)).then(|| self.view.status().tokens);
        self.view.apply(event)?;
        let call = match &event.kind {
            EventKind::Message { .. } => {
                self.latest_step = step.is_some().then_some(self.calls.len());
                step.map(|step| (self.tariff(), CallKind::Step(step.into())))
            }
            EventKind::CompactionSummary(summary) => self.summary_call(summary, prompt_before.unwrap_or_default()),
            EventKind::CompactionEnd { charge: Some(charge), .. } | EventKind::Spend(charge) => self.spend(charge),
            kind => {
                self.take_note(kind);
                None
            }
        };
        let lasts_an_hour = self.view.state().cache.lasts_an_hour;
        self.calls.extend(call.map(|(tariff, kind)| Call {
            seq: event.seq,
            time_ms: event.time_ms,
            tariff,
            lasts_an_hour,
            kind,
        }));
        self.follow_history(event);
        if event.fork.is_some() {
            self.inherited = self.calls.len();
        }
        Ok(())
    }

    /// The session after the last event.
    pub fn view(&self) -> &SessionView {
        &self.view
    }

    /// Where the session came from.
    pub fn origin(&self) -> &SessionOrigin {
        &self.origin
    }

    /// Whether its requests were only worked out and never sent: it is a replay, or was made in shadow mode.
    pub fn is_dry_run(&self) -> bool {
        self.view.state().is_dry_run()
    }

    /// Each call, in order. A fork's own calls begin where it parted from its parent.
    pub fn calls(&self) -> impl Iterator<Item = PricedCall> {
        self.calls_with_inherited().skip(self.inherited)
    }

    /// All of [`calls`](Self::calls) together.
    pub fn total(&self) -> Costs {
        self.calls().map(|call| call.costs).sum()
    }

    pub(crate) fn calls_with_inherited(&self) -> impl Iterator<Item = PricedCall> {
        let mut pricing = Pricing::default();
        self.calls.iter().map(move |call| {
            let mut priced = pricing.price(call);
            priced.costs.is_subscription = self.origin.is_subscription;
            priced
        })
    }

    /// The step that `event` answers, measured before the view has the reply.
    fn step_before(&mut self, event: &Event) -> Option<StepCall> {
        let EventKind::Message { source: Source::Model, item, usage, answered } = &event.kind else { return None };
        let replayed = self.replayed.take().unwrap_or_default();
        let reported = usage.as_deref().copied().filter(|usage| usage.prompt_tokens > 0);
        let (state, status, estimate) = (self.view.state(), self.view.status(), self.view.estimate());
        // A reply that came with a client's history answers no request, or is logged as if it did to void its thinking.
        let had_request = |answered: Answered| !answered.stale || answered.estimate != estimate;
        if reported.is_none() && (replayed.has_failed || !answered.is_some_and(had_request)) {
            return None;
        }

        let prompt = reported.map(|usage| usage.prompt_tokens).or(replayed.tokens).unwrap_or(status.tokens);
        let density = prompt as f64 / estimate.as_f64().max(1.0);
        let scaled = |size: u64| (size as f64 * density).round() as u64;
        let (last, fixed) = (self.growth, scaled(state.lead.size.0).min(prompt));
        let whole = if !last.differs {
            prompt
        } else if last.is_edited || last.is_revised {
            last.whole.max(fixed).saturating_add_signed((last.added as f64 * density) as i64)
        } else {
            // The provider's own count of what is new also covers images, whose size is only guessed.
            last.whole.saturating_add(prompt).saturating_sub(last.prompt).saturating_sub(scaled(last.hidden))
        };
        let unedited = state.surface.iter().take_while(|node| node.seq <= last.reply).map(Node::sent_size);
        let intact = last.is_edited.then(|| match state.relay().filter(|_| !last.was_folded) {
            // A proxy's first fold brings the recall tools.
            Some(relay) if !relay.late_tools => 0,
            _ => fixed + scaled(unedited.map(|size| size.0).sum()),
        });
        let (differs, was_folded) = (last.differs, state.is_folded);
        self.growth = Growth { reply: event.seq, prompt, whole, differs, was_folded, ..Growth::default() };
        Some(StepCall {
            reply: event.seq,
            reply_tokens: item.tokens,
            whole: differs.then_some(whole),
            window: status.window,
            cap: status.max_output.unwrap_or_default(),
            prompt,
            fixed,
            intact,
            reported,
            replayed,
            ..StepCall::default()
        })
    }

    fn summary_call(&self, summary: &Summarized, prompt: u64) -> Option<(Tariff, CallKind)> {
        let (_, calls) = self.compaction.filter(|(trigger, _)| *trigger != Trigger::Carried)?;
        let is_free = if summary.digest { !self.is_dry_run() } else { summary.is_supplied() };
        let kind = match summary.usage {
            Some(usage) => CallKind::Summary { usage, calls },
            None if is_free => return None,
            None => CallKind::UnreportedSummary { prompt, length: summary.text.len() as u64 / BYTES_PER_TOKEN },
        };
        Some((self.tariff_of(&summary.model, summary.digest), kind))
    }

    fn spend(&mut self, charge: &Charge) -> Option<(Tariff, CallKind)> {
        let (tariff, usage) = (self.tariff_of(&charge.model, false), charge.usage);
        match (charge.purpose, self.latest_step()) {
            (Purpose::Step, Some(step)) if step.reported.is_none() && step.reported_alone.is_none() => {
                step.reported_alone = Some(usage).filter(|usage| usage.prompt_tokens > 0);
                None
            }
            (Purpose::Step | Purpose::FailedStep, _) => Some((tariff, CallKind::Other(usage))),
            _ => Some((tariff, CallKind::Summary { usage, calls: self.compaction.map_or(1, |(_, calls)| calls) })),
        }
    }

    fn take_note(&mut self, kind: &EventKind) {
        match (kind, &mut self.compaction) {
            (EventKind::CompactionStart { trigger, .. }, compaction) => *compaction = Some((*trigger, 1)),
            (EventKind::Remedy(Remedy::Pieces { count }), Some((_, calls))) => *calls = (*calls).max(*count as u64),
            (EventKind::Remedy(Remedy::AskedShorter), Some((_, calls))) => *calls += 1,
            _ => {}
        }
        self.replayed = Replayed::read(kind).or(self.replayed);
        if let Some(origin) = SessionOrigin::read(kind) {
            self.origin = origin;
        }
        if let (Some(hidden), Some(step)) = (kind.hidden_message(), self.latest_step()) {
            step.is_hidden |= step.reply == hidden;
        }
    }

    fn follow_history(&mut self, event: &Event) {
        let growth = &mut self.growth;
        let mut resize = |message: Seq, size: u64| {
            let old = self.sizes.insert(message, size).unwrap_or_default();
            growth.added = growth.added.saturating_add_unsigned(size).saturating_sub_unsigned(old);
            old
        };
        match &event.kind {
            EventKind::Message { item, .. } => drop(resize(event.seq, item.tokens)),
            EventKind::Revision { original, revised, .. } => {
                resize(*original, revised.as_ref().map_or(0, |(_, item)| item.tokens));
                growth.is_revised = true;
            }
            EventKind::Shown { message, .. } if event.kind.hidden_message().is_some() => {
                let size = resize(*message, 0);
                (growth.hidden, growth.differs) = (growth.hidden.saturating_add(size), true);
            }
            EventKind::Replacement { .. } | EventKind::Checkpoint { .. } | EventKind::Undo { .. } => {
                (growth.is_edited, growth.differs) = (true, true);
            }
            EventKind::Rewind(rewound) => {
                let earlier =
                    &self.earlier_growth[..self.earlier_growth.partition_point(|(seq, _)| *seq < rewound.before)];
                *growth = earlier.last().map(|(_, growth)| *growth).unwrap_or_default();
            }
            _ => return,
        }
        self.earlier_growth.push((event.seq, self.growth));
    }

    fn latest_step(&mut self) -> Option<&mut StepCall> {
        match &mut self.calls.get_mut(self.latest_step?)?.kind {
            CallKind::Step(step) => Some(step),
            _ => None,
        }
    }

    /// The prices that were in force. A log of an earlier release has none, so the catalogue's stand in.
    fn tariff(&self) -> Tariff {
        let Some(header) = self.view.header() else { return known::PLAIN };
        let tariff = self.view.state().lead.rules.tariff.unwrap_or_else(|| Settings::default().tariff(&header.route));
        Tariff { cache_lifetime: header.cache_lifetime().or(tariff.cache_lifetime), ..tariff }
    }

    /// The prices of a model that summarized. A digest stands for the model that would have been asked.
    fn tariff_of(&self, model: &str, is_digest: bool) -> Tariff {
        let named = self.view.state().lead.rules.summary_tariff;
        match self.view.state().route().filter(|route| route.model != model) {
            Some(_) if is_digest => named.unwrap_or_else(|| self.tariff()),
            Some(route) => named.unwrap_or_else(|| Settings::default().tariff(&Route::new(route.api, "", model))),
            None => self.tariff(),
        }
    }
}
