//! The agent loop.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use foldlog::{
    Error, Message, Role, Seq, Turn, Usage,
    provider::{Client, Reply, SendError},
};

use crate::{error::Failure, tools};

/// Stops a model that calls tools for ever.
const MOST_STEPS: usize = 100;
const RETRIES: usize = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub struct Agent {
    pub client: Client,
    /// Whether the user's client keeps the history. It gets only final replies, so the other steps are hidden.
    pub stateless: bool,
}

impl Agent {
    /// Takes steps until the model replies without calling a tool. Returns that reply's seq and text.
    pub async fn work(&self, turn: &Turn) -> Result<(Seq, String), Failure> {
        for _ in 0..MOST_STEPS {
            let Reply { message, usage, .. } = self.step(turn).await?;
            let calls = message.calls();
            if calls.is_empty() {
                return Ok((turn.append_reply(message.clone(), usage).await?, message.text()));
            }
            self.log_tool_use(turn, message, usage).await?;
            for call in calls {
                let result = turn.dispatch(&call).await?.unwrap_or_else(|| tools::run(&call));
                self.log_tool_use(turn, result, None).await?;
            }
        }
        Err(Failure::Endless(MOST_STEPS))
    }

    async fn log_tool_use(&self, turn: &Turn, message: Message, usage: Option<Usage>) -> Result<Seq, Error> {
        match message.role() {
            _ if self.stateless => turn.append_hidden(message, usage).await,
            Role::Assistant => turn.append_reply(message, usage).await,
            _ => turn.append(message).await,
        }
    }

    /// One reply. foldlog deals with an overflow, and other errors are the host's to retry.
    async fn step(&self, turn: &Turn) -> Result<Reply, Failure> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_jitter();
        let mut delays = backoff.with_max_times(RETRIES).build();
        loop {
            let request = turn.pre_step().await?;
            let error = match self.client.send(&request, &[]).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let asked_wait = match &error {
                SendError::Provider(refusal) if turn.request_error(refusal).await?.retry => continue,
                SendError::Provider(refusal) => refusal.retry_after,
                _ => None,
            };
            match delays.next().filter(|_| error.is_retryable()) {
                Some(delay) => tokio::time::sleep(asked_wait.unwrap_or(delay).min(LONGEST_WAIT)).await,
                None => return Err(error.into()),
            }
        }
    }
}
