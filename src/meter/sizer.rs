//! Counts each message once.

use std::sync::Arc;

use crate::{
    log::{HeaderSize, Item, ToolPart},
    model::Estimate,
    settings::Settings,
    wire::{Header, Message},
};

/// Counts the tokens in a text. It is called off the async workers, so it may block.
pub trait TokenCounter: Send + Sync + 'static {
    /// The number of tokens in `text`.
    fn count(&self, text: &str) -> u64;
}

impl<F: Fn(&str) -> u64 + Send + Sync + 'static> TokenCounter for F {
    fn count(&self, text: &str) -> u64 {
        self(text)
    }
}

/// A tokenizer takes about a tenth of a millisecond for this many bytes, which an async worker can spare.
pub(crate) const TOKENIZER_INLINE_BYTES: usize = 1 << 10;

/// How a preset counts.
pub(crate) trait Counting: Send + Sync {
    /// Its own count of a text, which a host's counter replaces.
    fn count(&self, text: &str) -> u64;

    /// The most bytes that `count` may be given on an async worker.
    fn inline_bytes(&self) -> usize;

    fn item(&self, message: Message, sizer: &Sizer) -> Item;

    /// The system prompt and the tools.
    fn system_and_tools(&self, header: &Header, sizer: &Sizer) -> Estimate;
}

/// Sizes messages and headers as the settings say.
#[derive(Clone)]
pub(crate) struct Sizer {
    pub(crate) settings: Arc<Settings>,
    counting: &'static dyn Counting,
    counter: Option<Arc<dyn TokenCounter>>,
}

impl Sizer {
    pub(crate) fn new(
        settings: Arc<Settings>,
        counting: &'static dyn Counting,
        counter: Option<Arc<dyn TokenCounter>>,
    ) -> Self {
        Self { settings, counting, counter }
    }

    /// Whether counting this many bytes is too slow for an async worker.
    pub(crate) fn is_slow(&self, bytes: usize) -> bool {
        self.may_block() || bytes > self.counting.inline_bytes()
    }

    /// Whether it counts with a host's own code, which may take any time.
    pub(crate) fn may_block(&self) -> bool {
        self.counter.is_some()
    }

    pub(crate) fn count(&self, text: &str) -> Estimate {
        Estimate(match &self.counter {
            // A faulty counter may return anything. Capped, its counts can still be added up.
            Some(counter) => counter.count(text).min(u32::MAX.into()),
            None => self.counting.count(text),
        })
    }

    pub(crate) fn item(&self, message: Message) -> Item {
        self.counting.item(message, self)
    }

    /// Sizes an edited copy of `old`, keeping what was known of its calls and results.
    pub(crate) fn edited(&self, old: &Item, message: Message) -> Item {
        let mut item = self.item(message);
        if let Some(known) = &old.detail {
            let detail = item.detail_mut();
            detail.ledger.clone_from(&known.ledger);
            detail.quotes.clone_from(&known.quotes);
            for (part, known) in detail.tools.iter_mut().zip(&known.tools) {
                *part = ToolPart { size: part.size, ..known.clone() };
            }
        }
        item
    }

    pub(crate) fn header(&self, header: &Header) -> HeaderSize {
        let instructions = header.instructions.iter().map(|message| self.item(message.clone()).size());
        let unlogged = Estimate(header.dry_run.map_or(0, |dry_run| dry_run.unlogged_tokens));
        HeaderSize {
            size: self.counting.system_and_tools(header, self) + instructions.sum() + unlogged,
            rules: self.settings.rules(&header.route),
        }
    }
}
