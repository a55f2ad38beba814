//! A running example server, and a client for it.

use std::{
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::LazyLock,
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use sse_stream::SseByteStream;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

pub const KEY: &str = "sk-test-0123456789";
/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(600);

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| crate::example::built("agent_server"));

pub fn command(model_url: &str) -> Command {
    let mut command = Command::new(&*PROGRAM);
    command.args(["--base-url", model_url, "--model", "m", "--port", "0"]).kill_on_drop(true);
    command.env("FOLDLOG_API_KEY", KEY).env("RUST_LOG", "debug").env_remove("FOLDLOG_STORE");
    command
}

pub fn client() -> reqwest::Client {
    #[allow(deprecated, reason = "reqwest wants a provider even for plain HTTP")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap()
}

pub struct Server {
    url: String,
    client: reqwest::Client,
    process: Child,
    folder: TempDir,
}

impl Server {
    /// Starts one in a folder of its own, where its store is unless `options` name another.
    pub async fn start(model_url: &str, options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        let mut process =
            command(model_url).args(options).current_dir(&folder).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap();
        let mut server = Self { url: String::new(), client: client(), process, folder };
        server.url = line.unwrap_or_else(|| panic!("it did not start: {}", server.log())).replace("listening on ", "");
        assert!(server.url.starts_with("http://127.0.0.1:"));
        server
    }

    pub fn pid(&self) -> String {
        self.process.id().unwrap().to_string()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub async fn signal(&self, name: &str) {
        let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.pid()]).status();
        assert!(kill.await.unwrap().success());
    }

    pub async fn exit(&mut self) -> ExitStatus {
        self.process.wait().await.unwrap()
    }

    /// A request for a line such as `GET /metrics`.
    pub fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        self.client.request(method.parse::<Method>().unwrap(), format!("{}{path}", self.url))
    }

    /// A null is sent as no body.
    pub async fn ask(&self, line: &str, body: Value) -> (u16, Value) {
        answer(match body {
            Value::Null => self.request(line),
            body => self.request(line).header("content-type", "application/json").body(body.to_string()),
        })
        .await
    }

    pub async fn ok(&self, line: &str, body: Value) -> Value {
        let (status, answer) = self.ask(line, body).await;
        assert!((200..300).contains(&status), "{line}: {status} {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    pub async fn send(&self, session: &str, text: &str) -> (u16, Value) {
        self.ask(&format!("POST /sessions/{session}/messages"), json!({ "text": text })).await
    }

    /// Runs a turn, and returns the reply.
    pub async fn say(&self, session: &str, text: &str) -> String {
        let (status, answer) = self.send(session, text).await;
        assert_eq!(status, 200, "{answer}");
        answer["reply"].as_str().unwrap().into()
    }

    /// Runs turns of about 300 tokens, each with a marker such as `marker-0`.
    pub async fn talk(&self, session: &str, turns: usize) {
        for nth in 0..turns {
            self.say(session, &format!("{}marker-{nth}", "harbour ".repeat(250))).await;
        }
    }

    pub async fn events(&self, session: &str, last_id: Option<u64>) -> Events {
        let request = self.request(&format!("GET /sessions/{session}/events"));
        let request = last_id.into_iter().fold(request, |request, id| request.header("last-event-id", id));
        let response = request.send().await.unwrap().error_for_status().unwrap();
        let events = SseByteStream::new(response.bytes_stream()).map(|event| {
            let event = event.unwrap();
            let data: Value = serde_json::from_str(&event.data.unwrap()).unwrap();
            let name = event.event.unwrap();
            assert_eq!(event.id.unwrap(), data["seq"].to_string());
            Event { seq: data["seq"].as_u64().unwrap(), fields: data["kind"][&name].clone(), name }
        });
        events.boxed()
    }

    /// All that is logged so far.
    pub async fn history(&self, session: &str) -> Vec<Event> {
        let events = self.events(session, None).await;
        let count = self.get(&format!("/sessions/{session}")).await["next_seq"].as_u64().unwrap();
        events.take(count as usize).collect().await
    }
}

pub type Events = BoxStream<'static, Event>;

#[derive(Debug, PartialEq)]
pub struct Event {
    pub seq: u64,
    pub name: String,
    pub fields: Value,
}

/// The fields of each event with this name.
pub fn named<'a>(events: &'a [Event], name: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event.name == name).map(|event| &event.fields).collect()
}

pub async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
    (status, if text.is_empty() { Value::Null } else { serde_json::from_str(&text).expect(&text) })
}

/// Asks until there is an answer, for what another process does in its own time.
pub async fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    let answered = async {
        loop {
            ticks.tick().await;
            if let Some(answer) = ask().await {
                return answer;
            }
        }
    };
    tokio::time::timeout(PATIENCE, answered).await.expect("it never happened")
}
