//! Counts each message once.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::{
    log::{HeaderSize, Item, ToolPart},
    model::{
        Role, files,
        json::{self, Object},
    },
    settings::{Preset, Settings},
    wire::{Block, Header, Message, Part},
};

/// What a block or a message costs beyond its text.
const FRAME: u64 = 4;
/// The most that the large providers charge for an image at their default resolution.
pub(crate) const MEDIA_TOKENS: u64 = 1600;
/// tiktoken's pattern exhausts its stack on a long run of white space, so text is counted in pieces.
const PIECE_BYTES: usize = 16 << 10;

/// Counts the tokens in a text. Long texts are counted off the async workers.
pub trait TokenCounter: Send + Sync + 'static {
    /// The number of tokens in `text`.
    fn count(&self, text: &str) -> u64;
}

impl<F: Fn(&str) -> u64 + Send + Sync + 'static> TokenCounter for F {
    fn count(&self, text: &str) -> u64 {
        self(text)
    }
}

impl Preset {
    /// The tokens in a text by this preset's own counter: `o200k_base`, or a quarter of the UTF-16
    /// length for the reference. The first use of `o200k_base` loads it, which takes a moment.
    pub fn count(self, text: &str) -> u64 {
        match self {
            Self::Reference if text.is_ascii() => text.len().div_ceil(4) as u64,
            Self::Reference => text.encode_utf16().count().div_ceil(4) as u64,
            Self::Default => {
                let (tokenizer, mut rest, mut tokens) = (tiktoken_rs::o200k_base_singleton(), text, 0);
                while !rest.is_empty() {
                    let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                    (rest, tokens) = (after, tokens + tokenizer.count_ordinary(piece));
                }
                tokens as u64
            }
        }
    }

    /// The tokens in a message by this preset's own counter, before any calibration.
    pub fn measure(self, message: &Message) -> u64 {
        Sizer::new(Settings::preset(self).into(), None).item(message.clone()).tokens
    }
}

/// Sizes messages and headers as the settings say.
#[derive(Clone)]
pub(crate) struct Sizer {
    pub(crate) settings: Arc<Settings>,
    counter: Option<Arc<dyn TokenCounter>>,
}

impl Sizer {
    pub(crate) fn new(settings: Arc<Settings>, counter: Option<Arc<dyn TokenCounter>>) -> Self {
        Self { settings, counter }
    }

    /// Whether counting this many bytes is too slow for an async worker.
    pub(crate) fn is_slow(&self, bytes: usize) -> bool {
        let estimates = self.settings.preset == Preset::Reference && self.counter.is_none();
        bytes > if estimates { 64 << 10 } else { 1 << 10 }
    }

    pub(crate) fn count(&self, text: &str) -> u64 {
        // A count that cannot be summed without overflow is no count.
        self.counter
            .as_ref()
            .map_or_else(|| self.settings.preset.count(text), |counter| counter.count(text).min(u32::MAX.into()))
    }

    pub(crate) fn item(&self, message: Message) -> Item {
        let parts = message.parts();
        let mut item = Item { message, tokens: 0, detail: None };
        for part in &parts {
            let tokens = self.part(part);
            item.tokens += tokens;
            match part {
                _ if self.settings.preset == Preset::Reference => {}
                Part::Block(_) => {}
                Part::Reasoning { .. } => item.detail_mut().reasoning += tokens,
                Part::Call(call) => item.detail_mut().tools.push(ToolPart {
                    tokens,
                    masked: false,
                    files: files::used_by(call, &self.settings),
                }),
                Part::Result { .. } => item.detail_mut().tools.push(ToolPart { tokens, ..ToolPart::default() }),
            }
        }
        if self.settings.preset == Preset::Reference && !(parts.is_empty() && item.message.role() == Role::Assistant) {
            item.tokens += FRAME;
        }
        item
    }

    /// Sizes an edited copy of `old`, keeping what was known of its calls and results.
    pub(crate) fn edited(&self, old: &Item, message: Message) -> Item {
        let mut item = self.item(message);
        if let Some(known) = &old.detail {
            let detail = item.detail_mut();
            detail.ledger.clone_from(&known.ledger);
            for (part, known) in detail.tools.iter_mut().zip(&known.tools) {
                *part = ToolPart { tokens: part.tokens, ..known.clone() };
            }
        }
        item
    }

    pub(crate) fn lead(&self, header: &Header) -> HeaderSize {
        let framed = |text: &str| if text.is_empty() { 0 } else { self.count(text) + FRAME };
        let measure = |message: &Message| self.item(message.clone()).tokens;
        let reference = self.settings.preset == Preset::Reference;
        let system = match reference {
            true => framed(&header.system.iter().map(Message::text).collect::<Vec<_>>().join("\n")),
            false => header.system.iter().map(measure).sum(),
        };
        let function = |tool: &RawValue| Some(Object::parse(tool)?.get("function").filter(|_| reference)?.to_owned());
        let tools: Vec<_> =
            header.all_tools().map(|tool| function(&tool.0).unwrap_or_else(|| tool.0.clone())).collect();
        let tools = if tools.is_empty() { 0 } else { framed(json::raw(&tools).get()) };
        HeaderSize {
            tokens: system + tools + header.instructions.as_ref().map_or(0, measure),
            rules: self.settings.rules(&header.route),
        }
    }

    fn part(&self, part: &Part) -> u64 {
        let reference = self.settings.preset == Preset::Reference;
        let content = match part {
            Part::Block(block) => self.block(block),
            Part::Reasoning { text, .. } => self.count(text),
            Part::Call(call) => self.count(&call.name) + self.count(&call.arguments),
            Part::Result { blocks, .. } => {
                blocks.iter().map(|block| self.block(block) + if reference { FRAME } else { 0 }).sum()
            }
        };
        content + FRAME
    }

    fn block(&self, block: &Block) -> u64 {
        match block {
            Block::Text(text) | Block::Other(text) => self.count(text),
            Block::Media(length) if self.settings.preset == Preset::Reference => length.div_ceil(4) as u64,
            Block::Media(_) => MEDIA_TOKENS,
        }
    }
}
