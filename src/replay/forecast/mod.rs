//! What a recorded conversation would have cost through foldlog, with no call to any provider.

mod cache;
mod needs;
mod provider;
mod scale;
mod texts;

use std::{cell::RefCell, iter::Sum, rc::Rc, sync::Arc};

use serde::Serialize;

use self::{needs::Needs, provider::Provider, scale::Scale, texts::Texts};
use super::{Driver, Transcript, driver::is_step};
use crate::{
    model::{Error, Tariff, Usage, tuning::forecast::*},
    settings::Settings,
    wire::{Header, Request},
};

/// Estimates a transcript's bill under any settings. It counts each text once, however often it is run.
///
/// The transcript is played on the [`Driver`], at its own times, against a model of the provider's cache.
/// Its usage gives the size of a system prompt that it lacks, and how the provider counted. Each summary is
/// filler of a usual length. The agent's moves are the recorded ones, whatever was taken from its prompt.
///
/// ```
/// use foldlog::{Api, Forecaster, Route, Settings, Transcript};
///
/// let transcript = Transcript::parse(&std::fs::read("examples/sample.json")?)?;
/// let header = transcript.header(Route::new(Api::OpenAi, "openai", "a-model").window(6000));
/// let forecast = Forecaster::new(&transcript, header).run(Settings::default())?;
/// assert!(forecast.total() > 0.0 && forecast.failed_steps == 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Forecaster {
    transcript: Transcript,
    header: Header,
    density: f64,
    texts: Arc<Texts>,
    /// What each step's reply had to be shown.
    needs: Vec<Needs>,
}

/// An estimate of a bill, in the unit of the [`Tariff`]. It leaves out the steps' own output, which foldlog
/// does not change. Forecasts can be summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Forecast {
    /// How many steps there were.
    pub steps: u64,
    /// Those that got no request, or one that was too long. They cost nothing.
    pub failed_steps: u64,
    /// What the steps' prompts cost when they were recorded, or zero if the transcript has no usage.
    pub billed: f64,
    /// What they would have cost.
    pub steps_cost: f64,
    /// How many calls for summaries there would have been.
    pub summaries: u64,
    /// What those would have cost.
    pub summaries_cost: f64,
    /// The steps whose recorded calls used something that had left the prompt.
    pub lookups: u64,
    /// The cost of one more call for each, and of a page of text.
    pub lookups_cost: f64,
    /// Those of them that lacked a path.
    pub missing_paths: u64,
    /// Those that lacked a long identifier or a hash.
    pub missing_names: u64,
    /// Those that lacked most of the lines that an edit quoted.
    pub blind_edits: u64,
}

impl Forecast {
    /// All that would have been paid.
    pub fn total(&self) -> f64 {
        self.steps_cost + self.summaries_cost + self.lookups_cost
    }
}

impl Sum for Forecast {
    fn sum<I: Iterator<Item = Self>>(forecasts: I) -> Self {
        forecasts.fold(Self::default(), |sum, one| Self {
            steps: sum.steps + one.steps,
            failed_steps: sum.failed_steps + one.failed_steps,
            billed: sum.billed + one.billed,
            steps_cost: sum.steps_cost + one.steps_cost,
            summaries: sum.summaries + one.summaries,
            summaries_cost: sum.summaries_cost + one.summaries_cost,
            lookups: sum.lookups + one.lookups,
            lookups_cost: sum.lookups_cost + one.lookups_cost,
            missing_paths: sum.missing_paths + one.missing_paths,
            missing_names: sum.missing_names + one.missing_names,
            blind_edits: sum.blind_edits + one.blind_edits,
        })
    }
}

impl Forecaster {
    /// Reads the transcript, which takes a moment for a long one. `header` is as for a [`Driver`].
    pub fn new(transcript: &Transcript, header: Header) -> Self {
        let texts = Arc::new(Texts::default());
        let scale = Scale::of(transcript, &header, &texts);
        Self {
            header: scale.filled(header),
            density: scale.density,
            needs: Needs::of_steps(transcript),
            transcript: transcript.clone(),
            texts,
        }
    }

    /// The estimate under these settings. It is the same every time.
    pub fn run(&self, settings: Settings) -> Result<Forecast, Error> {
        let tariff = settings.tariff(self.header.route());
        let entries = self.transcript.entries_for(settings.preset);
        let provider = Provider::new(self.texts.clone(), self.density, tariff, &settings);
        let provider = Rc::new(RefCell::new(provider));
        let summarizer = provider.clone();
        let mut driver = Driver::with_sizer(self.texts.sizer_for(settings), self.header.clone())?
            .summarizer(move |request| summarizer.borrow_mut().summarize(request));

        let mut needs = self.needs.iter();
        for entry in &entries {
            provider.borrow_mut().pass(entry.time_ms);
            let mut usage = None;
            if is_step(entry) {
                let sums_before = provider.borrow().forecast;
                let request = driver.pre_step().ok();
                let mut provider = provider.borrow_mut();
                usage = request.as_ref().and_then(|request| provider.answer(request));
                let answered = request.as_ref().zip(usage);
                self.count_step(&mut provider.forecast, &tariff, answered, needs.next());
                provider.forecast.billed += entry.usage.map_or(0.0, |usage| tariff.prompt_cost(usage));
                // A step that a fork has copied shapes the context, and costs nothing a second time.
                if entry.is_billed_elsewhere {
                    provider.forecast = sums_before;
                }
            }
            let usage = usage.map(|usage| Usage { completion_tokens: self.texts.of(&entry.message).size.0, ..usage });
            driver.take(entry, usage)?;
        }
        Ok(provider.borrow().forecast)
    }

    fn count_step(&self, sums: &mut Forecast, tariff: &Tariff, step: Option<(&Request, Usage)>, needs: Option<&Needs>) {
        sums.steps += 1;
        let (Some((request, usage)), Some(needs)) = (step, needs) else {
            sums.failed_steps += 1;
            return;
        };
        sums.steps_cost += tariff.prompt_cost(usage);
        let lacks = needs.lacking_in(request, &self.texts);
        sums.missing_paths += u64::from(lacks.path);
        sums.missing_names += u64::from(lacks.name);
        sums.blind_edits += u64::from(lacks.lines);
        if lacks.path || lacks.name || lacks.lines {
            sums.lookups += 1;
            sums.lookups_cost += tariff.cost(Usage {
                cached_tokens: usage.prompt_tokens,
                cache_write_tokens: LOOKUP_RESULT.0,
                ..Usage::new(usage.prompt_tokens + LOOKUP_RESULT.0, LOOKUP_CALL.0)
            });
        }
    }
}

impl std::fmt::Debug for Forecaster {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Forecaster").field("transcript", &self.transcript).finish_non_exhaustive()
    }
}
