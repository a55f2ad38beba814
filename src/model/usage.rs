use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a provider reported for one call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The whole prompt, with cached tokens counted once.
    pub prompt_tokens: u64,
    /// The part of the prompt that was read from the cache.
    pub cached_tokens: u64,
    /// The part of the prompt that was written to the cache, for any lifetime.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// The part of those writes that lasts an hour, and not the default five minutes.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub hour_cache_write_tokens: u64,
    /// The reply.
    pub completion_tokens: u64,
    /// If the server made several model calls and summed them, the prompt of the first, or zero if it is not given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_prompt_tokens: Option<u64>,
}

fn is_zero(tokens: &u64) -> bool {
    *tokens == 0
}

impl Usage {
    /// Usage with nothing cached.
    pub fn new(prompt_tokens: u64, completion_tokens: u64) -> Self {
        Self { prompt_tokens, completion_tokens, ..Self::default() }
    }

    /// The part of the prompt that was neither read from the cache nor written to it.
    pub fn uncached_tokens(&self) -> u64 {
        self.prompt_tokens.saturating_sub(self.cached_tokens).saturating_sub(self.cache_write_tokens)
    }

    /// Reads the usage object of OpenAI chat or Responses, DeepSeek, Anthropic, Gemini or Bedrock,
    /// or a whole reply that holds one. It is `None` if no count is there.
    pub fn from_json(json: &Value) -> Option<Self> {
        let usage = json.get("usage").or(json.get("usageMetadata")).unwrap_or(json);
        let first = |paths: &[&str]| paths.iter().find_map(|path| count_in(usage.pointer(path)?));
        let read = first(&["/cache_read_input_tokens", "/cacheReadInputTokens"]);
        let written = first(&["/cache_creation_input_tokens", "/cacheWriteInputTokens"]);
        // Anthropic and Bedrock list cached input beside the rest. Everyone else includes it, and so
        // do proxies that add Anthropic's fields to `prompt_tokens`.
        let listed = [first(&["/input_tokens", "/inputTokens"]), read, written];
        let prompt = first(&["/prompt_tokens", "/promptTokenCount"])
            .or(listed.into_iter().flatten().reduce(u64::saturating_add));
        let included = [
            "/prompt_tokens_details/cached_tokens",
            "/input_tokens_details/cached_tokens",
            "/prompt_cache_hit_tokens",
            "/cachedContentTokenCount",
        ];
        let written_included =
            ["/prompt_tokens_details/cache_write_tokens", "/input_tokens_details/cache_write_tokens"];
        let completion = first(&["/completion_tokens", "/output_tokens", "/outputTokens", "/candidatesTokenCount"]);
        prompt.or(completion)?;
        Some(Self {
            prompt_tokens: prompt.unwrap_or(0),
            cached_tokens: first(&included).or(read).unwrap_or(0),
            cache_write_tokens: written.or(first(&written_included)).unwrap_or(0),
            hour_cache_write_tokens: first(&["/cache_creation/ephemeral_1h_input_tokens"]).unwrap_or(0),
            completion_tokens: completion.unwrap_or(0).saturating_add(first(&["/thoughtsTokenCount"]).unwrap_or(0)),
            first_prompt_tokens: first_prompt(usage),
        })
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            prompt_tokens: self.prompt_tokens.saturating_add(other.prompt_tokens),
            cached_tokens: self.cached_tokens.saturating_add(other.cached_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(other.cache_write_tokens),
            hour_cache_write_tokens: self.hour_cache_write_tokens.saturating_add(other.hour_cache_write_tokens),
            completion_tokens: self.completion_tokens.saturating_add(other.completion_tokens),
            first_prompt_tokens: None,
        }
    }
}

/// Anthropic lists a request's model calls in `iterations`, or only counts its uses of server tools.
fn first_prompt(usage: &Value) -> Option<u64> {
    if let Some([first, _, ..]) = usage["iterations"].as_array().map(Vec::as_slice) {
        return Some(Usage::from_json(first).map_or(0, |first| first.prompt_tokens));
    }
    let uses = usage["server_tool_use"].as_object()?;
    uses.values().any(|count| count.as_u64() > Some(0)).then_some(0)
}

/// A count, also as a gateway or a converted log may write it: `120.0` or `"120"`.
fn count_in(value: &Value) -> Option<u64> {
    let number = || value.as_f64().or_else(|| value.as_str()?.parse().ok());
    value
        .as_u64()
        .or_else(|| number().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64))
}
