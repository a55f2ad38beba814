//! The catalogue of models, and the one rule by which a name finds its entry.
//!
//! An entry is a first assumption. A route or the settings override it, and usage and refusals correct it.

mod models;

use std::time::Duration;

use self::models::MODELS;
use super::{LongPrompt, Tariff, ThinkingRule, known, text::pattern};

/// One entry. Prices are in US dollars for a million tokens.
pub(crate) struct Model {
    /// Lower-case words with a dash between them.
    pub(crate) name: &'static str,
    window: u64,
    /// Whether `window` is for the prompt alone, so that the reply has room beside it.
    limits_prompt: bool,
    pub(crate) max_output: Option<u64>,
    input: f64,
    cached: f64,
    cache_write: f64,
    output: f64,
    long_prompt: Option<LongPrompt>,
    cache_seconds: Option<u64>,
    /// A shorter prefix is not cached.
    least_cached: u64,
    pub(crate) thinking: ThinkingRule,
    /// Whether it reasons without being asked to, which uses up the output cap.
    pub(crate) reasons: bool,
    /// Whether it takes a system message among the others in the Anthropic form.
    pub(crate) takes_system_messages: bool,
}

/// The entry that a name has found.
#[derive(Clone, Copy)]
pub(crate) struct CatalogueMatch {
    pub(crate) model: &'static Model,
    /// Whether it is that very model, and not only its nearest relative.
    pub(crate) is_listed: bool,
}

/// One word, such as `gpt` or `claude`, is shared by models that have little else in common.
const LEAST_SHARED_WORDS: usize = 2;

/// The entry that shares the most leading words with `name`, whatever a gateway has put before those.
///
/// Of equals it is the one that the name spells out. Failing that, it is the newest that is most like it, so
/// `claude-opus-5-9` is taken for the latest `claude-opus-5-*`.
pub(crate) fn find(name: &str) -> Option<CatalogueMatch> {
    let name = name.to_ascii_lowercase();
    // A size, as in `deepseek-r1:8b`, marks weights that somebody runs on terms of their own.
    if pattern!(r":[0-9.]+b\b").is_match(&name) {
        return None;
    }
    let words: Vec<&str> = name.split(|letter: char| !letter.is_ascii_alphanumeric()).collect();
    let matches = (0..words.len()).flat_map(|start| MODELS.iter().map(move |model| (start, model)));
    let ranked = matches.filter(|(start, model)| model.name.starts_with(words[*start])).filter_map(|(start, model)| {
        let (words, listed) = (&words[start..], || model.name.split('-'));
        let shared = listed().zip(words).take_while(|(listed, word)| listed == *word).count();
        let is_listed = shared == listed().count() && !words.get(shared).is_some_and(|word| is_version(word));
        let alike = listed().filter(|word| !is_version(word) && words.contains(word)).count();
        (is_listed || shared >= LEAST_SHARED_WORDS)
            .then_some(((shared, is_listed, alike), CatalogueMatch { model, is_listed }))
    });
    ranked.max_by_key(|(rank, _)| *rank).map(|(_, found)| found)
}

/// Such as the 6 of `opus-5-6`. A longer number is a snapshot's date, and 0 is no new version.
fn is_version(word: &str) -> bool {
    word.parse::<u8>().is_ok_and(|number| number > 0) && !word.starts_with('0')
}

impl Model {
    /// The room for prompt and reply together, in requests that have this cap on the reply.
    pub(crate) fn window(&self, cap: Option<u64>) -> u64 {
        let beside = cap.filter(|_| self.limits_prompt).unwrap_or(0);
        self.window + beside.min(self.max_output.unwrap_or(0))
    }
}

impl CatalogueMatch {
    /// Its prices as multiples of uncached input. A relative's ratios are a fair guess, but its dollars are not.
    pub(crate) fn tariff(self) -> Tariff {
        let model = self.model;
        Tariff {
            cached: model.cached / model.input,
            cache_write: model.cache_write / model.input,
            output: model.output / model.input,
            cache_lifetime: model.cache_seconds.map(Duration::from_secs),
            long_prompt: model.long_prompt,
            least_cached: model.least_cached,
            dollars_per_million: self.is_listed.then_some(model.input),
            ..known::PLAIN
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_its_own_entry_or_its_nearest_relative() {
        let cases = [
            ("claude-opus-5", Some(("claude-opus-5", true))),
            ("us.anthropic.claude-opus-4-5-20251101-v1:0", Some(("claude-opus-4-5", true))),
            ("anthropic/Claude-Opus-5.5[1m]", Some(("claude-opus-5-5", true))),
            ("claude-sonnet-4-20250514", Some(("claude-sonnet-4", true))),
            ("gpt-5-2025-08-07", Some(("gpt-5", true))),
            ("gpt-4.1-mini", Some(("gpt-4-1-mini", true))),
            ("o3", Some(("o3", true))),
            ("claude-opus-4-99", Some(("claude-opus-4-8", false))),
            ("gpt-4.99-mini", Some(("gpt-4-1-mini", false))),
            ("gpt-oss-120b", None),
            ("deepseek-r1:8b", None),
            ("", None),
        ];
        for (name, expected) in cases {
            assert_eq!(find(name).map(|found| (found.model.name, found.is_listed)), expected, "{name}");
        }
    }

    #[test]
    fn each_entry_finds_itself_and_has_prices_that_make_sense() {
        for model in MODELS {
            let found = find(model.name).filter(|found| found.is_listed && found.model.name == model.name);
            let tariff = found.expect(model.name).tariff();
            assert!(tariff.cached <= 1.0 && tariff.cache_write >= 1.0 && tariff.output > 0.0, "{}", model.name);
        }
    }
}
