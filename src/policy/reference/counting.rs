//! The reference's sizes: a token for every four UTF-16 units, corrected by adding what usage had more.

use super::Reference;
use crate::{
    log::{Item, State},
    meter::{Calibration, Counting, Measuring, Meter, Sizer},
    model::{
        Estimate, Role, Tokens,
        json::{self, Object},
    },
    wire::{Block, Header, Message, Part},
};

const UNITS_PER_TOKEN: usize = 4;
/// What the reference adds for each block and each message.
const FRAME: Estimate = Estimate(4);

impl Counting for Reference {
    fn count(&self, text: &str) -> u64 {
        let units = if text.is_ascii() { text.len() } else { text.encode_utf16().count() };
        units.div_ceil(UNITS_PER_TOKEN) as u64
    }

    fn inline_bytes(&self) -> usize {
        64 << 10
    }

    fn item(&self, message: Message, sizer: &Sizer) -> Item {
        let parts = message.parts();
        // A reply with nothing in it is not sent.
        let is_empty_reply = parts.is_empty() && message.role() == Role::Assistant;
        let frame = if is_empty_reply { Estimate::ZERO } else { FRAME };
        Item::new(message, frame + parts.iter().map(|part| part_size(part, sizer)).sum())
    }

    /// The system prompt counts as one text, and a tool without the wrapper of its wire form.
    fn system_and_tools(&self, header: &Header, sizer: &Sizer) -> Estimate {
        let framed = |text: &str| if text.is_empty() { Estimate::ZERO } else { sizer.count(text) + FRAME };
        let system = framed(&header.system.iter().map(Message::text).collect::<Vec<_>>().join("\n"));
        let function = |tool| Some(Object::parse(tool)?.get("function")?.to_owned());
        let tools: Vec<_> =
            header.all_tools().map(|tool| function(&tool.0).unwrap_or_else(|| tool.0.clone())).collect();
        if tools.is_empty() { system } else { system + framed(json::raw(&tools).get()) }
    }
}

fn part_size(part: &Part, sizer: &Sizer) -> Estimate {
    let content = match part {
        Part::Block(block) => block_size(block, sizer),
        Part::Reasoning { text, .. } => sizer.count(text),
        Part::Call(call) => sizer.count(&call.name) + sizer.count(&call.arguments),
        Part::Result { blocks, .. } => blocks.iter().map(|block| block_size(block, sizer) + FRAME).sum(),
    };
    content + FRAME
}

fn block_size(block: &Block, sizer: &Sizer) -> Estimate {
    match block {
        Block::Text(text) | Block::Other(text) => sizer.count(text),
        Block::Media(json) => Estimate(json.get().len().div_ceil(UNITS_PER_TOKEN) as u64),
    }
}

impl Measuring for Reference {
    fn preface_overhead(&self, _: &State) -> Estimate {
        Estimate::ZERO
    }

    fn surface(&self, state: &State) -> Estimate {
        state.surface.size()
    }

    fn density(&self, _: &Calibration) -> f64 {
        1.0
    }

    fn tokens(&self, meter: Meter) -> Tokens {
        Tokens(meter.estimate().0) + meter.calibration.correction
    }

    fn threshold(&self, share: Tokens, _: Tokens) -> Tokens {
        share
    }
}
