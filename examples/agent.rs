//! A streaming agent with one tool. It needs `OPENAI_BASE_URL` and `OPENAI_API_KEY`.

use foldlog::{Agent, Api, Runtime, Tool, Update, provider::Client};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (url, key) = (std::env::var("OPENAI_BASE_URL")?, std::env::var("OPENAI_API_KEY")?);
    let read = Tool::new("read", "Reads the project's notes.", json!({}), async |_: Value| {
        Ok(std::fs::read_to_string("NOTES.md")?)
    });
    let agent = Agent::new(Client::new(Api::OpenAi, &url)?.key(&key)?, "gpt-5").system("Be brief.").tool(read);
    let runtime = Runtime::builder().summarizer(agent.clone()).start().await?;

    let mut run = runtime.session("chat-42").await?.run(&agent, "What is left to do?").await?;
    while let Some(update) = run.next().await {
        match update? {
            Update::Text(text) => print!("{text}"),
            Update::Call(call) => println!("[{}]", call.name),
            _ => {}
        }
    }
    runtime.shutdown().await;
    Ok(())
}
