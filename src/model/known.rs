//! What is known of providers, with its sources. What differs by model is in [`catalogue`](super::catalogue).
//!
//! `C/` stands for <https://platform.claude.com/docs/en/build-with-claude/>, and `O/` for
//! <https://developers.openai.com/api/docs/guides/>.

use std::time::Duration;

use super::Tariff;

/// The room that OpenAI advises leaving for reasoning (O/reasoning).
pub(crate) const REASONING_ROOM: u64 = 25_000;
/// In a request with more images than this, Anthropic allows only smaller ones (C/vision).
pub(crate) const MANY_IMAGES: u64 = 20;

/// What images and PDFs cost in tokens. Where models differ, these are the low figures: a count that is
/// too low is corrected by the next usage or refusal, and one that is too high would drop a file that fits.
pub(crate) struct MediaCosts {
    pub(crate) pixels_per_token: u64,
    /// Larger images are scaled down to this.
    pub(crate) most_per_image: u64,
    pub(crate) per_page: u64,
}

/// C/vision and C/pdf-support. Newer models take up to 4,784 an image, and a page up to 3,000.
pub(crate) const ANTHROPIC_MEDIA: MediaCosts =
    MediaCosts { pixels_per_token: 750, most_per_image: 1600, per_page: 1500 };
/// A page is 258 and an image 1,120 at most by default (<https://ai.google.dev/gemini-api/docs/gemini-3>).
pub(crate) const GEMINI_MEDIA: MediaCosts = MediaCosts { pixels_per_token: 750, most_per_image: 1120, per_page: 258 };
/// A token for each patch of 32 by 32 pixels (O/images-vision). No figure is given for a page.
pub(crate) const OPENAI_MEDIA: MediaCosts = MediaCosts { pixels_per_token: 1024, most_per_image: 1536, per_page: 500 };

/// The longer of the two lifetimes that a cache mark can ask for (C/prompt-caching).
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
/// From a mark, Anthropic looks back this many blocks for an entry that an earlier request wrote.
pub(crate) const LOOKBACK: usize = 20;

/// A server of which nothing is known, such as a local one.
pub(crate) const PLAIN: Tariff = Tariff {
    input: 1.0,
    cached: 0.1,
    cache_write: 1.0,
    hour_cache_write: 2.0,
    output: 5.0,
    cache_lifetime: None,
    long_prompt: None,
    // That of most models (C/prompt-caching, O/prompt-caching).
    least_cached: 1024,
    dollars_per_million: None,
};
/// <https://platform.claude.com/docs/en/about-claude/pricing> and C/prompt-caching.
pub(crate) const CLAUDE: Tariff = Tariff { cache_write: 1.25, cache_lifetime: Some(Duration::from_mins(5)), ..PLAIN };
/// A prefix stays in memory for 5 to 10 idle minutes, and may be kept for longer (O/prompt-caching).
pub(crate) const OPENAI: Tariff = Tariff { cache_lifetime: Some(Duration::from_mins(10)), ..PLAIN };
