//! The bill in the log, against what a provider charged.

use std::sync::{Arc, Mutex};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use foldlog::{
    Api::Anthropic,
    CancellationToken, Message, Purpose, Runtime, Session, SessionId, Usage,
    provider::{Client, StreamAssembler},
    store,
};
use serde_json::json;
use tokio::sync::Notify;

use crate::support::{Mock, events, header, says};

/// How the provider answers one call.
#[derive(Clone, Copy)]
enum Answer {
    Complete,
    TooShort,
    Stops(&'static str),
    /// The connection closes after the first event.
    Cut,
    FailsMidway,
    Stalls,
    /// An error before anything is charged.
    Unavailable,
    NotStreamed,
}

/// Input, cache reads, cache writes for five minutes and for an hour, and output.
type Tokens = [u64; 5];

fn tokens(usage: Usage) -> Tokens {
    let hour = usage.hour_cache_write_tokens;
    [usage.uncached_tokens(), usage.cached_tokens, usage.cache_write_tokens - hour, hour, usage.completion_tokens]
}

#[derive(Default)]
struct Provider {
    script: Mutex<Vec<Answer>>,
    charged: Mutex<Tokens>,
}

impl Provider {
    fn will(&self, answers: &[Answer]) {
        self.script.lock().unwrap().extend(answers);
    }

    fn answer(&self) -> Response {
        let answer = self.script.lock().unwrap().remove(0);
        if let Answer::Unavailable = answer {
            return (StatusCode::SERVICE_UNAVAILABLE, [("retry-after-ms", "1")]).into_response();
        }
        let mut charged = self.charged.lock().unwrap();
        let mut random = fastrand::Rng::with_seed(charged[0]);
        let [input, read, short, hour, whole] = [(); 5].map(|()| random.u64(2..500));
        let ends = !matches!(answer, Answer::Cut | Answer::FailsMidway | Answer::Stalls);
        let output = if ends { whole } else { 1 };
        charged.iter_mut().zip([input, read, short, hour, output]).for_each(|(sum, more)| *sum += more);
        let usage = |output: u64| {
            json!({
                "input_tokens": input, "cache_read_input_tokens": read, "output_tokens": output,
                "cache_creation_input_tokens": short + hour,
                "cache_creation": { "ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": hour },
            })
        };
        let start = events(&[json!({ "type": "message_start", "message": { "usage": usage(1) } })]);
        let end = events(&[json!({ "type": "message_delta", "delta": {}, "usage": { "output_tokens": whole } })]);
        let summary = "The user asked about harbours, and was told of tides. ".repeat(6);
        let rest = match answer {
            Answer::Complete => says(Anthropic, &summary, "end_turn") + &end,
            Answer::TooShort => says(Anthropic, "No.", "end_turn") + &end,
            Answer::Stops(reason) => says(Anthropic, &summary, reason) + &end,
            Answer::FailsMidway => events(&[json!({ "type": "error", "error": { "type": "overloaded_error" } })]),
            Answer::Cut | Answer::Unavailable => String::new(),
            Answer::Stalls => {
                return crate::support::stalled(start, &CancellationToken::new());
            }
            Answer::NotStreamed => {
                let content = json!([{ "type": "text", "text": summary }]);
                let reply = json!({ "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage(whole) });
                return reply.to_string().into_response();
            }
        };
        (start + &rest).into_response()
    }
}

/// Passes calls on, and says when one has read the start of its stream.
struct Watched(foldlog::provider::HttpSummarizer, Arc<Notify>);

#[foldlog::async_trait]
impl foldlog::Summarizer for Watched {
    fn profile(&self) -> foldlog::provider::Profile {
        self.0.profile()
    }

    async fn summarize(&self, call: foldlog::SummaryCall) -> Result<foldlog::Summary, foldlog::SummaryError> {
        let mut summary = self.0.summarize(call.clone());
        std::future::poll_fn(|context| {
            let polled = summary.as_mut().poll(context);
            if polled.is_pending() && call.reported_usage().is_some() {
                self.1.notify_waiters();
            }
            polled
        })
        .await
    }
}

async fn talk(session: &Session) {
    for _ in 0..3 {
        session.append(Message::user("harbour ".repeat(200))).await.unwrap();
        session.append(Message::assistant("tide ".repeat(100))).await.unwrap();
    }
}

#[tokio::test]
async fn the_bill_is_what_the_provider_charged_through_failures_and_cancellations() {
    use Answer::*;
    let (provider, reading) = (Arc::<Provider>::default(), Arc::<Notify>::default());
    let answering = provider.clone();
    let mock = Mock::start(move |_| answering.answer()).await;
    let summarizer = Watched(mock.summarizer(Anthropic), reading.clone());
    let runtime = Runtime::builder().summarizer(summarizer).start().await.unwrap();
    let session = runtime.session("s").await.unwrap();
    session.set_header(header(Anthropic)).await.unwrap();
    let assert_billed = async || {
        assert!(provider.script.lock().unwrap().is_empty());
        let stored = store::account(runtime.store(), session.id()).await.unwrap().bill;
        assert_eq!(tokens(stored.total()), *provider.charged.lock().unwrap());
        assert_eq!(session.view().await.unwrap().bill(), &stored);
    };

    let compactions: [(&[Answer], bool); 6] = [
        (&[NotStreamed], true),
        (&[Cut, Unavailable, Complete], true),
        (&[FailsMidway, Stops("max_tokens"), Complete], true),
        (&[Stops("refusal")], false),
        (&[TooShort], false),
        (&[Stops("max_tokens"), Stops("max_tokens")], false),
    ];
    talk(&session).await;
    for (answers, succeeds) in compactions {
        provider.will(answers);
        assert_eq!(session.compact_now(&CancellationToken::new()).await.is_ok(), succeeds);
        assert_billed().await;
        if succeeds {
            talk(&session).await;
        }
    }

    // One is called off in mid-stream, and the future of another is dropped.
    for is_dropped in [false, true] {
        provider.will(&[Stalls]);
        let cancel = CancellationToken::new();
        let mut compaction = Box::pin(session.compact_now(&cancel));
        tokio::select! {
            biased;
            () = reading.notified() => {}
            _ = &mut compaction => panic!("the stream has no end"),
        }
        if !is_dropped {
            cancel.cancel();
            (&mut compaction).await.unwrap_err();
        }
        drop(compaction);
        session.cancel().await;
        assert_billed().await;
    }

    provider.will(&[FailsMidway, NotStreamed]);
    let turn = session.begin_turn("And the moon?").await.unwrap();
    let request = session.view().await.unwrap().request().unwrap();
    let mut stream = StreamAssembler::new(Anthropic);
    stream.push(&axum::body::to_bytes(provider.answer().into_body(), usize::MAX).await.unwrap()).unwrap_err();
    session.record_failed_step(stream.usage().unwrap()).await.unwrap();
    let reply = Client::new(Anthropic, &mock.url).unwrap().send(&request, &[]).await.unwrap();
    let last = turn.append_reply(reply.message, reply.usage).await.unwrap();
    assert_billed().await;
    let view = session.view().await.unwrap();
    let purposes: Vec<_> = view.bill().charges().iter().map(|charge| charge.purpose).collect();
    assert_eq!(purposes, [Purpose::Step, Purpose::FailedStep, Purpose::Compaction, Purpose::FailedCompaction]);

    let fork = SessionId::new("fork").unwrap();
    store::fork(runtime.store(), session.id(), last, &fork).await.unwrap();
    store::verify(runtime.store(), &fork).await.unwrap();
    let account = store::account(runtime.store(), &fork).await.unwrap();
    assert_eq!((account.parent.as_ref(), account.bill.total()), (Some(session.id()), Usage::default()));
    assert_eq!(&store::totals(runtime.store()).await.unwrap()[0].bill, view.bill());
}
