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

pub(super) struct Texts {
    counter: Arc<dyn TokenCounter>,
    pub(super) sizer: Sizer,
    messages: DashMap<u64, Arc<Read>>,
}

/// What a provider reads in a message.
pub(super) struct Read {
    pub(super) hash: u64,
    pub(super) size: Estimate,
    pub(super) blocks: usize,
    pub(super) text: String,
}

impl Default for Texts {
    fn default() -> Self {
        let counts = DashMap::new();
        let plain = policy::sizer(Settings::default().into(), None);
        let count = move |text: &str| *counts.entry(xxh3_64(text.as_bytes())).or_insert_with(|| plain.count(text).0);
        let counter: Arc<dyn TokenCounter> = Arc::new(count);
        let sizer = policy::sizer(Settings::default().into(), Some(counter.clone()));
        Self { counter, sizer, messages: DashMap::new() }
    }
}

impl Texts {
    /// A sizer for these settings, which remembers its counts if it counts as a provider does.
    pub(super) fn sizer_for(&self, settings: Settings) -> Sizer {
        let counter = (settings.preset == self.sizer.settings.preset).then(|| self.counter.clone());
        policy::sizer(settings.into(), counter)
    }

    pub(super) fn of(&self, message: &Message) -> Arc<Read> {
        let hash = xxh3_64(message.json().as_bytes());
        let read = || {
            let size = self.sizer.item(message.clone()).size();
            Arc::new(Read { hash, size, blocks: message.parts().len(), text: message.to_plain_text() })
        };
        self.messages.entry(hash).or_insert_with(read).clone()
    }
}
