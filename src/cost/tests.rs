//! The pricing of steps whose sizes and usage are given.

use super::{
    Costs,
    calls::{Call, CallKind, StepCall},
    pricing::Pricing,
};
use crate::model::{LongPrompt, Tariff, Usage, known::CLAUDE};

/// A step with no reply that read `read` tokens from the cache and wrote the rest.
fn step(prompt: u64, read: u64) -> StepCall {
    let usage = Usage { cached_tokens: read, cache_write_tokens: prompt - read, ..Usage::new(prompt, 0) };
    StepCall { prompt, reported: Some(usage), ..StepCall::default() }
}

/// Each step comes at its minute. Reads cost 0.1 and writes 1.25, and the cache lasts five minutes.
fn priced(steps: impl IntoIterator<Item = (u64, StepCall)>) -> Costs {
    let mut pricing = Pricing::default();
    let call = |(minute, step): (u64, StepCall)| Call {
        seq: 0,
        time_ms: minute * 60_000,
        tariff: CLAUDE,
        lasts_an_hour: false,
        kind: CallKind::Step(step.into()),
    };
    steps.into_iter().map(call).map(|call| pricing.price(&call).costs).sum()
}

fn totals(costs: Costs) -> [f64; 2] {
    [costs.tokens.total.round(), costs.tokens.alone.round()]
}

#[test]
fn with_no_fold_nothing_is_saved_whatever_the_cache_did() {
    let costs = priced([step(1000, 0), step(2000, 1000), step(3000, 0), step(4000, 200)].map(|step| (0, step)));
    assert_eq!((totals(costs), costs.ratio()), ([11_120.0; 2], 1.0));
}

#[test]
fn an_edit_pays_for_the_cache_that_it_breaks_unless_that_had_expired() {
    let edited = |read| StepCall { intact: Some(400), whole: Some(11_000), ..step(5000, read) };
    let after = || StepCall { whole: Some(12_000), ..step(6000, 5000) };
    let warm = priced([(0, step(10_000, 0)), (1, edited(400)), (1, after())]);
    assert_eq!(totals(warm), [12_500.0 + 5790.0 + 1750.0, 12_500.0 + 2250.0 + 2350.0]);
    let cold = priced([(0, step(10_000, 0)), (6, edited(0)), (6, after())]);
    assert_eq!(totals(cold), [12_500.0 + 6250.0 + 1750.0, 12_500.0 + 13_750.0 + 2350.0]);
}

#[test]
fn a_miss_that_no_edit_explains_is_on_both_bills() {
    let missed = StepCall { whole: Some(12_000), ..step(6000, 0) };
    let costs = priced([(0, StepCall { whole: Some(11_000), ..step(5000, 0) }), (1, missed)]);
    assert_eq!((costs.sent.cache_reads, costs.sent_alone.cache_reads), (0, 0));
}

#[test]
fn a_call_of_recall_is_paid_for_only_through_foldlog() {
    let recall = StepCall { is_hidden: true, whole: Some(2000), ..step(2000, 1000) };
    let answer = StepCall { whole: Some(2000), ..step(2400, 2000) };
    let costs = priced([(0, step(1000, 0)), (0, recall), (0, answer)]);
    assert_eq!(totals(costs), [1250.0 + 1350.0 + 700.0, 1250.0 + 1350.0]);
    assert_eq!((costs.steps, costs.lookups), (2, 1));
}

#[test]
fn without_usage_the_cache_holds_what_was_not_edited() {
    let bare = |prompt, intact| (0, StepCall { prompt, intact, ..StepCall::default() });
    let costs = priced([bare(2000, None), bare(5000, None), bare(3000, Some(1500))]);
    assert_eq!((costs.sent.cache_reads, costs.sent.cache_writes), (2000 + 1500, 2000 + 3000 + 1500));
    assert!(costs.is_estimate);
}

#[test]
fn the_agent_alone_summarizes_before_its_window_is_full() {
    let at = |whole| (0, StepCall { whole: Some(whole), fixed: 2000, window: Some(40_000), ..step(5000, 0) });
    let costs = priced([at(30_000), at(35_000), at(38_000), at(39_000)]);
    // After its summary of 1,000 tokens it has the system prompt, the summary and the 3,000 that are new.
    assert_eq!((costs.alone_summaries, costs.sent_alone.tokens), (1, 30_000 + 35_000 + 6000 + 7000));
    assert_eq!(costs.tokens.alone_summaries_cost, 3500.0 + 5.0 * 1000.0);
}

#[test]
fn a_summary_in_pieces_is_not_priced_as_one_long_prompt() {
    let tariff = Tariff { long_prompt: Some(LongPrompt::new(272_000, 2.0, 1.5)), ..CLAUDE };
    let cost = |calls| {
        let kind = CallKind::Summary { usage: Usage::new(300_000, 0), calls };
        Pricing::default().price(&Call { seq: 0, time_ms: 0, tariff, lasts_an_hour: false, kind }).costs.tokens.total
    };
    assert_eq!([cost(1), cost(3)], [600_000.0, 300_000.0]);
}
