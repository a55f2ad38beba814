//! Whether to keep the provider's cache from expiring during a pause, and with what call.

use std::time::Duration;

use crate::{
    log::EventKind,
    meter::Context,
    model::{Charge, Purpose, Tokens, Usage, tuning::warm::*},
    policy::Policy,
    wire::{Request, marked_prefixes},
};

/// A call that keeps the provider's cache of a conversation from expiring.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeepWarm {
    /// It is due this long after the step, or the call before it, was sent.
    pub every: Duration,
    /// The step's request again, with the lowest cap that the provider takes.
    pub request: Request,
}

/// The next call, if one is expected to pay. `step` is the request that the latest reply answered.
pub(super) fn next_call(cx: Context, policy: &dyn Policy, step: &Request) -> Option<KeepWarm> {
    let cache = &cx.state.cache;
    // After an edit, the next step would not read what the call keeps.
    let is_unedited = cache.reply > Some(cx.state.edited);
    if !cx.settings.keep_warm || !is_unedited || cache.refresh_missed || cache.refreshes >= MOST_CALLS {
        return None;
    }
    let tariff = cx.tariff();
    let every = tariff.cache_lifetime?.mul_f64(DUE);
    // A budget for thinking must be under the cap, and changing it would break the cache.
    let cap = step.header.thinking_budget().unwrap_or(0).saturating_add(step.header.form().rules().least_cap);

    let price = step.tokens as f64 * tariff.cached + cap as f64 * tariff.output;
    // A cold cache is a chance to mask for nothing, so what could be masked is not worth keeping.
    let saving = (at_risk(cx, step) - cx.meter.scale(policy.maskable(cx))).as_f64() * tariff.rewrite();
    // The longer a pause has lasted, the less likely it is to end before the next call is due.
    let odds = f64::from(FIRST_ODDS + cache.refreshes);
    let spent = f64::from(cache.refreshes + 1) * price;
    let pays = price * odds <= saving && spent <= saving * cx.settings.keep_warm_budget;
    pays.then(|| KeepWarm { every, request: Request { max_output: Some(cap), ..step.clone() } })
}

/// What logs a call that was made.
pub(super) fn spend(cx: Context, usage: Usage) -> EventKind {
    EventKind::Spend(Charge::new(Purpose::KeepWarm, cx.state.route(), usage).into())
}

/// What the next step would have to write again if the cache expired.
fn at_risk(cx: Context, step: &Request) -> Tokens {
    let prompt = Tokens(step.tokens);
    match marked_prefixes(step).as_deref() {
        Some([]) => Tokens::ZERO,
        // The system prompt and the tools would outlast the rest.
        Some([(0, true), ..]) if !cx.state.cache.lasts_an_hour => prompt - cx.meter.scale(cx.state.lead.size),
        _ => prompt,
    }
}
