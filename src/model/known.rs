//! What is known of providers and models, with its sources.
//!
//! All of it is a first assumption. Usage and refusals correct it, so a model that is missing here, or
//! has changed, costs at most a refused request.
//!
//! `C/` stands for <https://platform.claude.com/docs/en/build-with-claude/>, and `O/` for
//! <https://developers.openai.com/api/docs/guides/>.

use std::time::Duration;

use super::{LongPrompt, Tariff, ThinkingRule};

/// What holds for a family of models.
pub(crate) struct Family {
    /// A model belongs to the first family that has a part of its name here.
    names: &'static [&'static str],
    pub(crate) thinking: ThinkingRule,
    /// Whether it reasons without being asked to, which uses up the output cap.
    pub(crate) reasons: bool,
}

/// Leaving thinking out after an edit is what most providers accept.
const UNKNOWN: Family = Family { names: &[], thinking: ThinkingRule::Bound, reasons: false };

const FAMILIES: &[Family] = &[
    // These check all that precedes a thinking block (C/preserved-thinking/prefix-checks).
    Family {
        names: &["claude-fable", "claude-opus-5", "claude-sonnet-5", "claude-haiku-5"],
        thinking: ThinkingRule::Bound,
        reasons: true,
    },
    // Earlier ones do not, and some turn thinking off if the last call has none (C/extended-thinking).
    Family {
        names: &["claude-3", "claude-opus-4", "claude-sonnet-4", "claude-haiku-4"],
        thinking: ThinkingRule::Free,
        reasons: false,
    },
    // They want their thinking back (https://api-docs.deepseek.com/guides/thinking_mode,
    // https://github.com/QwenLM/qwen-code/pull/3788).
    Family { names: &["deepseek", "kimi"], thinking: ThinkingRule::Free, reasons: true },
    // O/reasoning, and https://ai.google.dev/gemini-api/docs/gemini-3.
    Family { names: &["gpt-5", "gpt-6", "gemini-3", "gemini-4"], reasons: true, ..UNKNOWN },
];

pub(crate) fn family(model: &str) -> &'static Family {
    let model = model.to_ascii_lowercase();
    FAMILIES.iter().find(|family| family.names.iter().any(|name| model.contains(name))).unwrap_or(&UNKNOWN)
}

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
/// Most models do not cache a shorter prefix (C/prompt-caching, O/prompt-caching).
pub(crate) const LEAST_CACHED: u64 = 1024;

/// A server of which nothing is known, such as a local one.
pub(crate) const PLAIN: Tariff = Tariff {
    input: 1.0,
    cached: 0.1,
    cache_write: 1.0,
    hour_cache_write: 2.0,
    output: 5.0,
    cache_lifetime: None,
    long_prompt: None,
};
/// <https://platform.claude.com/docs/en/about-claude/pricing> and C/prompt-caching.
pub(crate) const CLAUDE: Tariff = Tariff { cache_write: 1.25, cache_lifetime: Some(Duration::from_mins(5)), ..PLAIN };
/// A prefix stays in memory for 5 to 10 idle minutes, and may be kept for longer (O/prompt-caching).
pub(crate) const OPENAI: Tariff = Tariff { cache_lifetime: Some(Duration::from_mins(10)), ..PLAIN };
/// <https://developers.openai.com/api/docs/pricing>.
const GPT_5_4: Tariff = Tariff { output: 6.0, long_prompt: Some(LongPrompt::new(272_000, 2.0, 1.5)), ..OPENAI };
const GPT_5_6: Tariff =
    Tariff { cache_write: 1.25, output: 5.0, cache_lifetime: Some(Duration::from_mins(30)), ..GPT_5_4 };

/// Prices as multiples of uncached input. A model has those of the first entry that has a part of its name.
/// Where no source is given, it is the price table of LiteLLM 1.114.2, which cites the vendors.
const TARIFFS: &[(&[&str], Tariff)] = &[
    (&["claude-opus-5-5", "claude-sonnet-5-5"], Tariff { cached: 0.05, ..CLAUDE }),
    (&["claude-fable-5-1", "claude-fable-5-2"], Tariff { cached: 0.025, ..CLAUDE }),
    (&["claude-haiku-5-5"], Tariff { long_prompt: Some(LongPrompt::new(100_000, 5.0, 5.0)), ..CLAUDE }),
    (&["claude"], CLAUDE),
    (&["gpt-6-1", "gpt-6-2"], Tariff { cached: 0.05, ..GPT_5_6 }),
    (&["gpt-5-6", "gpt-6"], GPT_5_6),
    (&["gpt-5-4", "gpt-5-5"], GPT_5_4),
    (&["gpt-4", "gpt-5"], OPENAI),
    // Gemini and DeepSeek state no lifetime.
    (
        &["gemini-3-pro", "gemini-3-1-pro"],
        Tariff { output: 6.0, long_prompt: Some(LongPrompt::new(200_000, 2.0, 1.5)), ..PLAIN },
    ),
    (&["gemini-4"], Tariff { cached: 0.05, ..PLAIN }),
    (&["deepseek-v4-pro"], Tariff { cached: 0.033, output: 3.0, ..PLAIN }),
    (&["deepseek-flash", "deepseek-v4-flash"], Tariff { cached: 0.02, output: 4.0, ..PLAIN }),
];

/// The prices of a model, if they are known.
pub(crate) fn tariff(model: &str) -> Option<Tariff> {
    let model = model.to_ascii_lowercase().replace('.', "-");
    TARIFFS.iter().find(|(names, _)| names.iter().any(|name| model.contains(name))).map(|(_, tariff)| *tariff)
}
