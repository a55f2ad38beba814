//! The default preset's sizes: a real tokenizer, scaled to the provider's usage.

use super::{Standard, tokenizer};
use crate::{
    log::{Item, State, ToolPart},
    meter::{Calibration, Counting, Measuring, Meter, Sizer, TOKENIZER_INLINE_BYTES, file_use, guidance},
    model::{Estimate, Tokens, client_text::points_back, json, text::pattern, tuning::meter::*},
    wire::{Block, Header, Message, Part},
};

impl Counting for Standard {
    fn count(&self, text: &str) -> u64 {
        tokenizer::count(text)
    }

    fn inline_bytes(&self) -> usize {
        TOKENIZER_INLINE_BYTES
    }

    fn item(&self, message: Message, sizer: &Sizer) -> Item {
        let parts = message.mended().parts();
        let mut hidden = if message.is_signed() { hidden_thinking(&message) } else { Estimate::ZERO };
        let mut item = Item::new(message, Estimate::ZERO);
        for part in &parts {
            let points_back = part.is_result() && part.blocks().iter().filter_map(Block::text).any(points_back);
            let size = match part {
                Part::Reasoning { .. } => part_size(part, sizer).max(std::mem::take(&mut hidden)),
                _ if points_back => part_size(part, sizer) + POINTER,
                _ => part_size(part, sizer),
            };
            item.tokens += size.0;
            match part {
                Part::Block(block) => {
                    if let Some(kind) = guidance::of_block(block) {
                        item.detail_mut().guidance = Some(kind);
                    }
                }
                Part::Reasoning { .. } => item.detail_mut().reasoning += size,
                Part::Call(call) => {
                    let files = file_use::of(call, &sizer.settings);
                    let guidance = guidance::of_call(call, files.as_ref(), &sizer.settings);
                    item.detail_mut().tools.push(ToolPart { size, files, guidance, ..ToolPart::default() });
                }
                Part::Result { blocks, failed, .. } => {
                    let guidance = guidance::of_result(blocks);
                    let part = ToolPart { size, guidance, failed: *failed, points_back, ..ToolPart::default() };
                    item.detail_mut().tools.push(part);
                }
            }
        }
        item
    }

    fn system_and_tools(&self, header: &Header, sizer: &Sizer) -> Estimate {
        let system: Estimate = header.system.iter().map(|message| sizer.item(message.clone()).size()).sum();
        let tools = header.loaded_tools();
        if tools.is_empty() { system } else { system + sizer.count(json::raw(&tools).get()) + FRAME }
    }
}

/// A reply shows a summary of its thinking, or none of it. The provider counts all of it, and the signature has that.
fn hidden_thinking(reply: &Message) -> Estimate {
    let ciphers = pattern!(r#""(?:signature|data)":\s*"([^"]*)""#).captures_iter(reply.json());
    let lengths = ciphers.map(|found| found[1].len().saturating_sub(SIGNATURE_ENVELOPE));
    Estimate((lengths.sum::<usize>() / SIGNATURE_PER_TOKEN) as u64)
}

fn part_size(part: &Part, sizer: &Sizer) -> Estimate {
    let content = match part {
        Part::Reasoning { text, .. } => sizer.count(text),
        Part::Call(call) => sizer.count(&call.name) + sizer.count(&call.arguments),
        Part::Block(_) | Part::Result { .. } => part.blocks().iter().map(|block| block_size(block, sizer)).sum(),
    };
    content + FRAME
}

pub(super) fn block_size(block: &Block, sizer: &Sizer) -> Estimate {
    match block {
        Block::Text(text) => sizer.count(text),
        Block::Other(json) => opaque_size(json, sizer),
        Block::Media(_) => block.load().media_size,
    }
}

/// A provider counts what it has encrypted as the text that it was, which is far less than its base64.
fn opaque_size(json: &str, sizer: &Sizer) -> Estimate {
    let readable = pattern!(r"[A-Za-z0-9+/_=-]{200,}").replace_all(json, "");
    sizer.count(&readable) + Estimate(((json.len() - readable.len()) / CIPHER_PER_TOKEN) as u64)
}

impl Measuring for Standard {
    fn preface_overhead(&self, state: &State) -> Estimate {
        BRIDGE * state.preface().count() as u64
    }

    fn surface(&self, state: &State) -> Estimate {
        let repairs = state.surface.repairs();
        state.surface.sent_size() + STAND_IN * repairs.stand_ins + BRIDGE * repairs.bridges
    }

    fn density(&self, calibration: &Calibration) -> f64 {
        calibration.density()
    }

    fn tokens(&self, meter: Meter) -> Tokens {
        meter.calibrated_tokens()
    }

    fn threshold(&self, share: Tokens, limit: Tokens) -> Tokens {
        share.min(LATEST_THRESHOLD.of(limit))
    }
}
