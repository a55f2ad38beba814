//! The size and the text of each message, found once however many requests hold it.

use std::sync::Arc;

use dashmap::DashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    meter::{Sizer, TokenCounter},
    model::Estimate,
    policy,
    settings::Settings,
    wire::Message,
};

/// The tokens in each text that has been counted, by its hash.
#[derive(Default)]
pub(super) struct Counts(DashMap<u64, u64>);

impl Counts {
    /// A counter that gives `density` tokens for each of the default preset's.
    pub(super) fn scaled(self: &Arc<Self>, density: f64) -> Arc<dyn TokenCounter> {
        let (counts, preset) = (self.clone(), Settings::default().preset);
        Arc::new(move |text: &str| {
            let tokens = *counts.0.entry(xxh3_64(text.as_bytes())).or_insert_with(|| preset.count(text));
            (tokens as f64 * density).round() as u64
        })
    }
}

pub(super) struct Texts {
    pub(super) sizer: Sizer,
    messages: DashMap<u64, Arc<MessageText>>,
}

/// What a provider reads in a message.
pub(super) struct MessageText {
    pub(super) size: Estimate,
    pub(super) text: String,
}

impl Texts {
    pub(super) fn new(counter: Arc<dyn TokenCounter>) -> Self {
        Self { sizer: policy::sizer(Settings::default().into(), Some(counter)), messages: DashMap::new() }
    }

    pub(super) fn of(&self, message: &Message) -> Arc<MessageText> {
        let read = || MessageText { size: self.sizer.item(message.clone()).size(), text: message.to_plain_text() };
        self.messages.entry(xxh3_64(message.json().as_bytes())).or_insert_with(|| read().into()).clone()
    }
}
