//! Summaries through a runtime, which builds the call, retries it, times it out and cancels it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use foldlog::{
    Api::{self, Anthropic, OpenAi},
    Builder, CancellationToken, Compaction, Error, Header, Message, ModelTool, Route, Runtime, Session, SummaryError,
    Usage,
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use crate::support::{KEY, Mock, chat, delta, events, header, says, stalled};

fn summary() -> String {
    "The user asked about harbours, and was told of tides. ".repeat(6)
}

fn complete(api: Api) -> Response {
    says(api, &summary(), if api == OpenAi { "stop" } else { "end_turn" }).into_response()
}

/// A provider whose answer depends on how many calls came before.
async fn in_turn(answer: impl Fn(usize) -> Response + Clone + Send + Sync + 'static) -> Mock {
    let calls = Arc::new(AtomicUsize::new(0));
    Mock::start(move |_| answer(calls.fetch_add(1, Ordering::Relaxed))).await
}

async fn talked(builder: Builder, header: Header) -> Session {
    let session = builder.start().await.unwrap().session("s").await.unwrap();
    session.set_header(header).await.unwrap();
    for nth in 0..6 {
        session.append(Message::user(format!("Question {nth}: {}", "harbour ".repeat(200)))).await.unwrap();
        session.append(Message::assistant(format!("Answer {nth}: {}", "tide ".repeat(100)))).await.unwrap();
    }
    session
}

async fn session(mock: &Mock) -> Session {
    talked(Runtime::builder().summarizer(mock.summarizer(OpenAi)), header(OpenAi)).await
}

async fn compact(session: &Session) -> Result<Compaction, Error> {
    session.compact_now(&CancellationToken::new()).await.map(Option::unwrap)
}

/// Anthropic takes a string and one text block as the same, and a mark is no part of the prefix.
fn unmarked(content: &Value) -> Value {
    content.get(0).map_or(content, |block| &block["text"]).clone()
}

#[tokio::test]
async fn a_summary_call_opens_as_the_sessions_own_request_does() {
    for api in [OpenAi, Anthropic] {
        let mock = Mock::start(move |_| complete(api)).await;
        let header = header(api).system("Be brief.").instructions("No puns.").model_tools(ModelTool::ALL);
        let session = talked(Runtime::builder().summarizer(mock.summarizer(api)), header).await;
        let step = session.view().await.unwrap().request().unwrap().to_json();
        assert_eq!(compact(&session).await.unwrap().summary.text.trim(), summary().trim());

        let (step, seen) = (serde_json::from_str::<Value>(&step).unwrap(), mock.seen());
        let [call] = &seen[..] else { panic!("not one call") };
        assert_eq!([&call.body["model"], &call.body["tools"]], [&step["model"], &step["tools"]]);
        assert_eq!(unmarked(&call.body["system"]), unmarked(&step["system"]));
        let (instruction, prefix) = call.body["messages"].as_array().unwrap().split_last().unwrap();
        // In the OpenAI form, a short reply keeps the instruction from following a user's message.
        let prefix = &prefix[..prefix.len() - usize::from(api == OpenAi)];
        assert!(prefix.len() >= 10);
        for (sent, own) in prefix.iter().zip(step["messages"].as_array().unwrap()) {
            assert_eq!((&sent["role"], &unmarked(&sent["content"])), (&own["role"], &unmarked(&own["content"])));
        }
        assert!(instruction["role"] == "user" && instruction["content"].as_str().unwrap().contains("summary"));
        assert_eq!(call.text.contains("cache_control"), api == Anthropic);
        assert!(call.headers.contains_key("x-foldlog-purpose") && !call.text.contains("purpose"));
    }
}

#[tokio::test]
async fn a_summarizer_of_the_other_form_gets_the_span_as_text() {
    let mock = Mock::start(|_| complete(Anthropic)).await;
    let header = header(OpenAi).model_tools(ModelTool::ALL);
    compact(&talked(Runtime::builder().summarizer(mock.summarizer(Anthropic)), header).await).await.unwrap();
    let body = &mock.seen()[0].body;
    assert_eq!((body["messages"].as_array().unwrap().len(), body.get("tools")), (1, None));
    assert!(body["messages"][0]["content"].as_str().unwrap().contains("Question 3"));
}

#[tokio::test]
async fn a_failure_that_may_pass_is_retried() {
    let mock = in_turn(|nth| match nth {
        0 => StatusCode::BAD_GATEWAY.into_response(),
        1 => events(&[delta(json!({ "content": "Half of a" }))]).into_response(),
        _ => complete(OpenAi),
    });
    let mock = mock.await;
    assert_eq!(compact(&session(&mock).await).await.unwrap().summary.text.trim(), summary().trim());
    let seen = mock.seen();
    assert_eq!(seen.len(), 3);
    assert!(seen.iter().all(|call| call.text == seen[0].text));
}

#[tokio::test]
async fn a_failed_summary_leaves_the_surface_as_it_was() {
    let tool_call = json!({ "tool_calls": [{ "id": "1", "function": { "name": "rm", "arguments": "{}" } }] });
    for (status, body, calls) in [
        (401, "Unknown key".into(), 1),
        (503, "Overloaded".into(), 3),
        (200, chat(tool_call, "tool_calls"), 1),
        (200, says(OpenAi, &summary(), "length"), 2),
    ] {
        let mock = Mock::answering(status, &body).await;
        let session = session(&mock).await;
        let before = session.view().await.unwrap();
        assert!(matches!(compact(&session).await, Err(Error::Summary(_))), "{body}");
        assert_eq!(mock.seen().len(), calls, "{body}");
        let after = session.view().await.unwrap();
        assert_eq!((after.surface(), after.status().compacting), (before.surface(), false));
    }
}

#[tokio::test]
async fn a_call_is_given_up_if_the_provider_asks_for_a_day() {
    let mock = in_turn(|_| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "86400")]).into_response()).await;
    let failure = compact(&session(&mock).await).await.unwrap_err();
    assert!(matches!(failure, Error::Summary(SummaryError::Provider(error)) if error.rate_limited));
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn retry_after_is_obeyed() {
    for (asked, waited) in [("7", 7), ("90", 90)] {
        let (arrived, mut arrivals) = mpsc::unbounded_channel();
        let mock = in_turn(move |nth| {
            arrived.send(Instant::now()).unwrap();
            match nth {
                0 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", asked)]).into_response(),
                _ => complete(OpenAi),
            }
        });
        let mock = mock.await;
        let session = session(&mock).await;
        // A paused clock would leap while a socket is waited for. This one is turned a little at a time.
        tokio::time::pause();
        let clock = async {
            loop {
                tokio::time::advance(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            compacted = compact(&session) => drop(compacted.unwrap()),
            () = clock => {}
        }
        tokio::time::resume();
        let (first, second) = (arrivals.recv().await.unwrap(), arrivals.recv().await.unwrap());
        assert!((waited..waited * 2).contains(&(second - first).as_secs()), "{asked}: {:?}", second - first);
    }
}

/// A provider whose first `stalls` replies stop in the middle, and a token for each that its closing cancels.
async fn stalling(stalls: usize) -> (Mock, mpsc::UnboundedReceiver<CancellationToken>) {
    let (started, starts) = mpsc::unbounded_channel();
    let mock = in_turn(move |nth| {
        if nth >= stalls {
            return complete(OpenAi);
        }
        let closed = CancellationToken::new();
        started.send(closed.clone()).unwrap();
        stalled(events(&[delta(json!({ "content": "So far" }))]), &closed)
    });
    (mock.await, starts)
}

#[tokio::test]
async fn silence_closes_the_connection_and_the_call_is_made_again() {
    let (mock, mut starts) = stalling(1).await;
    let builder = Runtime::builder().summarizer(mock.summarizer(OpenAi)).summary_timeout(Duration::from_millis(500));
    compact(&talked(builder, header(OpenAi)).await).await.unwrap();
    starts.recv().await.unwrap().cancelled().await;

    let (mock, _starts) = stalling(usize::MAX).await;
    let builder = Runtime::builder().summarizer(mock.summarizer(OpenAi)).summary_timeout(Duration::from_millis(20));
    assert_eq!(compact(&talked(builder, header(OpenAi)).await).await, Err(SummaryError::Silent.into()));
}

#[tokio::test]
async fn a_slow_reply_that_keeps_coming_is_waited_for() {
    let mock = Mock::start(|_| {
        let pieces = vec![": still here\n\n".to_owned(); 30].into_iter().chain([says(OpenAi, &summary(), "stop")]);
        axum::body::Body::from_stream(stream::iter(pieces).then(async |piece| {
            tokio::time::sleep(Duration::from_millis(50)).await;
            std::io::Result::Ok(piece)
        }))
    });
    let mock = mock.await;
    let builder = Runtime::builder().summarizer(mock.summarizer(OpenAi)).summary_timeout(Duration::from_secs(1));
    compact(&talked(builder, header(OpenAi)).await).await.unwrap();
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn cancelling_a_session_closes_the_connection() {
    let (mock, mut starts) = stalling(1).await;
    let session = session(&mock).await;
    let (outcome, ()) = tokio::join!(compact(&session), async {
        let closed = starts.recv().await.unwrap();
        session.cancel().await;
        closed.cancelled().await;
    });
    assert_eq!(outcome, Err(Error::Cancelled));
    compact(&session).await.unwrap();
}

#[tokio::test]
async fn cached_tokens_count_once_on_the_meter() {
    let included = json!({ "prompt_tokens": 5000, "prompt_tokens_details": { "cached_tokens": 4800 } });
    let listed_apart = json!({ "input_tokens": 20, "cache_read_input_tokens": 8500 });
    for (api, usage, size, compactions) in [(OpenAi, included, 5000, 0), (Anthropic, listed_apart, 8520, 1)] {
        let mock = Mock::start(move |_| complete(api)).await;
        let header = Header::new(Route::new(api, "mock", "m").window(10_000));
        let session = talked(Runtime::builder().summarizer(mock.summarizer(api)), header).await;
        session.append(Message::user("harbour ".repeat(2500))).await.unwrap();
        session.append(Message::assistant("Noted.")).await.unwrap();
        let turn = session.begin_turn("Go on.").await.unwrap();
        turn.pre_step().await.unwrap();
        turn.append_reply(Message::assistant("Done."), Usage::from_json(&usage)).await.unwrap();
        let tokens = session.status().await.unwrap().tokens;
        assert!((size..size + 30).contains(&tokens), "{tokens}");

        session.steer("More.").await.unwrap();
        turn.pre_step().await.unwrap();
        session.settle().await;
        assert_eq!(session.status().await.unwrap().compactions, compactions);
    }
}

#[tokio::test]
async fn traces_and_the_log_hold_no_key_and_traces_no_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::NEW)
        .with_writer(Arc::new(file.reopen().unwrap()));
    // Global, because a subscriber of one thread misses spans that another thread met first.
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();
    let mock = in_turn(|nth| match nth {
        0 => (StatusCode::UNAUTHORIZED, format!("Incorrect key: {KEY}")).into_response(),
        _ => complete(OpenAi),
    });
    let mock = mock.await;
    let session = session(&mock).await;
    let error = compact(&session).await.unwrap_err();
    compact(&session).await.unwrap();

    let (mut log, mut events) = (format!("{error} {error:?}"), session.subscribe(0));
    for _ in 0..session.status().await.unwrap().next_seq {
        log += &serde_json::to_string(&events.next().await.unwrap()).unwrap();
    }
    assert!(log.matches("Incorrect key").count() > 2 && !log.contains(KEY));
    let traces = std::fs::read_to_string(file.path()).unwrap();
    assert!(traces.contains("summary_call"));
    assert!(!traces.contains(KEY) && !traces.contains("harbour"));
}
