//! The HTTP server behind every stand-in for a provider. It keeps what it is sent, and answers as a test tells it to.
#![allow(dead_code, reason = "each test program uses a part of it")]

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// A request that a provider was sent.
#[derive(Clone)]
pub struct Seen {
    pub uri: String,
    pub headers: HeaderMap,
    pub text: String,
    /// It is null if the text is not JSON.
    pub body: Value,
}

impl Seen {
    pub fn new(uri: &Uri, headers: HeaderMap, body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(body).into_owned();
        Self { uri: uri.to_string(), headers, body: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    pub fn path(&self) -> &str {
        self.uri.split('?').next().unwrap()
    }

    pub fn is_summary(&self) -> bool {
        self.headers.contains_key("x-foldlog-purpose")
    }

    /// The step of a replay that it is for.
    pub fn step(&self) -> Option<usize> {
        Some(self.headers.get("x-replay-step")?.to_str().unwrap().parse().unwrap())
    }
}

/// A server on loopback, which stops when it is dropped.
pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    _server: AbortOnDropHandle<()>,
}

impl Mock {
    pub async fn start<R: IntoResponse>(answer: impl Fn(&Seen) -> R + Clone + Send + Sync + 'static) -> Self {
        Self::start_async(move |request, _| std::future::ready(answer(&request).into_response())).await
    }

    /// `answer` is given each request, and the requests before it.
    pub async fn start_async<F: Future<Output = Response> + Send>(
        answer: impl Fn(Seen, &[Seen]) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = Arc::clone(&seen);
        let handler = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let request = Seen::new(&uri, headers, &body);
            let response = {
                let mut earlier = log.lock().unwrap();
                let response = answer(request.clone(), &earlier);
                earlier.push(request);
                response
            };
            response.await
        };
        let routes = Router::new().fallback(handler).layer(DefaultBodyLimit::disable());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, seen, _server: AbortOnDropHandle::new(server) }
    }

    pub async fn answering(status: u16, body: impl Into<String>) -> Self {
        let answer = (StatusCode::from_u16(status).unwrap(), body.into());
        Self::start(move |_| answer.clone()).await
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}
