//! The assembler of streams.

use std::path::Path;

use foldlog::{
    Api::{self, Anthropic, Gemini, OpenAi, Responses},
    Usage,
    provider::{Reply, StreamAssembler, StreamError},
};
use serde_json::{Value, json};

fn read<'a>(api: Api, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Reply, StreamError> {
    let mut assembler = StreamAssembler::new(api);
    pieces.into_iter().try_for_each(|piece| assembler.push(piece))?;
    assembler.finish()
}

/// A socket joins pieces as it likes, so only here can every split be forced.
fn read_at_every_split(api: Api, bytes: &[u8]) -> Reply {
    let whole = read(api, [bytes]).unwrap();
    for size in (1..=7).chain([97, 1000]) {
        assert_eq!(read(api, bytes.chunks(size)).unwrap().message, whole.message, "in pieces of {size}");
    }
    whole
}

fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

/// For each form, events of which only the last has the finish reason, and the message that they make.
fn samples() -> [(Api, Vec<Value>, Value); 4] {
    let delta = |delta| json!({ "choices": [{ "index": 0, "delta": delta }] });
    let chat_call =
        |id, arguments| json!({ "id": id, "type": "function", "function": { "name": "f", "arguments": arguments } });
    let indexed = |index: u64, mut call: Value| {
        call["index"] = index.into();
        delta(json!({ "tool_calls": [call] }))
    };
    let chat = vec![
        delta(json!({ "role": "assistant", "content": null, "reasoning_content": "H" })),
        delta(json!({ "reasoning_content": "m." })),
        delta(json!({ "content": "żółw 亀" })),
        indexed(0, chat_call("a", "{\"n\"")),
        indexed(1, chat_call("b", "{}")),
        indexed(0, json!({ "function": { "arguments": ":1}" } })),
        json!({ "choices": [{ "delta": {}, "finish_reason": "tool_calls" }], "usage": { "prompt_tokens": 9, "completion_tokens": 2 } }),
    ];
    let calls = [chat_call("a", "{\"n\":1}"), chat_call("b", "{}")];
    let chat_message =
        json!({ "role": "assistant", "content": "żółw 亀", "reasoning_content": "Hm.", "tool_calls": calls });

    let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let more = |index, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let anthropic = vec![
        json!({ "type": "message_start", "message": { "content": [], "usage": { "input_tokens": 9, "output_tokens": 1 } } }),
        start(0, json!({ "type": "thinking", "thinking": "" })),
        more(0, json!({ "type": "thinking_delta", "thinking": "Hm." })),
        more(0, json!({ "type": "signature_delta", "signature": "sig" })),
        start(1, json!({ "type": "tool_use", "id": "a", "name": "f", "input": {} })),
        more(1, json!({ "type": "input_json_delta", "partial_json": "{\"n\"" })),
        more(1, json!({ "type": "input_json_delta", "partial_json": ": 1}" })),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "output_tokens": 2 } }),
    ];
    let blocks = json!([
        { "type": "thinking", "thinking": "Hm.", "signature": "sig" },
        { "type": "tool_use", "id": "a", "name": "f", "input": { "n": 1 } },
    ]);

    let reasoning = |sealed| json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": sealed });
    let call = json!({ "type": "function_call", "id": "fc_1", "call_id": "a", "name": "f", "arguments": "{}" });
    let item = |stage, index, item: &Value| json!({ "type": format!("response.output_item.{stage}"), "output_index": index, "item": item });
    let response = json!({ "output": [reasoning("part"), call], "usage": { "input_tokens": 9, "output_tokens": 2 } });
    let responses = vec![
        item("added", 0, &reasoning("")),
        item("done", 0, &reasoning("whole")),
        item("added", 1, &call),
        item("done", 1, &call),
        json!({ "type": "response.completed", "response": response }),
    ];

    let parts = |parts| json!({ "candidates": [{ "content": { "role": "model", "parts": parts } }] });
    let signed_call = json!({ "functionCall": { "name": "f", "args": { "n": 1 } }, "thoughtSignature": "sig" });
    let mut last = parts(json!([{ "text": "" }]));
    last["candidates"][0]["finishReason"] = "STOP".into();
    last["usageMetadata"] = json!({ "promptTokenCount": 9, "candidatesTokenCount": 1, "thoughtsTokenCount": 1 });
    let thought = json!({ "text": "Hm.", "thought": true });
    let gemini = vec![parts(json!([thought, { "text": "He" }])), parts(json!([{ "text": "llo" }, signed_call])), last];

    [
        (OpenAi, chat, chat_message),
        (Anthropic, anthropic, json!({ "role": "assistant", "content": blocks })),
        (Responses, responses, json!([reasoning("whole"), call])),
        (Gemini, gemini, json!({ "role": "model", "parts": [thought, { "text": "Hello" }, signed_call] })),
    ]
}

#[test]
fn calls_thinking_signatures_and_usage_come_out_whole() {
    for (api, events, message) in samples() {
        for line_end in ["\n", "\r\n", "\r"] {
            let bytes = format!("\u{feff}: hi\n\n{}", sse(&events).trim_end()).replace('\n', line_end);
            let reply = read_at_every_split(api, bytes.as_bytes());
            assert_eq!(serde_json::from_str::<Value>(reply.message.json()).unwrap(), message);
            assert_eq!(reply.usage, Some(Usage::new(9, 2)));
        }
        let mut assembler = StreamAssembler::new(api);
        events.iter().for_each(|event| assembler.push_event(&event.to_string()).unwrap());
        assert_eq!(serde_json::to_value(assembler.finish().unwrap().message).unwrap(), message);
    }
}

#[test]
fn a_stream_that_is_cut_anywhere_is_an_error() {
    for (api, events, _) in samples() {
        let whole = sse(&events);
        for end in 0..whole.trim_end().len() {
            let outcome = read(api, [&whole.as_bytes()[..end]]);
            assert!(matches!(outcome, Err(StreamError::Cut(_))), "{api:?} at {end}: {outcome:?}");
        }
    }
}

#[test]
fn an_error_in_the_stream_is_classified_and_stays() {
    let error = json!({ "code": "context_length_exceeded", "message": "Your input exceeds the context window." });
    let failed = json!({ "type": "response.failed", "response": { "status": "failed", "error": error } });
    for (api, event) in [(Responses, failed), (Gemini, json!([{ "error": error }]))] {
        let mut assembler = StreamAssembler::new(api);
        assert!(assembler.push(sse(&[event]).as_bytes()).is_err());
        assert!(matches!(assembler.finish(), Err(StreamError::Provider(error)) if error.overflow));
    }
}

#[test]
fn recorded_streams_parse_wherever_they_are_split() {
    let Some(shared) = std::env::var_os("FOLDLOG_SHARED") else {
        return crate::common::left_out("recorded streams, because FOLDLOG_SHARED is not set");
    };
    let mut streams = 0;
    for entry in Path::new(&shared).join("providers/recorded").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let api = match path.file_name().unwrap().to_str().unwrap().strip_suffix(".sse") {
            Some(name) if name.starts_with("chat") => OpenAi,
            Some(name) if name.starts_with("messages") => Anthropic,
            Some(name) if name.starts_with("responses") => Responses,
            _ => continue,
        };
        let reply = read_at_every_split(api, &std::fs::read(&path).unwrap());
        assert!(!reply.message.to_plain_text().is_empty() && reply.usage.is_some(), "{path:?}");
        streams += 1;
    }
    assert!(streams > 0);
}
