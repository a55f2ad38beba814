//! The proxy as a process, with a folder of its own.

use std::{
    path::PathBuf,
    process::Stdio,
    sync::{Arc, LazyLock},
};

use foldlog::{
    EventKind,
    store::{self, SessionInfo, Store},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::model::Model;

pub fn http() -> reqwest::Client {
    static TLS: LazyLock<rustls::ClientConfig> = LazyLock::new(|| {
        #[allow(deprecated, reason = "no test uses TLS")]
        let provider = rustls::crypto::ring::default_provider().into();
        let builder = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        builder.unwrap().with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth()
    });
    let builder = reqwest::Client::builder().tls_backend_preconfigured(TLS.clone()).no_proxy();
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

/// The command, with `home` for all that it could read or write.
pub fn foldlog(home: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_foldlog"));
    command.env_clear().env("HOME", home.path()).env("PATH", std::env::var_os("PATH").unwrap());
    command.current_dir(home).stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub struct Proxy {
    pub url: String,
    /// The address of the list of sessions, with its token.
    pub pages: String,
    pub home: Arc<TempDir>,
    pub process: Child,
}

impl Proxy {
    pub async fn start(model: &Model, flags: &str) -> Self {
        Self::start_in(TempDir::new().unwrap().into(), model, &format!("--store log.db {flags}")).await
    }

    pub async fn start_in(home: Arc<TempDir>, model: &Model, flags: &str) -> Self {
        let mut command = foldlog(&home);
        command.args(["serve", "--listen", "127.0.0.1:0", "--upstream", &model.url]).args(flags.split_whitespace());
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
        let first = lines.next_line().await.unwrap().unwrap();
        let url = first.strip_prefix("foldlog: listening on ").expect(&first).into();
        let second = lines.next_line().await.unwrap().unwrap();
        let pages = second.rsplit(' ').next().unwrap().into();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                eprintln!("{line}");
            }
        });
        Self { url, pages, home, process }
    }

    pub fn store_path(&self) -> PathBuf {
        self.home.path().join("log.db")
    }

    pub async fn store(&self) -> Arc<dyn Store> {
        store::open_read_only(self.store_path().to_str().unwrap()).await.unwrap()
    }

    pub async fn sessions(&self) -> Vec<SessionInfo> {
        self.store().await.list(None, 1000).await.unwrap()
    }

    /// How often each session has been rewound.
    pub async fn rewinds(&self) -> Vec<usize> {
        let store = self.store().await;
        let mut counts = Vec::new();
        for session in self.sessions().await {
            let events = store.read(&session.id, 0, 1000).await.unwrap();
            counts.push(events.iter().filter(|event| matches!(event.kind, EventKind::Rewind(_))).count());
        }
        counts
    }

    /// The sum of a counter over its labels.
    pub async fn metric(&self, name: &str) -> u64 {
        let text = http().get(format!("{}/foldlog/metrics", self.url)).send().await.unwrap().text().await.unwrap();
        let lines = text.lines().filter(|line| line.starts_with(&format!("foldlog_proxy_{name}_total")));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

/// The seeds of a property test. `FOLDLOG_SEEDS` asks for more than the usual few.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("FOLDLOG_SEEDS").map_or(usual, |count| count.parse().unwrap())
}
