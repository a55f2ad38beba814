//! `foldlog status`: what is running, and how its conversations stand.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use foldlog::{proxy::PassReason, store::StoreError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::run::passed_line;
use crate::{
    server::RunningProxy,
    stores::{self, Location},
    terminal::{self, counted, thousands},
};

/// How many of each proxy's latest conversations are shown.
const CONVERSATIONS: usize = 10;
/// Claude Code writes to a status line's command as it starts it. Any other caller may leave the input open.
const INPUT_WAIT: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    location: Location,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print one short line, for an agent's status line
    #[arg(long, conflicts_with = "json")]
    line: bool,
}

/// What is shown of a proxy's answer.
#[derive(Deserialize)]
struct ProxyAnswer {
    steps: u64,
    summaries: u64,
    passed: std::collections::BTreeMap<PassReason, u64>,
    last_failure: Option<String>,
    is_shadow: bool,
    conversations: Vec<ConversationAnswer>,
}

#[derive(Deserialize)]
struct ConversationAnswer {
    session: String,
    tokens: u64,
    window: Option<u64>,
    masked: u64,
    compactions: u64,
    is_summarizing: bool,
    is_paused: bool,
    pins: Vec<String>,
    idle_seconds: u64,
    saving: String,
}

pub async fn run(args: StatusArgs) -> Result<()> {
    if args.line {
        return terminal::line(format!("foldlog: {}", line().await));
    }
    let footprint = match args.location.read().await {
        Err(StoreError::NoStore(_)) => None,
        store => Some(store?.footprint().await?),
    };
    let mut answers = Vec::new();
    for proxy in RunningProxy::all() {
        let answer = proxy.status(None, CONVERSATIONS).await;
        answers.push((proxy, answer));
    }
    let store = stores::name(&args.location.store);
    if args.json {
        let proxies = answers.into_iter().map(|(proxy, answer)| {
            let mut answer = answer.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
            for (name, value) in
                [("process", json!(proxy.process)), ("command", json!(proxy.command)), ("url", json!(proxy.url))]
            {
                answer[name] = value;
            }
            answer
        });
        let size = footprint.unwrap_or_default();
        let store = json!({ "name": store, "sessions": size.sessions, "bytes": size.bytes });
        return terminal::json(&json!({ "proxies": proxies.collect::<Value>(), "store": store }));
    }
    if answers.is_empty() {
        terminal::line("No proxy is running.")?;
    }
    for (proxy, answer) in answers {
        terminal::line(format!(
            "`foldlog {}` is running as process {}, at {}",
            proxy.command, proxy.process, proxy.url
        ))?;
        match answer {
            Ok(answer) => print_proxy(&serde_json::from_value(answer)?)?,
            Err(error) => terminal::line(format!("It does not answer: {error:#}"))?,
        }
        terminal::line("")?;
    }
    terminal::line(match footprint {
        Some(size) => {
            format!("The store has {} in {}: {store}", counted(size.sessions, "session"), terminal::size(size.bytes))
        }
        None => format!("Nothing has been stored in {store}"),
    })
}

fn print_proxy(proxy: &ProxyAnswer) -> Result<()> {
    let shadow = if proxy.is_shadow { ", in shadow mode" } else { "" };
    terminal::line(format!("{}, {}{shadow}", counted(proxy.steps, "step"), counted(proxy.summaries, "summary")))?;
    proxy.passed.iter().filter_map(|(reason, count)| passed_line(*reason, *count)).try_for_each(terminal::line)?;
    proxy.last_failure.iter().try_for_each(|failure| terminal::line(format!("The last failure: {failure}")))?;
    if proxy.conversations.is_empty() {
        return Ok(());
    }
    let rows = proxy.conversations.iter().map(|one| {
        let idle = humantime::format_duration(Duration::from_secs(one.idle_seconds)).to_string();
        let (masked, summaries) = (thousands(one.masked), thousands(one.compactions));
        [one.session.clone(), one.fullness(), masked, summaries, one.saving.clone(), idle, one.states().join(", ")]
    });
    terminal::table(["Session", ">Window", ">Masked", ">Summaries", "Saving", ">Idle", ""], rows)
}

/// The state of the conversation of the agent that is asking or, for any other caller, of the latest.
async fn line() -> String {
    let agent_id = agent_id_on_input().await;
    for proxy in RunningProxy::all() {
        let is_ours = proxy.started_this_process();
        let answer = proxy.status(agent_id.as_deref(), 1).await.and_then(|answer| Ok(serde_json::from_value(answer)?));
        match answer {
            Ok(answer @ ProxyAnswer { .. }) if is_ours || agent_id.is_none() || !answer.conversations.is_empty() => {
                return answer.line();
            }
            Err(_) if is_ours => return "not answering".into(),
            _ => {}
        }
    }
    "off".into()
}

/// Claude Code gives its status line's command a JSON object with the id of the session.
async fn agent_id_on_input() -> Option<String> {
    if io::stdin().is_terminal() {
        return None;
    }
    let (sender, input) = tokio::sync::oneshot::channel();
    // Tokio would wait for a blocking task of its own before the program could end.
    std::thread::spawn(move || {
        sender.send(Value::deserialize(&mut serde_json::Deserializer::from_reader(io::stdin())))
    });
    tokio::time::timeout(INPUT_WAIT, input).await.ok()?.ok()?.ok()?["session_id"].as_str().map(String::from)
}

impl ProxyAnswer {
    fn line(&self) -> String {
        let mut parts = Vec::from_iter(self.is_shadow.then(|| "shadow".into()));
        match self.conversations.first() {
            None => parts.push("on".into()),
            Some(one) => {
                parts.push(one.fullness());
                parts.extend((one.masked > 0).then(|| format!("{} masked", one.masked)));
                parts.extend((one.compactions > 0).then(|| counted(one.compactions, "summary")));
                parts.push(if one.masked + one.compactions > 0 { one.saving.clone() } else { "nothing folded".into() });
                parts.extend(one.states());
            }
        }
        let missed: u64 =
            self.passed.iter().filter(|(reason, _)| reason.is_missed_fold()).map(|(_, count)| count).sum();
        parts.extend((missed > 0).then(|| format!("{missed} passed through")));
        parts.join(" · ")
    }
}

impl ConversationAnswer {
    /// Such as `41k/200k`.
    fn fullness(&self) -> String {
        let short = |tokens: u64| format!("{}k", tokens.div_ceil(1000));
        self.window.map_or(short(self.tokens), |window| format!("{}/{}", short(self.tokens), short(window)))
    }

    fn states(&self) -> Vec<String> {
        let pins = (!self.pins.is_empty()).then(|| counted(self.pins.len() as u64, "pin"));
        let flags = [(self.is_summarizing, "summarizing"), (self.is_paused, "paused")];
        pins.into_iter().chain(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, word)| word.into())).collect()
    }
}
