//! How `status` and `open` find the proxies that are running.
//!
//! Each has a file in the data folder that only its user can read, and that it keeps locked for as long as it lives.

use std::{
    cmp::Reverse,
    env, fs,
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use axum::http::{Method, Request, header};
use foldlog::{
    provider::{Network, Transport},
    proxy::Url,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{operator, pages};
use crate::{launch::config::entries, stores, token::Token};

const FILE_PREFIX: &str = "running-";
/// A proxy answers at once, unless it must first read a long log.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct RunningProxy {
    pub process: u32,
    pub command: String,
    pub url: String,
    control_url: Option<String>,
    token: Token,
    started: SystemTime,
}

/// Removes the proxy's file when it is dropped.
pub(super) struct Registration {
    path: PathBuf,
    _lock: fs::File,
}

impl RunningProxy {
    pub(super) fn new(command: String, address: SocketAddr, control_url: Option<String>, token: Token) -> Self {
        Self {
            process: std::process::id(),
            command,
            url: format!("http://{address}"),
            control_url,
            token,
            started: SystemTime::now(),
        }
    }

    pub(super) fn register(&self) -> Result<Registration> {
        // Containers that share a home may have the same process id.
        let path = stores::data_folder().join(format!("{FILE_PREFIX}{}.json", Token::random()?.as_str()));
        let mut file = stores::create_private(&path)?;
        file.lock_shared()?;
        file.write_all(&serde_json::to_vec(self)?)?;
        Ok(Registration { path, _lock: file })
    }

    /// The one that started this process comes first, and then the latest.
    pub fn all() -> Vec<Self> {
        let is_ours =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(FILE_PREFIX));
        let mut all: Vec<_> =
            entries(&stores::data_folder()).into_iter().filter(is_ours).filter_map(|path| Self::read(&path)).collect();
        all.sort_by_key(|proxy| (!proxy.started_this_process(), Reverse(proxy.started)));
        all
    }

    /// The file of a proxy that was killed is removed, so that its token goes to no later owner of its port.
    fn read(path: &Path) -> Option<Self> {
        let proxy = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        if fs::File::open(path).ok()?.try_lock().is_ok() {
            let _ = fs::remove_file(path);
            return None;
        }
        Some(proxy)
    }

    pub fn started_this_process(&self) -> bool {
        self.control_url.is_some() && self.control_url == env::var("FOLDLOG_URL").ok()
    }

    /// Its totals, and its latest conversations. With a `name`, only those that their agent knows by it.
    pub async fn status(&self, name: Option<&str>, limit: usize) -> Result<Value> {
        let limit = limit.to_string();
        let query = [("limit", &*limit)].into_iter().chain(name.map(|name| ("conversation", name)));
        let url = Url::parse_with_params(&format!("{}{}", self.url, operator::STATUS_PATH), query)?;
        Ok(serde_json::from_slice(&self.ask(Method::GET, url.as_str()).await?)?)
    }

    pub fn pages_url(&self) -> String {
        format!("{}{}?token={}", self.url, pages::PATH, self.token.as_str())
    }

    /// An address that leads to the pages once.
    pub async fn one_time_pages_url(&self) -> Result<String> {
        let url = format!("{}{}", self.url, operator::TICKET_PATH);
        Ok(format!("{url}?ticket={}", String::from_utf8(self.ask(Method::POST, &url).await?)?))
    }

    async fn ask(&self, method: Method, url: &str) -> Result<Vec<u8>> {
        let request = Request::builder().method(method).uri(url);
        let request = request.header(header::AUTHORIZATION, format!("Bearer {}", self.token.as_str()));
        let ask = async {
            let answer = Network::default().send(request.body(Default::default())?).await?;
            ensure!(answer.status().is_success(), "the proxy answered {}", answer.status());
            Ok(answer.into_body().map_ok(Vec::from).try_concat().await?)
        };
        tokio::time::timeout(ANSWER_WAIT, ask).await?
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Whoever next looks for proxies removes a file that is left.
        let _ = fs::remove_file(&self.path);
    }
}
