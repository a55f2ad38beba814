//! The proxy inside a host's own program.

use std::{sync::Arc, time::Duration};

use axum::{Router, http::Request, routing::get};
use foldlog::{
    Api, Runtime,
    provider::{ByteStream, Transport, TransportError},
    proxy::{Proxy, ProxyError, Tenancy, Upstreams},
    store,
};
use futures_util::{StreamExt, TryStreamExt};

use crate::{agent::Agent, model::Model, support::http};

/// A proxy and a model with no socket between them.
pub struct Embedded {
    pub proxy: Proxy,
    pub runtime: Runtime,
    pub model: Model,
}

impl Embedded {
    pub async fn start(window: Option<u64>) -> Self {
        let model = Model::without_socket();
        let runtime = Proxy::runtime().counter(|text: &str| text.len() as u64 / 4).start().await.unwrap();
        let proxy = Proxy::builder(runtime.clone()).window(window).transport(model.clone()).build();
        Self { proxy, runtime, model }
    }

    /// The status and the body that the agent gets for this request.
    pub async fn ask(&self, agent: &Agent, body: &str) -> (u16, String) {
        let response = self.proxy.handle(request(agent, body)).await.unwrap();
        (response.status().as_u16(), text(response.into_body()).await)
    }

    pub async fn step(&self, agent: &mut Agent) {
        agent.received = self.ask(agent, &agent.body().to_string()).await.1;
        agent.take_reply();
    }
}

pub fn request(agent: &Agent, body: &str) -> Request<axum::body::Bytes> {
    let request = Request::post(format!("http://model.test{}", agent.path())).header("authorization", agent.key);
    request.body(body.to_owned().into()).unwrap()
}

pub async fn text(body: ByteStream) -> String {
    String::from_utf8(body.try_collect::<Vec<_>>().await.unwrap().concat()).unwrap()
}

#[tokio::test]
async fn a_host_mounts_it_in_a_folder_and_names_the_tenants() {
    let model = Model::start().await;
    let runtime = Proxy::runtime().start().await.unwrap();
    let tenancy = Tenancy::by(|request| Some(request.headers.get("x-account")?.to_str().ok()?.into()));
    let proxy = Proxy::builder(runtime.clone()).tenancy(tenancy).build();
    let routes = Router::new()
        .route("/", get("home"))
        .nest_service("/llm", proxy.router(Upstreams::at(model.url.parse().unwrap())));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });

    let agent = Agent::new(Api::Anthropic, true);
    let post = || http().post(format!("{url}/llm{}", agent.path())).body(agent.body().to_string());
    for request in [post().header("x-account", "acme"), post()] {
        assert!(request.send().await.unwrap().text().await.unwrap().contains("message_stop"));
        assert_eq!(model.last().uri, agent.path());
    }
    assert_eq!(http().get(&url).send().await.unwrap().text().await.unwrap(), "home");
    proxy.shutdown().await;
    let sessions = runtime.store().list(None, 10).await.unwrap();
    assert_eq!((sessions.len(), proxy.totals().steps), (1, 1));
    assert_eq!(store::load(runtime.store(), &sessions[0].id).await.unwrap().tenant(), Some("acme"));
}

#[tokio::test]
async fn a_transport_that_fails_is_a_typed_error() {
    struct Down;
    #[foldlog::async_trait]
    impl Transport for Down {
        async fn send(
            &self,
            _: Request<axum::body::Bytes>,
        ) -> Result<axum::http::Response<ByteStream>, TransportError> {
            Err(TransportError::new("no route"))
        }
    }
    let proxy = Proxy::builder(Proxy::runtime().start().await.unwrap()).transport(Down).build();
    let agent = Agent::new(Api::OpenAi, false);
    let error = proxy.handle(request(&agent, &agent.body().to_string())).await.err();
    assert_eq!(error, Some(ProxyError::Upstream(TransportError::new("no route"))));
    assert_eq!(proxy.handle(Request::new("".into())).await.err(), Some(ProxyError::NoUpstream));
}

#[tokio::test(start_paused = true)]
async fn usage_that_comes_long_after_the_reply_still_reaches_the_client() {
    const REPLY: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"},\"finish_reason\":\"stop\"}]}\n\n";
    const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":9}}\n\ndata: [DONE]\n\n";
    let host = Embedded::start(None).await;
    let agent = Agent::new(Api::OpenAi, true);
    let upstream = host.model.respond_slowly(REPLY);
    let mut body = host.proxy.handle(request(&agent, &agent.body().to_string())).await.unwrap().into_body();
    assert_eq!(body.next().await.unwrap().unwrap(), REPLY);
    tokio::time::advance(Duration::from_secs(60)).await;
    upstream.send(USAGE).unwrap();
    drop(upstream);
    assert_eq!(text(body).await, USAGE);
}

#[tokio::test(start_paused = true)]
async fn an_idle_conversation_leaves_memory_and_goes_on_from_the_store() {
    let host = Embedded::start(Some(8000)).await;
    let mut agent = Agent::new(Api::Anthropic, true).with_long_files();
    for _ in 0..12 {
        host.step(&mut agent).await;
    }
    while host.runtime.stats().live_sessions > 0 {
        tokio::time::advance(Duration::from_secs(60)).await;
    }
    host.step(&mut agent).await;
    let sessions = host.runtime.store().list(None, 10).await.unwrap();
    assert_eq!((sessions.len(), host.proxy.totals().failures), (1, 0));
    store::verify(&Arc::clone(host.runtime.store()), &sessions[0].id).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_hears_that_a_call_which_is_held_is_still_coming() {
    const PIECE: &str = "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":0,\"function\":{}}]}}]}\n\n";
    let host = Embedded::start(Some(8000)).await;
    let mut agent = Agent::new(Api::OpenAi, true).with_long_files();
    for _ in 0..12 {
        host.step(&mut agent).await;
    }
    let upstream = host.model.respond_slowly(PIECE);
    let mut body = host.proxy.handle(request(&agent, &agent.body().to_string())).await.unwrap().into_body();
    upstream.send(PIECE).unwrap();
    assert_eq!(body.next().await.unwrap().unwrap(), ":\n\n");
}

#[tokio::test(start_paused = true)]
async fn a_client_that_hangs_up_is_billed_what_the_provider_had_reported() {
    const BEGUN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}],\"usage\":{\"prompt_tokens\":500}}\n\n";
    let host = Embedded::start(None).await;
    let agent = Agent::new(Api::OpenAi, true);
    let upstream = host.model.respond_slowly(BEGUN);
    drop(host.proxy.handle(request(&agent, &agent.body().to_string())).await.unwrap());
    upstream.closed().await;
    let store = host.runtime.store();
    while store.list(None, 1).await.unwrap().is_empty() {
        tokio::task::yield_now().await;
    }
    let view = store::load(store, &store.list(None, 1).await.unwrap()[0].id).await.unwrap();
    assert_eq!(view.bill().total().prompt_tokens, 500);
}
