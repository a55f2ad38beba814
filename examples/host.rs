//! The loop of a host, with a stand-in for its model.

use foldlog::{Api, Header, Message, ProviderError, Request, Route, Runtime};

#[tokio::main]
async fn main() -> Result<(), foldlog::Error> {
    let runtime = Runtime::builder().start().await?; // in memory, with the digest as its summarizer
    let session = runtime.session("chat-42").await?;
    let route = Route::new(Api::OpenAi, "acme", "small-model").window(4000);
    session.set_header(Header::new(route).system("You are a careful assistant.")).await?;

    for chapter in 1..=20 {
        let turn = session.begin_turn(format!("Tell me about chapter {chapter}.")).await?;
        let reply = loop {
            match send(&turn.pre_step().await?).await {
                Ok(reply) => break reply,
                Err(error) if turn.request_error(&error).await?.retry => continue,
                Err(error) => break Message::assistant(format!("The model failed: {error}")),
            }
        };
        turn.append(reply).await?; // an agent would now run the reply's calls, and step again
        let status = session.status().await?;
        println!("chapter {chapter}: {} tokens, {} compactions", status.tokens, status.compactions);
    }
    runtime.shutdown().await;
    Ok(())
}

/// Stands for your own call to a model, with `request.to_json()` as its body.
async fn send(request: &Request) -> Result<Message, ProviderError> {
    Ok(Message::assistant(format!("I was sent {} tokens. ", request.tokens()).repeat(50)))
}
