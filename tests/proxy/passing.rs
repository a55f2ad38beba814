//! What the client must not notice.

use std::io::Write;

use axum::{body::Body, http::StatusCode};
use foldlog::Api;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{
    agent::Agent,
    model::{Model, event_stream},
    support::{Proxy, http},
};

const FIRST: &str = "data: {\"choices\": [{\"index\": 0, \"delta\": {\"content\": \"Hi\"}}], \"x\": 1.50}\n\n";
const LAST: &str = ": ping\n\ndata: {\"choices\": [{\"delta\": {}, \"finish_reason\": \"stop\"}]}\n\ndata: [DONE]";

#[tokio::test]
async fn unknown_fields_headers_errors_and_redirects_come_through() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 100000").await;
    for agent in Agent::all() {
        let mut body = agent.body();
        body["x_new"] = json!({ "a": [1] });
        body["metadata"] = json!({ "user_id": "u" });
        for status in [429, 401, 400, 500, 307] {
            let headers = [("retry-after", "7".into()), ("location", format!("{}/elsewhere", model.url))];
            model.respond((StatusCode::from_u16(status).unwrap(), headers, "{\"error\":  \"no\"}"));
            let response = agent.request(&proxy, &body).header("x-new", "1").send().await.unwrap();
            assert_eq!(response.status(), status);
            assert_eq!(response.headers()["retry-after"], "7");
            assert_eq!(response.text().await.unwrap(), "{\"error\":  \"no\"}");
        }
        let seen = model.last();
        assert_eq!(seen.headers["x-new"], "1");
        assert_eq!(seen.text, body.to_string());
    }
    assert!(proxy.sessions().await.is_empty(), "no request was accepted");
}

#[tokio::test]
async fn what_cannot_be_folded_passes_untouched() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let tools = r#""model": "m", "tools": [{"type": "function", "name": "read"}]"#;
    let forced = r#""model": "m", "tools": [{"name": "t", "input_schema": {}}], "tool_choice": {"name": "t"}"#;
    let own = r#""model": "m", "tools": [{"name": "t", "input_schema": {}}]"#;
    let compacting = r#"{"edits": [{"type": "compact_20260112"}]}"#;
    let hello = r#"[{"role": "user", "content": "Hi"}]"#;
    for (path, body) in [
        ("/v1/models?limit=1", String::new()),
        ("/v1/messages", format!(r#"{{"model": "m",  "messages": {hello}}}"#)),
        ("/v1/messages", format!(r#"{{{forced}, "messages": {hello}}}"#)),
        ("/v1/messages", "{not JSON".into()),
        ("/model/m/converse", format!(r#"{{"messages": {hello}}}"#)),
        ("/v1/messages", format!(r#"{{{own}, "thread": {{"type": "create"}}, "messages": {hello}}}"#)),
        ("/v1/messages", format!(r#"{{{own}, "context_management": {compacting}, "messages": {hello}}}"#)),
        ("/v1/chat/completions", format!(r#"{{{tools}, "messages": [7]}}"#)),
        ("/v1/chat/completions", format!(r#"{{{tools}, "n": 2, "messages": {hello}}}"#)),
        ("/v1/responses", format!(r#"{{{tools}, "previous_response_id": "r", "input": {hello}}}"#)),
        ("/v1/responses", format!(r#"{{{tools}, "input": [{{"type": "item_reference", "id": "i"}}]}}"#)),
    ] {
        model.respond((StatusCode::IM_A_TEAPOT, "as it is"));
        let response = http().post(format!("{}{path}", proxy.url)).body(body.clone()).send().await.unwrap();
        assert_eq!(response.status(), 418);
        assert_eq!((&*model.last().uri, model.last().text), (path, body));
    }
    assert_eq!(proxy.metric("passed").await as usize, model.seen().len());
    let metrics = http().get(format!("{}/foldlog/metrics", proxy.url)).send().await.unwrap().text().await.unwrap();
    for (reason, count) in [
        ("other_path", 1),
        ("nothing_to_fold", 2),
        ("unknown_form", 2),
        ("thread", 1),
        ("provider_compaction", 1),
        ("failure", 1),
        ("several_replies", 1),
        ("previous_response", 1),
        ("item_reference", 1),
    ] {
        assert!(metrics.contains(&format!("passed_total{{reason=\"{reason}\"}} {count}\n")), "{reason}: {metrics}");
    }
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
    let upstream = model.respond_slowly(FIRST);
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
    let upstream = model.respond_slowly(FIRST);
    let response = agent.request(&proxy, &agent.body()).send().await.unwrap();
    kill_process(Pid::from_raw(proxy.process.id().unwrap().cast_signed()).unwrap(), Signal::TERM).unwrap();
    let stopped = async { while http().get(format!("{}/foldlog/health", proxy.url)).send().await.is_ok() {} };
    tokio::time::timeout(std::time::Duration::from_secs(60), stopped).await.expect("the proxy goes on listening");
    upstream.send(LAST).unwrap();
    drop(upstream);
    assert_eq!(response.text().await.unwrap(), [FIRST, LAST].concat());
    assert!(proxy.process.wait().await.unwrap().success());
}

#[tokio::test]
async fn while_the_store_fails_requests_are_folded_in_memory_and_it_catches_up() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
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
    agent.fold(&proxy, &model).await;
    assert!(proxy.metric("failures").await > 0);

    database.execute_batch("DROP TRIGGER fault").unwrap();
    agent.step(&proxy).await;
    let sessions = proxy.sessions().await;
    let stored = foldlog::store::fingerprints(&*proxy.store().await, &sessions[0].id).await.unwrap();
    assert_eq!((sessions.len(), stored.len()), (1, agent.history.len() - 1));
}

#[tokio::test]
async fn a_compressed_request_is_folded() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    let mut agent = Agent::new(Api::Responses, true);
    agent.fold(&proxy, &model).await;
    let body = agent.body().to_string();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(body.as_bytes()).unwrap();
    let zstd = zstd::encode_all(body.as_bytes(), 1).unwrap();
    for (encoding, bytes, is_folded) in
        [("gzip", gzip.finish().unwrap(), true), ("zstd", zstd, true), ("zstd", b"damaged".into(), false)]
    {
        model.respond("answered");
        let request = agent.request(&proxy, &json!({})).header("content-encoding", encoding).body(bytes);
        assert_eq!(request.send().await.unwrap().text().await.unwrap(), "answered");
        assert_eq!(model.last().text.contains("recall_search"), is_folded);
        assert_eq!(model.last().headers.contains_key("content-encoding"), !is_folded);
    }
    assert_eq!(proxy.metric("failures").await, 1);
}

#[tokio::test]
async fn a_stream_with_no_content_type_is_not_buffered() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let agent = Agent::new(Api::OpenAi, true);
    let endless = stream::iter([Ok::<_, std::io::Error>(FIRST)]).chain(stream::pending());
    model.respond(Body::from_stream(endless));
    let mut response = agent.request(&proxy, &agent.body()).send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), FIRST);
}

#[tokio::test]
async fn after_an_overflow_inside_a_stream_the_reply_has_its_role_once() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let start = json!({ "choices": [{ "index": 0, "delta": { "role": "assistant", "content": "" } }] });
    let error = json!({ "error": { "code": "context_length_exceeded", "message": "The context length is exceeded." } });
    for events in [vec![error.clone()], vec![start, error]] {
        let mut agent = Agent::new(Api::OpenAi, true).with_long_files();
        agent.steps(&proxy, 3).await;
        model.respond(event_stream(&events));
        agent.step(&proxy).await;
        assert_eq!(agent.received.matches(r#""role""#).count(), 1, "{}", agent.received);
    }
}

#[tokio::test]
async fn an_upstream_that_is_down_is_a_502_that_names_no_key() {
    let mut model = Model::start().await;
    // It is bound and does not listen, so it refuses every connection.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    model.url = format!("http://{}/?key=made-up-secret", socket.local_addr().unwrap());
    let proxy = Proxy::start(&model, "").await;
    for agent in Agent::all() {
        let response = agent.request(&proxy, &agent.body()).send().await.unwrap();
        assert_eq!(response.status(), 502);
        let error = response.text().await.unwrap();
        assert!(error.contains("connection to the upstream failed") && !error.contains("made-up"), "{error}");
    }
}
