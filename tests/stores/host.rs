//! A small host: a runtime that needs no model and no tokenizer, and conversations for it.

use foldlog::{
    Api, Builder, CancellationToken, Compaction, Event, Header, Message, Preset, Route, Runtime, Session, Summarizer,
    Summary, SummaryCall, SummaryError, async_trait,
    provider::Profile,
    store::{self, Store},
};

pub const WINDOW: u64 = 4000;

struct Model;

#[async_trait]
impl Summarizer for Model {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new("test", "model");
        profile.concurrency = 1;
        profile
    }

    async fn summarize(&self, _: SummaryCall) -> Result<Summary, SummaryError> {
        Ok(Summary::new("The user asked and the model answered. ".repeat(6)))
    }
}

pub fn builder(store: impl Store) -> Builder {
    Runtime::builder().store(store).summarizer(Model).counter(|text: &str| Preset::Reference.count(text))
}

pub async fn start(store: impl Store) -> Runtime {
    builder(store).start().await.unwrap()
}

pub fn header() -> Header {
    Header::new(Route::new(Api::OpenAi, "test", "model").window(WINDOW)).system("Be brief.")
}

/// About a hundred tokens that begin with `tag`.
pub fn words(tag: &str) -> String {
    format!("{tag} {}", "and so on ".repeat(40))
}

/// The first word of an event's message.
pub fn tag(event: &Event) -> Option<String> {
    event.message()?.1.text().split(' ').next().map(Into::into)
}

/// Opens a session and has this many turns in it.
pub async fn chat(runtime: &Runtime, name: &str, turns: usize) -> Session {
    let session = runtime.session(name).await.unwrap();
    session.set_header(header()).await.unwrap();
    for n in 0..turns {
        let turn = session.begin_turn(words(&format!("question-{n}"))).await.unwrap();
        turn.append(Message::assistant(words(&format!("answer-{n}")))).await.unwrap();
        turn.end().await.unwrap();
    }
    session
}

pub async fn compact(session: &Session) -> Compaction {
    session.compact_now(&CancellationToken::new()).await.unwrap().expect("there is history to compact")
}

/// Asserts that the stored log is sound, and that memory holds just what it does.
pub async fn assert_in_step(session: &Session, store: &dyn Store) {
    assert_eq!(session.view().await.unwrap(), store::load(store, session.id()).await.unwrap());
    store::verify(store, session.id()).await.unwrap();
}
