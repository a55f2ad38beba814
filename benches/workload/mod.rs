//! The conversation that the benchmarks run: turns of a request, four file reads and an answer.

use std::time::Duration;

use foldlog::{
    Api, Error, Header, Message, Route, Session, Summarizer, Summary, SummaryCall, SummaryError, Turn, async_trait,
    provider::Profile,
};
use serde_json::json;

pub type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const LINE: &str = "let value = compute(input, 42); // keep going\n";

/// The text of the message with this number.
pub fn text(number: usize) -> String {
    let length = match number % 10 {
        0 => 200 + number * 37 % 200,
        9 => 300 + number * 29 % 300,
        place if place % 2 == 1 => 80 + number * 13 % 120,
        _ if number % 100 == 48 => 12_000,
        _ => 400 + number * 7919 % 3200,
    };
    code(number, length)
}

fn code(number: usize, length: usize) -> String {
    let mut text = format!("m{number} {}", LINE.repeat(length.div_ceil(LINE.len())));
    text.truncate(length);
    text
}

/// The message with this number, made out of its text.
pub fn message(number: usize, text: String) -> Outcome<Message> {
    Ok(match number % 10 {
        0 => Message::user(text),
        9 => Message::assistant(text),
        place if place % 2 == 1 => {
            let function = json!({ "name": "read_file", "arguments": format!(r#"{{"path":"src/file_{number}.rs"}}"#) });
            let call = json!({ "id": format!("call_{number}"), "type": "function", "function": function });
            Message::from_value(&json!({ "role": "assistant", "content": text, "tool_calls": [call] }))?
        }
        _ => Message::tool_result(Api::OpenAi, &format!("call_{}", number - 1), text),
    })
}

pub fn header(window: u64) -> Outcome<Header> {
    let parameters = json!({ "type": "object", "properties": { "path": { "type": "string" } } });
    let tool = json!({ "type": "function", "function": { "name": "read_file", "description": "Read a file.", "parameters": parameters } });
    let route = Route::new(Api::OpenAi, "bench", "bench").window(window);
    Ok(Header::new(route).system(code(0, 2000)).tool(&tool.to_string())?)
}

/// A host's side of one session. A turn is always left open.
pub struct Agent {
    pub session: Session,
    turn: Option<Turn>,
    /// The number of the next message.
    pub next: usize,
}

impl Agent {
    pub async fn new(session: Session, window: u64) -> Outcome<Self> {
        session.set_header(header(window)?).await?;
        Ok(Self { session, turn: None, next: 0 })
    }

    pub fn turn(&self) -> Result<&Turn, Error> {
        self.turn.as_ref().ok_or(Error::TurnEnded)
    }

    /// Makes the next message out of its text, and logs it.
    pub async fn append(&mut self, text: String) -> Outcome<()> {
        let number = self.next;
        self.next += 1;
        let message = message(number, text)?;
        if number.is_multiple_of(10) {
            self.turn = None;
            self.turn = Some(self.session.begin_turn(message).await?);
        } else {
            self.turn()?.append(message).await?;
        }
        Ok(())
    }

    pub async fn fill(&mut self, messages: usize) -> Outcome<()> {
        for _ in 0..messages {
            self.append(text(self.next)).await?;
        }
        Ok(())
    }
}

/// A summarizer that takes this long, and then always says the same.
pub struct Canned(pub Duration);

#[async_trait]
impl Summarizer for Canned {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new("bench", "bench");
        profile.concurrency = if self.0.is_zero() { 1 } else { 256 };
        profile
    }

    async fn summarize(&self, _: SummaryCall) -> Result<Summary, SummaryError> {
        if !self.0.is_zero() {
            tokio::time::sleep(self.0).await;
        }
        Ok(Summary::new(code(0, 1200)))
    }
}

pub fn resident_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem)
}

/// A quantile of some times, in milliseconds.
pub fn quantile_ms(times: &mut [Duration], share: f64) -> f64 {
    times.sort_unstable();
    let time = times[((times.len() as f64 * share) as usize).min(times.len() - 1)];
    (time.as_secs_f64() * 1e7).round() / 1e4
}
