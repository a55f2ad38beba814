//! What a recorded conversation would have cost through foldlog, with no call to any provider.

mod needs;
mod scale;
mod texts;

use std::{collections::HashMap, sync::Arc};

use self::{
    needs::Needs,
    scale::Scale,
    texts::{Counts, Texts},
};
use super::{Driver, Transcript, TranscriptEntry};
use crate::{
    cost::{CostModel, Costs},
    log::Replayed,
    meter::TokenCounter,
    model::{Error, Estimate},
    policy,
    settings::{Preset, Settings},
    wire::{Header, Request},
};

/// Estimates a transcript's bill under any settings. It counts each text once, however often it is run.
///
/// The transcript is played at its own times, and priced by the [`CostModel`]. Its usage gives the size of a system
/// prompt that it lacks, and how the provider counted. A digest stands for each summary, and is priced as a model's.
/// The agent's moves are the recorded ones, whatever was taken from its prompt.
///
/// ```
/// use foldlog::{Api, Forecaster, Route, Settings, Transcript};
///
/// let transcript = Transcript::parse(&std::fs::read("examples/sample.json")?)?;
/// let header = transcript.header(Route::new(Api::OpenAi, "openai", "a-model").window(6000));
/// let costs = Forecaster::new(&transcript, header).run(Settings::default())?;
/// assert!(costs.steps > 0 && costs.sent.tokens < costs.steps * 6000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Forecaster {
    transcript: Transcript,
    header: Header,
    counter: Arc<dyn TokenCounter>,
    texts: Texts,
    /// What each step's reply had to be shown, by its index.
    needs: HashMap<usize, Needs>,
}

impl Forecaster {
    /// Reads the transcript, which takes a moment for a long one. `header` opens each of its requests.
    pub fn new(transcript: &Transcript, header: Header) -> Self {
        let counts = Arc::new(Counts::default());
        let Scale { density, dry_run } = Scale::of(transcript, &header, &counts);
        let counter = counts.scaled(density);
        Self {
            transcript: transcript.clone(),
            header: Header { dry_run: Some(dry_run), ..header },
            texts: Texts::new(counter.clone()),
            needs: Needs::of_steps(transcript),
            counter,
        }
    }

    /// The estimate under these settings. It is the same every time.
    pub fn run(&self, settings: Settings) -> Result<Costs, Error> {
        let counter = self.scaled_counter(settings.preset);
        let mut driver = Driver::new(policy::sizer(settings.into(), counter), self.header.clone())?;
        let preset = driver.preset();
        driver.play(&self.transcript, |reply, request| self.note(preset, reply, request))?;
        let mut model = CostModel::default();
        driver.events().iter().try_for_each(|event| model.apply(event))?;
        Ok(model.total())
    }

    /// The header for a session that a [`Player`](super::Player) plays with this forecaster.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The counter for that session's runtime, which counts as the transcript's provider did. A preset that uses no
    /// tokenizer keeps its own.
    pub fn counter(&self, preset: Preset) -> Option<impl TokenCounter + use<>> {
        self.scaled_counter(preset).map(|counter| move |text: &str| counter.count(text))
    }

    fn scaled_counter(&self, preset: Preset) -> Option<Arc<dyn TokenCounter>> {
        (preset == self.texts.sizer.settings.preset).then(|| self.counter.clone())
    }

    /// What to log of the step that `reply` answers. A step that has failed has no request.
    pub(super) fn note(&self, preset: Preset, reply: &TranscriptEntry, request: Option<&Request>) -> Replayed {
        let size = |request: &Request| {
            let messages = request.messages().iter().map(|message| self.texts.of(message).size);
            (self.texts.sizer.header(&self.header).size + messages.sum::<Estimate>()).0
        };
        let lacks =
            request.zip(self.needs.get(&reply.index)).map(|(request, needs)| needs.lacking_in(request, &self.texts));
        Replayed {
            tokens: request.filter(|_| self.scaled_counter(preset).is_none()).map(size),
            lacks: lacks.unwrap_or_default(),
            ..reply.note(request.is_none())
        }
    }
}

impl std::fmt::Debug for Forecaster {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Forecaster").field("transcript", &self.transcript).finish_non_exhaustive()
    }
}
