//! What the client must not notice.

use std::convert::Infallible;

use axum::{body::Body, http::StatusCode};
use foldlog::Api;
use futures_util::stream;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::mpsc,
};

use crate::{
    agent::Agent,
    model::Model,
    support::{Proxy, http},
};

const FIRST: &str = "data: {\"choices\": [{\"index\": 0, \"delta\": {\"content\": \"Hi\"}}], \"x\": 1.50}\n\n";
const LAST: &str = ": ping\n\ndata: {\"choices\": [{\"delta\": {}, \"finish_reason\": \"stop\"}]}\n\ndata: [DONE]";

/// Has the model answer with what is sent to the channel.
fn respond_slowly(model: &Model) -> mpsc::UnboundedSender<&'static str> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let chunks =
        stream::poll_fn(move |context| receiver.poll_recv(context).map(|chunk| chunk.map(Ok::<_, Infallible>)));
    model.respond(([("content-type", "text/event-stream")], Body::from_stream(chunks)));
    sender.send(FIRST).unwrap();
    sender
}

#[tokio::test]
async fn unknown_fields_headers_errors_and_redirects_come_through() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 100000").await;
    for agent in Agent::all() {
        let mut body = agent.body();
        body["x_new"] = json!({ "a": [1] });
        body["metadata"] = json!({ "user_id": "u" });
        for status in [429, 401, 500, 307] {
            let headers = [("retry-after", "7".into()), ("location", format!("{}/elsewhere", model.url))];
            model.respond((StatusCode::from_u16(status).unwrap(), headers, "{\"error\":  \"no\"}"));
            let response = agent.request(&proxy, &body).header("x-new", "1").send().await.unwrap();
            assert_eq!(response.status(), status);
            assert_eq!(response.headers()["retry-after"], "7");
            assert_eq!(response.text().await.unwrap(), "{\"error\":  \"no\"}");
        }
        let seen = model.last();
        assert_eq!(seen.headers["x-new"], "1");
        let mut sent = seen.json();
        assert!(sent["tools"].to_string().contains("recall_search"));
        sent["tools"] = body["tools"].clone();
        // Anthropic's form gains cache marks.
        if agent.api == Api::Anthropic {
            sent["messages"] = body["messages"].clone();
            sent["system"] = body["system"].clone();
        }
        assert_eq!(sent, body);
    }
}

#[tokio::test]
async fn what_cannot_be_folded_passes_untouched() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let tools = r#""model": "m", "tools": [{"type": "function", "name": "read"}]"#;
    let hello = r#"[{"role": "user", "content": "Hi"}]"#;
    for (path, body) in [
        ("/v1/models?limit=1", String::new()),
        ("/v1/messages", format!(r#"{{"model": "m",  "messages": {hello}}}"#)),
        ("/v1/messages", "{not JSON".into()),
        ("/v1/chat/completions", format!(r#"{{{tools}, "messages": [7]}}"#)),
        ("/v1/chat/completions", format!(r#"{{{tools}, "n": 2, "messages": {hello}}}"#)),
        ("/v1/responses", format!(r#"{{{tools}, "previous_response_id": "r", "input": {hello}}}"#)),
        ("/v1/responses", format!(r#"{{{tools}, "input": [{{"type": "item_reference", "id": "i"}}]}}"#)),
    ] {
        model.respond((StatusCode::IM_A_TEAPOT, "as it is"));
        let response = http().post(format!("{}{path}", proxy.url)).body(body.clone()).send().await.unwrap();
        assert_eq!(response.status(), 418);
        assert_eq!((&*model.last().uri, model.last().body), (path, body));
    }
    assert!(proxy.sessions().await.is_empty());
}

#[tokio::test]
async fn a_websocket_and_an_oversized_body_are_refused_at_once() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    for (request, status) in [
        ("GET /v1/responses HTTP/1.1\r\nhost: x\r\nconnection: upgrade\r\nupgrade: WebSocket\r\n\r\n", "426"),
        ("POST /v1/messages HTTP/1.1\r\nhost: x\r\ncontent-length: 999999999\r\n\r\n", "413"),
    ] {
        let mut socket = tokio::net::TcpStream::connect(proxy.url.trim_start_matches("http://")).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        let line = BufReader::new(socket).lines().next_line().await.unwrap().unwrap();
        assert!(line.contains(status), "{line}");
    }
    assert!(model.seen().is_empty());
}

#[tokio::test]
async fn a_stream_is_relayed_as_it_comes_and_a_hang_up_cancels_it() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let agent = Agent::new(Api::OpenAi, true);
    let upstream = respond_slowly(&model);
    let mut response = agent.request(&proxy, &agent.body()).send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), FIRST);
    drop(response);
    upstream.closed().await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_shutdown_lets_a_stream_finish() {
    use rustix::process::{Pid, Signal, kill_process};

    let model = Model::start().await;
    let mut proxy = Proxy::start(&model, "").await;
    let agent = Agent::new(Api::OpenAi, true);
    let upstream = respond_slowly(&model);
    let response = agent.request(&proxy, &agent.body()).send().await.unwrap();
    kill_process(Pid::from_raw(proxy.process.id().unwrap().cast_signed()).unwrap(), Signal::TERM).unwrap();
    while http().get(format!("{}/foldlog/health", proxy.url)).send().await.is_ok() {}
    upstream.send(LAST).unwrap();
    drop(upstream);
    assert_eq!(response.text().await.unwrap(), [FIRST, LAST].concat());
    assert!(proxy.process.wait().await.unwrap().success());
}

#[tokio::test]
async fn when_the_store_fails_the_request_goes_on_as_it_came() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let mut agent = Agent::new(Api::Anthropic, true);
    agent.step(&proxy).await;
    let database = rusqlite::Connection::open(proxy.store_path()).unwrap();
    let table: String =
        database.query_row("SELECT name FROM sqlite_master WHERE name LIKE '%events'", [], |row| row.get(0)).unwrap();
    database
        .execute_batch(&format!(
            "CREATE TRIGGER fault BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, 'fault'); END"
        ))
        .unwrap();
    let body = agent.body().to_string();
    agent.step(&proxy).await;
    assert_eq!(model.last().body, body);
    assert_eq!(proxy.metric("failures").await, 1);

    database.execute_batch("DROP TRIGGER fault").unwrap();
    agent.step(&proxy).await;
    assert!(model.last().body.contains("recall_search"));
    assert_eq!(proxy.sessions().await.len(), 1);
}
