//! Asks a model server on the user's own network for the window that it has really loaded.
//!
//! Such a server runs a model with whatever window fits its memory, and Ollama drops history without a refusal.

use std::{collections::HashMap, net::IpAddr, sync::Mutex};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, header};
use reqwest::Url;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{
    tuning::{ASK_AGAIN_AFTER, ASK_OTHERS_AGAIN_AFTER, FIRST_ASKS, KNOWN_LOCAL_MODELS, LOCAL_ANSWER_WAIT},
    upstream_request::UpstreamRequest,
};
use crate::{
    limits::STREAM_EVENT_BYTES,
    lock::lock,
    provider::{Signature, Transport, read_whole},
};

/// Finds the window of a model in a server's answer.
type ReadWindow = fn(&Value, &str) -> Option<u64>;

/// Where each kind of server tells its window.
const QUESTIONS: [(&str, ReadWindow); 4] =
    [("/api/ps", of_ollama), ("/api/v1/models", of_lm_studio), ("/props", of_llama_cpp), ("/v1/models", of_vllm)];
/// The ends of the paths at which such servers take a conversation.
const ENDPOINTS: [&str; 4] = ["/v1/chat/completions", "/v1/messages", "/v1/responses", "/chat/completions"];

/// What has been asked, by the server's root URL and the model.
#[derive(Default)]
pub(super) struct LocalServers(Mutex<HashMap<(Url, String), Inquiry>>);

struct Inquiry {
    window: Option<u64>,
    latest: Instant,
    count: u32,
}

impl LocalServers {
    /// The window with which the upstream of `exchange` runs `model`, if it is a local server that tells.
    pub(super) async fn window(
        &self,
        transport: &dyn Transport,
        exchange: &UpstreamRequest,
        model: &str,
    ) -> Option<u64> {
        let key = (root_of(exchange)?, model.to_owned());
        if !self.begin_if_due(&key) {
            return lock(&self.0).get(&key)?.window;
        }
        let ask = async |(path, read): (&str, ReadWindow)| {
            let answer = timeout(LOCAL_ANSWER_WAIT, get(transport, exchange, &key.0, path)).await.ok()??;
            read(&answer, model).filter(|window| *window > 0)
        };
        let told = join_all(QUESTIONS.map(ask)).await.into_iter().flatten().next();
        let mut inquiries = lock(&self.0);
        let inquiry = inquiries.get_mut(&key)?;
        // Ollama unloads a model that is idle, and loads it again with the same window.
        inquiry.window = told.or(inquiry.window);
        inquiry.window
    }

    fn begin_if_due(&self, key: &(Url, String)) -> bool {
        let mut inquiries = lock(&self.0);
        if inquiries.len() >= KNOWN_LOCAL_MODELS && !inquiries.contains_key(key) {
            inquiries.clear();
        }
        let inquiry =
            inquiries.entry(key.clone()).or_insert(Inquiry { window: None, latest: Instant::now(), count: 0 });
        let is_due = match inquiry.window {
            Some(_) => inquiry.latest.elapsed() >= ASK_AGAIN_AFTER,
            None => inquiry.count < FIRST_ASKS || inquiry.latest.elapsed() >= ASK_OTHERS_AGAIN_AFTER,
        };
        if is_due {
            (inquiry.latest, inquiry.count) = (Instant::now(), inquiry.count.saturating_add(1));
        }
        is_due
    }
}

/// The URL that a local server's own paths begin with. A hosted provider has none.
fn root_of(exchange: &UpstreamRequest) -> Option<Url> {
    let path = ENDPOINTS.iter().find_map(|endpoint| exchange.url.path().strip_suffix(endpoint))?;
    let mut root = exchange.url.clone();
    root.set_path(path);
    root.set_query(None);
    (is_nearby(&root) && Signature::of(&exchange.headers).is_none()).then_some(root)
}

fn is_nearby(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_private() || address.is_unspecified(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.is_unique_local(),
        Err(_) => host.rsplit_once('.').is_none_or(|(_, end)| ["localhost", "local", "lan", "internal"].contains(&end)),
    }
}

async fn get(transport: &dyn Transport, exchange: &UpstreamRequest, root: &Url, path: &str) -> Option<Value> {
    let mut request = Request::get(format!("{}{path}", root.as_str().trim_end_matches('/')));
    for name in [header::AUTHORIZATION.as_str(), "x-api-key"] {
        request = exchange.headers.get(name).into_iter().fold(request, |request, key| request.header(name, key));
    }
    let answer = transport.send(request.body(Bytes::new()).ok()?).await.ok()?;
    let body = answer.status().is_success().then(|| read_whole(answer.into_body(), STREAM_EVENT_BYTES))?;
    serde_json::from_slice(&body.await.ok()?).ok()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn of_ollama(answer: &Value, model: &str) -> Option<u64> {
    let is_it = |name: &str| {
        [Some(name), name.strip_suffix(":latest")].iter().flatten().any(|name| name.eq_ignore_ascii_case(model))
    };
    let is_loaded = |one: &&Value| ["name", "model"].iter().filter_map(|field| one[field].as_str()).any(is_it);
    each(&answer["models"]).find(is_loaded)?["context_length"].as_u64()
}

fn of_lm_studio(answer: &Value, model: &str) -> Option<u64> {
    let instances = each(&answer["models"]).flat_map(|one| {
        each(&one["loaded_instances"]).filter(move |instance| instance["id"] == model || one["key"] == model)
    });
    instances.filter_map(|instance| instance["config"]["context_length"].as_u64()).min()
}

/// It serves its one model under any name.
fn of_llama_cpp(answer: &Value, _: &str) -> Option<u64> {
    answer["default_generation_settings"]["n_ctx"].as_u64()
}

fn of_vllm(answer: &Value, model: &str) -> Option<u64> {
    each(&answer["data"]).find(|one| one["id"] == model)?["max_model_len"].as_u64()
}
