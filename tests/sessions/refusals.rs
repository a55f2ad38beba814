//! Limits besides the window, tokens that no text shows, and the providers' rules for thinking.

use base64::{Engine, prelude::BASE64_STANDARD};
use foldlog::{Api, Message, ProviderError, Request, Route, SummaryError, Turn, Usage, event::Remedy};
use serde_json::{Value, json};

use crate::rig::{Model, Rig, Setup, route, words};

const ALL_FORMS: [Api; 4] = [Api::OpenAi, Api::Anthropic, Api::Responses, Api::Gemini];
/// The start of every file's base64 here.
const PDF_START: &str = "JVBERi0x";

fn message(json: Value) -> Message {
    Message::from_value(&json).unwrap()
}

fn showing(api: Api, text: &str, mime: &str, data: &[u8]) -> Message {
    let data = BASE64_STANDARD.encode(data);
    let url = format!("data:{mime};base64,{data}");
    let is_image = mime.starts_with("image");
    let block = match api {
        Api::OpenAi if is_image => json!({ "type": "image_url", "image_url": { "url": url } }),
        Api::OpenAi => json!({ "type": "file", "file": { "filename": "a.pdf", "file_data": url } }),
        Api::Responses if is_image => json!({ "type": "input_image", "image_url": url }),
        Api::Responses => json!({ "type": "input_file", "filename": "a.pdf", "file_data": url }),
        Api::Anthropic => {
            let kind = if is_image { "image" } else { "document" };
            json!({ "type": kind, "source": { "type": "base64", "media_type": mime, "data": data } })
        }
        _ => {
            let file = json!({ "inlineData": { "mimeType": mime, "data": data } });
            return message(json!({ "role": "user", "parts": [file, { "text": text }] }));
        }
    };
    let kind = if api == Api::Responses { "input_text" } else { "text" };
    message(json!({ "role": "user", "content": [block, { "type": kind, "text": text }] }))
}

fn screenshot(api: Api, text: &str, side: u32, bytes: usize) -> Message {
    let mut png = [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR".as_slice(), &side.to_be_bytes(), &side.to_be_bytes()].concat();
    png.resize(bytes, 0);
    showing(api, text, "image/png", &png)
}

/// With no pages, it is one whose pages are compressed.
fn pdf(api: Api, text: &str, pages: usize) -> Message {
    showing(api, text, "application/pdf", format!("%PDF-1.7\n{}", "<< /Type /Page >>\n".repeat(pages)).as_bytes())
}

/// A reply with signed thinking that calls a tool, and the result.
fn thoughtful_call(api: Api, number: usize, result: &str) -> [Message; 2] {
    let (id, signature) = (format!("call{number}"), format!("seal{number}x"));
    let thinking = json!({ "type": "thinking", "thinking": "", "signature": signature });
    let reply = match api {
        Api::OpenAi => json!({ "role": "assistant", "thinking_blocks": [thinking], "tool_calls": [
            { "id": id, "type": "function", "function": { "name": "run", "arguments": "{}" } }] }),
        Api::Anthropic => json!({ "role": "assistant", "content": [
            thinking, { "type": "tool_use", "id": id, "name": "run", "input": {} }] }),
        Api::Responses => json!([
            { "type": "reasoning", "id": format!("rs_{number}"), "summary": [], "encrypted_content": signature },
            { "type": "function_call", "id": format!("fc_{number}"), "call_id": id, "name": "run", "arguments": "{}" }]),
        _ => json!({ "role": "model", "parts": [
            { "functionCall": { "id": id, "name": "run", "args": {} }, "thoughtSignature": signature }] }),
    };
    [message(reply), Message::tool_result(api, &id, result)]
}

/// The request that is accepted by a provider that refuses with whatever `rule` says.
async fn step(rig: &mut Rig, turn: &Turn, rule: &impl Fn(&str) -> Option<String>) -> Request {
    loop {
        let request = turn.pre_step().await.unwrap();
        assert!(!request.is_over());
        let Some(reason) = rule(&request.to_json()) else { return request };
        rig.refused += 1;
        let recovery = turn.request_error(&ProviderError::classify(400, &reason)).await.unwrap();
        assert!(recovery.retry, "{:?}: stuck at {reason}", rig.api);
    }
}

async fn chat(rig: &mut Rig, said: impl Into<Message>, rule: &impl Fn(&str) -> Option<String>) -> String {
    let turn = rig.turn(said).await;
    let sent = step(rig, &turn, rule).await.to_json();
    turn.append_reply(Message::assistant("Fine."), None).await.unwrap();
    turn.end().await.unwrap();
    rig.session.settle().await;
    sent
}

async fn start(api: Api, window: u64) -> Rig {
    Setup::sized(api, window).no_model().start().await
}

#[tokio::test(start_paused = true)]
async fn old_images_go_when_a_request_has_too_many_or_too_many_bytes() {
    let cases = [
        ("Too many images: the limit is 6.", 6, usize::MAX, 1),
        ("Too many images.", 6, usize::MAX, 3),
        ("Request payload size exceeds the limit: 90000 bytes.", usize::MAX, 90_000, 1),
        ("Request entity too large", usize::MAX, 90_000, 3),
    ];
    for api in ALL_FORMS {
        for (reason, images, bytes, most_refusals) in cases {
            let rule =
                |body: &str| (body.matches("image/png").count() > images || body.len() > bytes).then(|| reason.into());
            let mut rig = start(api, 200_000).await;
            let mut sent = String::new();
            for number in 0..18 {
                sent = chat(&mut rig, screenshot(api, &format!("Screen {number}?"), 800, 9000), &rule).await;
                assert!(sent.rfind("image/png") > sent.rfind("Fine."), "the newest image is sent");
            }
            assert!(
                (0..18).all(|number| sent.contains(&format!("Screen {number}?"))) && sent.contains("could not take")
            );
            assert!((1..=most_refusals).contains(&rig.refused), "{api:?}, {reason}: {} refusals", rig.refused);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn text_keeps_a_limit_on_bytes_whether_or_not_the_window_is_known() {
    let rule = |body: &str| (body.len() > 60_000).then(|| "Request body is larger than 60000 bytes".into());
    for route in [route(Api::OpenAi, 1_000_000), Route::new(Api::OpenAi, "fake", "model")] {
        let mut rig = Setup::new(Api::OpenAi).header(|header| header.with_route(route)).no_model().start().await;
        for number in 0..25 {
            let said = format!("Question {number}.{}", words(1500));
            assert!(chat(&mut rig, said.as_str(), &rule).await.contains(&said));
        }
        assert_eq!(rig.refused, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn one_thing_that_is_too_large_goes_and_the_others_stay() {
    for api in ALL_FORMS {
        let cases = [
            (screenshot(api, "This?", 9000, 300), "image dimensions exceed max allowed size: 8000 pixels"),
            (screenshot(api, "This?", 900, 30_000), "image exceeds 20 KB maximum"),
            (screenshot(api, "This?", 900, 300), "Could not process image"),
            (pdf(api, "This?", 12), "A maximum of 10 PDF pages may be provided."),
            (pdf(api, "This?", 0), "A maximum of 10 PDF pages may be provided."),
            (pdf(api, "This?", 0), "prompt is too long: 250000 tokens > 200000 maximum"),
            (pdf(api, "This?", 0), "Your input exceeds the context window of this model."),
        ];
        for (large, reason) in cases {
            let rule =
                |body: &str| (body.contains(PDF_START) || body.matches("image/png").count() > 1).then(|| reason.into());
            let mut rig = start(api, 200_000).await;
            chat(&mut rig, screenshot(api, &words(3000), 100, 300), &rule).await;
            let sent = chat(&mut rig, large, &rule).await;
            assert!(
                sent.contains("This?") && sent.contains(&words(3000)) && sent.contains("image/png"),
                "{api:?}: {reason}"
            );
            assert_eq!(rig.refused, 1, "{api:?}: {reason}");
            assert!(rig.tokens().await < 4000, "{api:?}: {reason}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_overlong_string_is_cut() {
    let rule =
        |body: &str| body.contains(&words(5001)).then(|| "string too long. Expected maximum length 20000".into());
    for api in ALL_FORMS {
        let mut rig = start(api, 200_000).await;
        let turn = rig.turn("Run it.").await;
        for message in thoughtful_call(api, 0, &format!("Start{} end.", words(9000))) {
            turn.append(message).await.unwrap();
        }
        let sent = step(&mut rig, &turn, &rule).await.to_json();
        assert!(
            sent.contains(&format!("Start{}", words(3000))) && sent.contains(" end.") && sent.contains("Shortened")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn hidden_thinking_does_not_make_other_text_seem_larger() {
    for api in ALL_FORMS {
        let rig = start(api, 200_000).await;
        let turn = rig.turn("Work.").await;
        for number in 0..8 {
            turn.pre_step().await.unwrap();
            let [reply, result] = thoughtful_call(api, number, &words(if number == 7 { 60_000 } else { 100 }));
            turn.append_reply(reply, Some(Usage::new(10 + 3120 * number as u64, 5))).await.unwrap();
            turn.append(result).await.unwrap();
        }
        let request = turn.pre_step().await.unwrap();
        assert!(request.to_json().contains(&words(60_000)));
        assert!((80_000..88_000).contains(&request.tokens()), "{api:?}: {}", request.tokens());
    }
}

#[tokio::test(start_paused = true)]
async fn summed_usage_and_deferred_tools_are_not_counted() {
    let tool = json!({ "name": "rare", "description": words(30_000), "input_schema": {}, "defer_loading": true });
    let setup = Setup::sized(Api::Anthropic, 20_000).header(|header| header.tool(&tool.to_string()).unwrap());
    let rig = setup.no_model().start().await;
    let calls = json!([{ "type": "message", "input_tokens": 5000 }, { "type": "message", "input_tokens": 9000 }]);
    let search = json!({ "type": "server_tool_use", "id": "s", "name": "web_search", "input": {} });
    let turn = rig.turn(words(5000)).await;
    for (reply, usage) in [
        (Message::assistant("A."), json!({ "input_tokens": 14_000, "iterations": calls })),
        (Message::assistant("B."), json!({ "input_tokens": 14_000, "server_tool_use": { "web_search_requests": 2 } })),
        (message(json!({ "role": "assistant", "content": [search] })), json!({ "input_tokens": 14_000 })),
    ] {
        turn.pre_step().await.unwrap();
        turn.append_reply(reply, Usage::from_json(&usage)).await.unwrap();
        assert!((5000..5200).contains(&rig.tokens().await), "{usage}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_cap_does_not_come_off_an_input_limit() {
    let setup = Setup::new(Api::OpenAi).header(|header| header.with_route(route(Api::OpenAi, 40_000).max_output(6400)));
    let mut rig = setup.no_model().start().await;
    let reason = "Input tokens exceed the configured limit of 27200 tokens. Your messages resulted in 30010 tokens.";
    let sent = chat(&mut rig, words(30_000), &|body: &str| (body.len() > 27_200 * 4).then(|| reason.into())).await;
    assert!(sent.contains("Shortened"));
    assert_eq!(rig.session.status().await.unwrap().window, Some(27_200 + 6400));
}

/// Twenty calls in a window that makes masking necessary. Returns the last request.
async fn work(rig: &mut Rig, rule: &impl Fn(&str) -> Option<String>) -> String {
    let turn = rig.turn("Work.").await;
    for number in 0..20 {
        step(rig, &turn, rule).await;
        let [reply, result] = thoughtful_call(rig.api, number, &words(600));
        turn.append_reply(reply, None).await.unwrap();
        turn.append(result).await.unwrap();
    }
    step(rig, &turn, rule).await.to_json()
}

#[tokio::test(start_paused = true)]
async fn refused_thinking_is_left_out_and_later_thinking_is_sent() {
    let rule = |body: &str| body.contains("seal2x").then(|| "The thinking signature is not valid.".into());
    for api in ALL_FORMS {
        let mut rig = start(api, 1_000_000).await;
        let sent = work(&mut rig, &rule).await;
        assert!(sent.contains("seal3x") && sent.contains("call2") && !sent.contains("\"fc_2\""), "{api:?}");
        assert_eq!(rig.refused, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn required_thinking_is_sent_after_edits_and_after_a_reload() {
    let lacks = |body: &str| body.matches("\"tool_use\"").count() > body.matches("\"signature\"").count();
    let rule = |body: &str| lacks(body).then(|| "`thinking` must be passed back to the API.".into());
    let mut rig = start(Api::Anthropic, 10_000).await;
    assert!(work(&mut rig, &rule).await.contains("seal19x"));
    rig.reopen().await;
    assert!(!lacks(&rig.surface().await));
    assert_eq!(rig.refused, 1);

    let known = Route::new(Api::Anthropic, "fake", "deepseek-flash").window(10_000);
    let mut rig = Setup::new(Api::Anthropic).header(|header| header.with_route(known)).no_model().start().await;
    work(&mut rig, &rule).await;
    assert_eq!(rig.refused, 0);
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_refused_with_thinking_and_without_are_summarized() {
    let rule = |body: &str| match (body.contains("seal2x"), body.contains("\"id\":\"call2\"")) {
        (true, _) => Some("Invalid `signature` in `thinking` block".into()),
        (_, true) => Some("Expected `thinking` or `redacted_thinking`, but found `tool_use`.".into()),
        _ => None,
    };
    let mut rig = start(Api::Anthropic, 1_000_000).await;
    assert!(work(&mut rig, &rule).await.contains("Work."));
    assert_eq!(rig.remedies(|remedy| matches!(remedy, Remedy::CallsRefused)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_new_window_or_cap_keeps_thinking_and_a_new_system_prompt_does_not() {
    let mut rig = start(Api::Anthropic, 1_000_000).await;
    work(&mut rig, &|_: &str| None).await;
    let header = rig.setup.header.clone().with_route(route(Api::Anthropic, 900_000).max_output(50));
    rig.session.set_header(header.clone()).await.unwrap();
    assert!(rig.surface().await.contains("seal0x"));
    rig.session.set_header(header.system("New.")).await.unwrap();
    assert!(!rig.surface().await.contains("seal"));
}

#[tokio::test(start_paused = true)]
async fn a_summary_gets_room_to_reason_and_goes_as_text_if_its_thinking_is_refused() {
    let mut rig = Setup::sized(Api::Anthropic, 200_000).start().await;
    rig.load(6, 500).await;
    for message in thoughtful_call(Api::Anthropic, 0, "Done.") {
        rig.session.append(message).await.unwrap();
    }
    rig.load(4, 500).await;
    rig.model.writes(|call| {
        if call.request.to_json().contains("seal0x") {
            return Err(ProviderError::classify(400, "The block is bound to a different conversation.").into());
        }
        if call.request.max_output() < Some(25_000) { Err(SummaryError::Truncated) } else { Model::echo(call) }
    });
    assert!(!rig.compact().await.summary.digest);
    assert_eq!(rig.model.calls(), 3);
    // The strict provider, too, objects to the made-up signature, in the first call alone.
    assert_eq!(std::mem::take(&mut rig.model.script().malformed).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn thinking_that_is_left_out_does_not_count_toward_a_limit_on_bytes() {
    let rule = |body: &str| (body.len() > 50_000).then(|| "Request body is larger than 50000 bytes".into());
    let mut rig = start(Api::Anthropic, 1_000_000).await;
    let thinking = json!({ "type": "thinking", "thinking": words(30_000), "signature": "seal" });
    let reply = json!({ "role": "assistant", "content": [thinking, { "type": "text", "text": "Thought." }] });
    chat(&mut rig, words(20_000), &rule).await;
    rig.session.append(message(reply)).await.unwrap();
    rig.session.set_header(rig.setup.header.clone().system("New.")).await.unwrap();
    assert!(chat(&mut rig, "And now?", &rule).await.contains("Thought."));
}

#[tokio::test(start_paused = true)]
async fn a_long_paste_is_cut_before_the_users_earlier_words() {
    let rule = |body: &str| (body.len() > 50_000).then(|| "Request body is larger than 50000 bytes".into());
    let mut rig = start(Api::OpenAi, 120_000).await;
    let earlier = format!("Never push.{}", words(150));
    chat(&mut rig, earlier.as_str(), &rule).await;
    assert!(chat(&mut rig, words(80_000), &rule).await.contains(&earlier));
}
