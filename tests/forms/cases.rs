//! What carries over between forms, what comes back, and a header's further fields.

use std::sync::{Arc, Mutex};

use foldlog::{
    Api::{self, Anthropic, Gemini, OpenAi, Responses},
    CancellationToken, Error, Header, Message, Request, Runtime, Session, Summarizer, Summary, SummaryCall,
    SummaryError, async_trait,
    provider::Profile,
};
use serde_json::{Value, json};

use crate::{
    FORMS,
    model::{self, Says, message, route},
    strict,
};

const WINDOW: u64 = 100_000;

#[derive(Clone, Default)]
struct LastCall(Arc<Mutex<Option<Request>>>);

#[async_trait]
impl Summarizer for LastCall {
    fn profile(&self) -> Profile {
        Profile::new("mock", "model")
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        *self.0.lock().unwrap() = Some(call.request);
        Ok(Summary::new(" the".repeat(100)))
    }
}

struct Chat {
    _runtime: Runtime,
    session: Session,
    summarizer: LastCall,
}

impl Chat {
    async fn new(header: Header, messages: impl IntoIterator<Item = Message>) -> Self {
        let summarizer = LastCall::default();
        let builder = Runtime::builder().counter(|text: &str| text.len() as u64 / 4).summarizer(summarizer.clone());
        let runtime = builder.start().await.unwrap();
        let session = runtime.session("s").await.unwrap();
        session.set_header(header).await.unwrap();
        for message in messages {
            session.append(message).await.unwrap();
        }
        Self { _runtime: runtime, session, summarizer }
    }

    async fn request(&self) -> Request {
        self.session.view().await.unwrap().request().unwrap()
    }

    async fn body(&self) -> Value {
        serde_json::to_value(self.request().await).unwrap()
    }

    async fn change_to(&self, api: Api) {
        let header = self.session.view().await.unwrap().header().unwrap().clone();
        self.session.set_header(header.with_route(route(api, WINDOW))).await.unwrap();
    }
}

fn bare(api: Api) -> Header {
    Header::new(route(api, WINDOW))
}

#[tokio::test(start_paused = true)]
async fn all_but_reasoning_carries_over_and_a_change_back_restores_every_byte() {
    for (from, to) in FORMS.into_iter().flat_map(|from| FORMS.map(|to| (from, to))).filter(|(from, to)| from != to) {
        let asked = [true, false].map(|is_image| model::user_with(from, "Look.", model::media(from, is_image)));
        let chat = Chat::new(model::header(from, WINDOW), asked).await;
        let says =
            Says { serial: 1, reasons: true, text: Some("Looking.".into()), calls: vec!["x".into()], variant: 12 };
        let reply = says.reply(from, &chat.body().await);
        let call = reply.calls().remove(0);
        chat.session.append(reply.clone()).await.unwrap();
        chat.session.append(Message::tool_result(from, &call.id, "Seen.")).await.unwrap();
        let before = chat.request().await;
        assert!(before.messages().contains(&reply), "{from:?}");

        chat.change_to(to).await;
        let request = chat.request().await;
        let text = request.to_json();
        assert_eq!(model::judge(to, &chat.body().await), Ok(()), "{from:?} to {to:?}");
        let media = [true, false].map(|is_image| model::media(to, is_image).to_string());
        for carried in ["Be brief.", "Look.", "Looking.", "Seen.", "read_file", "recall_read", &media[0], &media[1]] {
            // A cache mark may follow a block's own fields.
            assert!(text.contains(carried.strip_suffix('}').unwrap_or(carried)), "{from:?} to {to:?} lacks {carried}");
        }
        assert!(!text.contains("thought-of") && !text.contains("OBJECT"), "{from:?} to {to:?}");
        assert_eq!(request.messages().iter().flat_map(Message::calls).collect::<Vec<_>>(), [call]);

        chat.change_to(from).await;
        assert_eq!(chat.request().await.to_json(), before.to_json(), "{from:?} by way of {to:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn thinking_does_not_come_back_under_another_system_prompt() {
    let chat = Chat::new(model::header(Anthropic, WINDOW), ["Hello.".into()]).await;
    let says = Says { serial: 1, reasons: true, text: Some("Hi.".into()), calls: Vec::new(), variant: 0 };
    chat.session.append(says.reply(Anthropic, &chat.body().await)).await.unwrap();
    chat.change_to(Gemini).await;
    chat.session.set_header(model::header(Anthropic, WINDOW).system("Be kind.")).await.unwrap();
    assert!(!chat.request().await.to_json().contains("thinking"));
}

#[tokio::test(start_paused = true)]
async fn calls_in_another_form_are_refused_unless_the_header_translates() {
    let chat = Chat::new(bare(Responses), [Message::tool_result(Responses, "a", "Seen.")]).await;
    assert!(matches!(chat.session.set_header(bare(Gemini)).await, Err(Error::WrongApi { session: Responses, .. })));
    assert!(matches!(chat.session.append(Message::tool_result(Gemini, "a", "")).await, Err(Error::WrongApi { .. })));
    chat.session.set_header(bare(Gemini).translating()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn free_text_stays_free_in_its_form_and_is_an_input_elsewhere() {
    let call = json!({ "type": "custom_tool_call", "call_id": "a", "name": "exec", "input": "print(1)" });
    let unknown = json!({ "type": "hologram", "id": "h", "frames": [1.50] });
    let messages = ["Run.".into(), message(json!([unknown, call])), Message::tool_result(Responses, "a", "1")];
    let chat = Chat::new(model::header(Responses, WINDOW), messages).await;
    let output = json!({ "type": "custom_tool_call_output", "call_id": "a", "output": "1" });
    assert_eq!(strict::messages(&chat.body().await)[1..], [unknown, call, output]);
    chat.change_to(Anthropic).await;
    let body = chat.body().await;
    assert_eq!(
        body["messages"][1]["content"],
        json!([{ "type": "tool_use", "id": "a", "name": "exec", "input": { "input": "print(1)" } }])
    );
    assert_eq!(body["tools"][1]["input_schema"]["required"], json!(["input"]));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_logged_an_item_at_a_time_keeps_its_bonds() {
    let says = Says { serial: 1, reasons: true, text: None, calls: vec!["x".into(); 2], variant: 4 };
    let items: Vec<Value> = serde_json::from_str(says.reply(Responses, &Value::Null).json()).unwrap();
    let results = ["call_1_0", "call_1_1"].map(|id| Message::tool_result(Responses, id, "Seen."));
    let cut_off = message(json!([{ "type": "reasoning", "id": "rs_r2_0", "summary": [] }]));
    let messages = ["Go.".into()].into_iter().chain(items.iter().cloned().map(message)).chain(results).chain([cut_off]);
    let body = Chat::new(bare(Responses), messages).await.body().await;
    assert_eq!(model::judge(Responses, &body), Ok(()));
    assert_eq!(strict::messages(&body)[1..3], items[..2]);
}

#[tokio::test(start_paused = true)]
async fn gemini_calls_with_no_id_pair_by_name_and_order() {
    let call = |name, n| json!({ "functionCall": { "name": name, "args": { "n": n } } });
    let response = |name, text| json!({ "functionResponse": { "name": name, "response": { "output": text } } });
    let mut with_id = response("read", "second read");
    with_id["functionResponse"]["id"] = "made-up-by-the-client".into();
    let messages = [
        message(json!({ "role": "model", "parts": [call("read", 1), call("list", 2), call("read", 3)] })),
        Message::tool_result(Gemini, "list", "listed"),
        message(json!({ "role": "user", "parts": [response("read", "first read"), with_id] })),
    ];
    let body = Chat::new(bare(Gemini), messages).await.body().await;
    assert_eq!(model::judge(Gemini, &body), Ok(()));
    let expected = [response("read", "first read"), response("list", "listed"), response("read", "second read")];
    assert_eq!(body["contents"][2]["parts"], json!(expected));
}

#[tokio::test(start_paused = true)]
async fn fields_reach_steps_and_summaries_in_their_own_form_only() {
    let format = json!({ "verbosity": "low", "format": { "type": "json_object" } });
    let mut header = bare(Responses).translating().http_header("OpenAI-Beta", "x=1").unwrap();
    for (name, value) in [("prompt_cache_key", json!("k")), ("tool_choice", json!("required")), ("text", format)] {
        header = header.field(name, value).unwrap();
    }
    let long = " the".repeat(5000);
    let chat = Chat::new(header, (0..8).flat_map(|_| [Message::user(&long), Message::assistant(&long)])).await;
    let step = chat.body().await;
    assert_eq!((&step["prompt_cache_key"], &step["tool_choice"]), (&json!("k"), &json!("required")));

    chat.session.compact_now(&CancellationToken::new()).await.unwrap().unwrap();
    let summary = chat.summarizer.0.lock().unwrap().take().unwrap();
    assert_eq!(
        summary.fields().collect::<Vec<_>>(),
        [("prompt_cache_key", r#""k""#), ("text", r#"{"verbosity":"low"}"#)]
    );
    assert_eq!(summary.http_headers().collect::<Vec<_>>(), [("openai-beta", "x=1")]);

    chat.change_to(OpenAi).await;
    let elsewhere = chat.request().await;
    assert_eq!(elsewhere.fields().count() + elsewhere.http_headers().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn geminis_cap_joins_the_hosts_own_generation_config() {
    let header = Header::new(route(Gemini, WINDOW).max_output(500)).field("generationConfig", json!({ "topK": 3 }));
    let body = Chat::new(header.unwrap(), ["Hello.".into()]).await.body().await;
    assert_eq!(body["generationConfig"], json!({ "maxOutputTokens": 500, "topK": 3 }));
}

#[test]
fn credentials_and_foldlogs_own_fields_are_refused() {
    for name in ["Authorization", "x-api-key", "X-Goog-Api-Key", "cookie", "content-length", "x-api-key: sk-1234", ""] {
        let error = bare(OpenAi).http_header(name, "sk-1234").unwrap_err();
        assert!(!error.to_string().contains("sk-1234"), "{name}");
    }
    assert!(bare(OpenAi).http_header("x-team", "a\r\nb: c").is_err());
    for (api, name) in [(OpenAi, "messages"), (Anthropic, "stream"), (Responses, "previous_response_id")] {
        assert!(bare(api).field(name, "x").is_err(), "{name}");
    }
}

#[test]
fn a_form_from_a_later_release_can_be_read() {
    assert!(serde_json::from_str::<Api>(r#""telepathy""#).is_ok_and(|api| !FORMS.contains(&api)));
}
