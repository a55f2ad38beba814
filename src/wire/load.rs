//! What a message weighs in the measures that providers limit besides tokens.

use std::iter::Sum;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::value::RawValue;

use super::{
    Block, Message, Part, form,
    media::{MediaSource, PDF},
};
use crate::model::{Estimate, Measure, Role, json::Object, text::pattern, tuning::meter::MEDIA};

/// An image's dimensions are within this much of its base64, after any metadata. It is a multiple of four.
const IMAGE_HEAD: usize = 256 << 10;

/// The weight of a block, a message or a request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Load {
    pub(crate) bytes: u64,
    /// The part of those that is in images, recordings and files.
    pub(crate) media_bytes: u64,
    /// How many of those it has.
    pub(crate) media: u64,
    /// How many of them are not images, and so may cost any number of tokens.
    pub(crate) files: u64,
    /// What they are taken to cost.
    pub(crate) media_size: Estimate,
    /// Whether it has thinking, which may be longer than it shows.
    pub(crate) has_thinking: bool,
    /// Whether it has blocks that only the provider can read.
    pub(crate) has_opaque: bool,
    /// The part of its bytes that goes when its thinking is left out.
    thinking_bytes: u64,
    pages: u64,
    text_length: u64,
    file_bytes: u64,
    image_side: u64,
}

impl Load {
    pub(crate) fn of_bytes(bytes: usize) -> Self {
        Self { bytes: bytes as u64, ..Self::default() }
    }

    pub(super) fn of_message(message: &Message) -> Self {
        let of_part = |part: &Part| match part {
            Part::Reasoning { .. } => Self { has_thinking: true, ..Self::default() },
            Part::Call(call) => Self::of_text(&call.arguments),
            Part::Block(_) | Part::Result { .. } => part.blocks().iter().map(Block::load).sum(),
        };
        let mut load: Self = message.parts().iter().map(of_part).sum();
        load.bytes = message.json().len() as u64;
        // Gemini shows only a signature for its thoughts.
        let has_signature = || pattern!(r#""thought(S|_s)ignature":"#).is_match(message.json());
        load.has_thinking |= message.role() == Role::Assistant && has_signature();
        if load.has_thinking {
            load.thinking_bytes = load.bytes.saturating_sub(message.without_thinking().json().len() as u64);
        }
        load
    }

    pub(crate) fn without_thinking(self) -> Self {
        Self { bytes: self.bytes - self.thinking_bytes, thinking_bytes: 0, has_thinking: false, ..self }
    }

    pub(crate) fn get(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Bytes => self.bytes,
            Measure::Images => self.media,
            Measure::Pages => self.pages,
            Measure::ImagesAndPages => self.media - self.files + self.pages,
            Measure::TextLength => self.text_length,
            Measure::FileBytes => self.file_bytes,
            Measure::ImageSide => self.image_side,
        }
    }

    fn of_text(text: &str) -> Self {
        Self { text_length: text.chars().count() as u64, ..Self::default() }
    }

    fn of_media(json: &RawValue) -> Self {
        let bytes = json.get().len() as u64;
        let mut load = Self { bytes, media_bytes: bytes, media: 1, media_size: MEDIA, ..Self::default() };
        let block = Object::parse(json).unwrap_or_default();
        let Some((form, media)) = form::all().find_map(|form| Some((form, form.read_media(&block)?))) else {
            return load;
        };
        load.files = u64::from(!media.mime.starts_with("image/"));
        let MediaSource::Base64(data) = &media.source else { return load };
        load.file_bytes = data.len() as u64;
        let costs = &form.rules().media_costs;
        if media.mime == PDF {
            load.pages = BASE64_STANDARD.decode(data).map_or(0, |pdf| pages(&pdf));
            load.media_size = Estimate(load.pages * costs.per_page).max(MEDIA);
        } else if let Some((width, height)) = dimensions(data) {
            load.image_side = width.max(height);
            let tokens = width.saturating_mul(height).div_ceil(costs.pixels_per_token);
            load.media_size = Estimate(tokens.min(costs.most_per_image));
        }
        load
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), |one, other| Self {
            bytes: one.bytes + other.bytes,
            media_bytes: one.media_bytes + other.media_bytes,
            media: one.media + other.media,
            files: one.files + other.files,
            media_size: one.media_size + other.media_size,
            has_thinking: one.has_thinking || other.has_thinking,
            has_opaque: one.has_opaque || other.has_opaque,
            thinking_bytes: one.thinking_bytes + other.thinking_bytes,
            pages: one.pages + other.pages,
            text_length: one.text_length.max(other.text_length),
            file_bytes: one.file_bytes.max(other.file_bytes),
            image_side: one.image_side.max(other.image_side),
        })
    }
}

impl Block {
    /// Only media have their bytes counted here. For a PDF, this reads all of it.
    pub(crate) fn load(&self) -> Load {
        match self {
            Self::Text(text) => Load::of_text(text),
            Self::Media(json) => Load::of_media(json),
            Self::Other(_) => Load { has_opaque: true, ..Load::default() },
        }
    }
}

fn dimensions(base64: &str) -> Option<(u64, u64)> {
    let head = BASE64_STANDARD.decode(&base64.as_bytes()[..base64.len().min(IMAGE_HEAD)]).ok()?;
    let size = imagesize::blob_size(&head).ok()?;
    Some((size.width as u64, size.height as u64))
}

/// How many page objects a PDF shows. One that keeps them compressed shows none. One that was saved
/// again may show a page twice, so the count in its page tree, if that is lower, is believed.
fn pages(pdf: &[u8]) -> u64 {
    static PATTERNS: std::sync::LazyLock<[regex::bytes::Regex; 2]> = std::sync::LazyLock::new(|| {
        [r"(?-u)/Type\s*/Page\b", r"(?-u)/Count\s+([0-9]{1,6})\b"]
            .map(|pattern| regex::bytes::Regex::new(pattern).expect("a valid pattern"))
    });
    let [page, count] = &*PATTERNS;
    let shown = page.find_iter(pdf).count() as u64;
    let counts = count.captures_iter(pdf).filter_map(|found| str::from_utf8(&found[1]).ok()?.parse::<u64>().ok());
    counts.max().map_or(shown, |stated| stated.min(shown))
}
