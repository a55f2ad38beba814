//! A host with an adapter, and the work that its agent is given.

use std::time::Duration;

use foldlog::{
    Runtime,
    proxy::{Builder, Proxy, adapters::Adapter},
    store,
};
use regex::Regex;

use crate::{
    model::{BYTES_PER_TOKEN, Ids, Said},
    provider::Provider,
};

pub const KEY: &str = "made-up-key-1";
pub const TASK: &str = "Read the files, then tell me the code.";
/// The provider's, which neither the client nor the proxy is told.
pub const WINDOW: usize = 8000;
pub const FILES: usize = 30;
/// It is only in the middle of the first file.
pub const CODE: &str = "code-4711";
/// Longer than any test takes on a busy machine.
pub const AMPLE: Duration = Duration::from_secs(120);

pub struct Host {
    pub provider: Provider,
    pub runtime: Runtime,
    pub adapter: Adapter,
}

impl Host {
    pub async fn start() -> Self {
        Self::with(|proxy| proxy).await
    }

    pub async fn with(set_up: impl FnOnce(Builder) -> Builder) -> Self {
        let counter = |text: &str| (text.len() / BYTES_PER_TOKEN) as u64;
        let runtime = Proxy::runtime().counter(counter).start().await.unwrap();
        let adapter = Adapter::new(set_up(Proxy::builder(runtime.clone())).build());
        Self { provider: Provider::start().await, runtime, adapter }
    }

    pub fn read_on(self, time: Duration) -> Self {
        Self { adapter: self.adapter.read_on(time), ..self }
    }

    /// The model reads every file, and must then find the code by recall. It can only say one that it is sent.
    pub fn script_long_work(&self) {
        let code = Regex::new(r"code-\d+").unwrap();
        let (mut read, mut has_searched) = (0, false);
        self.provider.model.set_window(WINDOW);
        self.provider.model.set_mind(Ids::Counted, move |seen| {
            let (text, calls) = if seen.is_summary() {
                ("Files were read. ".repeat(15), vec![])
            } else if read < FILES {
                read += 1;
                // Masking leaves the model's own words, so these call for summaries.
                (format!("File {read} is next. {}", "The last was about a river. ".repeat(40)), vec!["read"])
            } else if !std::mem::replace(&mut has_searched, true) {
                assert!(!code.is_match(&seen.text), "the code was never folded away");
                (String::new(), vec!["recall_search"])
            } else {
                (code.find(&seen.text).map_or("none", |code| code.as_str()).into(), vec![])
            };
            Ok(Said { text, thought: None, calls })
        });
    }

    /// The one session's prompt and output tokens, as the store has them after a shutdown.
    pub async fn stored_bill(&self) -> (u64, u64) {
        let store = self.runtime.store();
        // A shutdown would call off a summary in the background, and nobody is told what that has cost.
        for session in store.list(None, 10).await.unwrap() {
            self.runtime.session(session.id.as_str()).await.unwrap().settle().await;
        }
        self.adapter.shutdown().await;
        let (sessions, totals) = (store.list(None, 10).await.unwrap(), store::totals(&**store).await.unwrap());
        assert_eq!((sessions.len(), totals.len()), (1, 1));
        assert_eq!(store::account(&**store, &sessions[0].id).await.unwrap().bill, totals[0].bill);
        assert_eq!(self.adapter.proxy().totals().last_failure, None);
        store::verify(store, &sessions[0].id).await.unwrap();
        let usage = totals[0].bill.total();
        (usage.prompt_tokens, usage.completion_tokens)
    }

    pub async fn assert_long_work_is_done(&self, answer: &str) {
        assert_eq!(answer, CODE);
        assert_eq!(self.stored_bill().await, self.provider.bill());
        assert_eq!(self.provider.model.malformed(), 0);
        let totals = self.adapter.proxy().totals();
        assert_eq!(totals.steps, FILES as u64 + 1);
        assert!(totals.summaries > 0);
        assert!(totals.largest.unwrap().0 > 4 * WINDOW as u64);
    }
}

/// What the tool `read` gives at its call of this number, from 0.
pub fn file(number: usize) -> String {
    let half = "the river runs under the quiet stone bridge\n".repeat(50);
    let middle = if number == 0 { format!("the needle is {CODE}\n") } else { String::new() };
    format!("{half}{middle}{half}")
}

/// A client that needs no certificates, as a host might set up its own.
pub fn http() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "no test uses TLS")]
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(rustls::RootCertStore::empty());
    reqwest::Client::builder().tls_backend_preconfigured(tls.with_no_client_auth()).no_proxy()
}
