//! Each API's usage, with cached tokens counted once.

use foldlog::Usage;
use serde_json::json;

#[test]
fn every_api_gives_the_same_figures() {
    for usage in [
        json!({ "prompt_tokens": 500, "completion_tokens": 7, "prompt_tokens_details": { "cached_tokens": 480 } }),
        json!({ "input_tokens": 500, "output_tokens": 7, "input_tokens_details": { "cached_tokens": 480 } }),
        json!({ "prompt_tokens": 500, "completion_tokens": 7, "prompt_cache_hit_tokens": 480, "prompt_cache_miss_tokens": 20 }),
        json!({ "input_tokens": 5, "output_tokens": 7, "cache_read_input_tokens": 480, "cache_creation_input_tokens": 15 }),
        json!({ "prompt_tokens": 500, "completion_tokens": 7, "cache_read_input_tokens": 480 }),
        json!({ "inputTokens": 5, "outputTokens": 7, "cacheReadInputTokens": 480, "cacheWriteInputTokens": 15 }),
        json!({ "promptTokenCount": 500, "cachedContentTokenCount": 480, "candidatesTokenCount": 3, "thoughtsTokenCount": 4 }),
    ] {
        for json in [json!({ "usage": usage }), usage] {
            let Usage { prompt_tokens, cached_tokens, completion_tokens, .. } = Usage::from_json(&json).unwrap();
            assert_eq!((prompt_tokens, cached_tokens, completion_tokens), (500, 480, 7), "{json}");
        }
    }
}

#[test]
fn no_counts_are_no_usage() {
    for json in [json!(null), json!({}), json!({ "usage": null }), json!({ "prompt_tokens": -1 })] {
        assert_eq!(Usage::from_json(&json), None, "{json}");
    }
}

#[test]
fn a_count_may_be_written_with_a_point_or_as_text() {
    let usage = foldlog::Usage::from_json(&serde_json::json!({ "prompt_tokens": 120.0, "completion_tokens": "7" }));
    assert_eq!(usage, Some(foldlog::Usage::new(120, 7)));
}
