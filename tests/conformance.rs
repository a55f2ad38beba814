//! Every case recorded from DeepSeek Harness, run through the runtime under the `reference` preset.

mod common;

use std::{
    collections::{HashMap, VecDeque},
    path::Path,
    sync::{Arc, Mutex},
};

use foldlog::{
    Api, CancellationToken, Error, Event, EventKind, Header, Message, Preset, ProviderError, Route, Runtime, Seq,
    Session, SessionView, Settings, Summarizer, Summary, SummaryCall, SummaryError, Turn, Usage, async_trait,
    error::RangeError,
    event::Node,
    provider::Profile,
    store::{MemoryStore, Store},
};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

#[tokio::test]
async fn every_shared_case_passes() {
    let Some(shared) = std::env::var_os("FOLDLOG_SHARED") else {
        return common::left_out("the conformance cases, because FOLDLOG_SHARED is not set");
    };
    let (mut cases, mut wrong) = (0, Vec::new());
    for entry in std::fs::read_dir(Path::new(&shared).join("conformance")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "json") {
            continue;
        }
        let file = expand(serde_json::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap());
        for case in list(&file["cases"]) {
            cases += 1;
            let outcome = if case.get("accepted").is_some() { check_settings(case) } else { check_case(case).await };
            let name = case.get("name").unwrap_or(&case["config"]);
            wrong.extend(outcome.err().map(|problem| format!("{}, {name}: {problem}", path.display())));
        }
    }
    assert!(cases > 0, "no cases were found");
    assert!(wrong.is_empty(), "{} of {cases} cases failed:\n{}", wrong.len(), wrong.join("\n"));
    println!("{cases} cases passed");
}

fn settings(config: &Value) -> Result<Settings, foldlog::settings::SettingsError> {
    let mut config = config.clone();
    config["preset"] = "reference".into();
    Settings::from_json(&config.to_string())
}

fn check_settings(case: &Value) -> Result<(), String> {
    same("accepted", &settings(&case["config"]).is_ok().into(), &case["accepted"])
}

async fn check_case(case: &Value) -> Result<(), String> {
    let mut run = Run::start(case).await;
    run.append(&case["messages"]).await;
    let view = run.session.view().await.unwrap();
    let sizes: Vec<u64> = view.surface().iter().map(|node| node.item.tokens).collect();
    same("initial", &json!({ "tokens": view.status().tokens, "message_tokens": sizes }), &case["initial"])?;
    run.observe().await;

    let (operations, expected) = (list(&case["operations"]), list(&case["expected"]));
    same("operations", &operations.len().into(), &expected.len().into())?;
    for (index, (operation, expected)) in operations.iter().zip(expected).enumerate() {
        same(&format!("operation {index}, {}", operation["op"]), &run.record(operation).await, expected)?;
    }
    run.runtime.shutdown().await;
    same("unused summaries", &run.script.0.lock().unwrap().replies.len().into(), &0.into())
}

fn same(what: &str, got: &Value, expected: &Value) -> Result<(), String> {
    if got == expected { Ok(()) } else { Err(format!("{what}\n  expected {expected}\n  got      {got}")) }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Writes out the texts that are given as `repeat` or `concat`.
fn expand(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(expand).collect(),
        Value::Object(fields) => {
            let value: Value = fields.into_iter().map(|(key, value)| (key, expand(value))).collect();
            match (value["repeat"].as_str(), value["times"].as_u64(), value["concat"].as_array()) {
                (Some(text), Some(times), _) => text.repeat(times as usize).into(),
                (.., Some(texts)) => texts.iter().map(|text| text.as_str().unwrap()).collect::<String>().into(),
                _ => value,
            }
        }
        value => value,
    }
}

#[derive(Clone, Default)]
struct Script(Arc<Mutex<Lines>>);

#[derive(Default)]
struct Lines {
    replies: VecDeque<Value>,
    /// How many history messages each call was given.
    calls: Vec<usize>,
    /// If set, the next call says so and never ends.
    hang: Option<tokio::sync::oneshot::Sender<()>>,
}

#[async_trait]
impl Summarizer for Script {
    fn profile(&self) -> Profile {
        Profile::new("scripted", "model")
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        let hang = self.0.lock().unwrap().hang.take();
        if let Some(hanging) = hang {
            hanging.send(()).unwrap();
            return std::future::pending().await;
        }
        let mut lines = self.0.lock().unwrap();
        lines.calls.push(call.request.messages().len() - 1);
        let reply = lines.replies.pop_front().ok_or(SummaryError::Failed("the script has run out".into()))?;
        match (reply["fail"].as_str(), reply["blocks"].as_array()) {
            (Some("max_tokens"), _) => Err(SummaryError::Truncated),
            (Some(_), _) => Err(SummaryError::Failed("as scripted".into())),
            (_, Some(blocks)) => {
                let texts = blocks.iter().filter(|block| block["type"] == "text");
                Ok(Summary::from_blocks(texts.map(|block| block["text"].as_str().unwrap().into()).collect()))
            }
            _ => Ok(Summary::new(reply.as_str().unwrap())),
        }
    }
}

struct Run {
    store: MemoryStore,
    settings: Settings,
    script: Script,
    runtime: Runtime,
    session: Session,
    lock_holder: Option<JoinHandle<()>>,
    /// The log as far as it has been observed.
    view: SessionView,
    /// The number of each message and checkpoint, by seq.
    messages: HashMap<Seq, usize>,
    checkpoints: HashMap<Seq, usize>,
}

impl Run {
    async fn start(case: &Value) -> Self {
        let (store, script, mut settings) = (MemoryStore::new(), Script::default(), settings(&case["config"]).unwrap());
        settings.safe_point_ratio = None;
        script.0.lock().unwrap().replies = list(&case["summaries"]).iter().cloned().collect();
        let (runtime, session) = Self::open(&store, &settings, &script).await;

        let mut route = Route::new(Api::OpenAi, "scripted", "model");
        route.window = case["context_window"].as_u64();
        let header = case["system"].as_str().into_iter().fold(Header::new(route), Header::system);
        let header = list(&case["tools"]).iter().try_fold(header, |header, tool| header.tool(&tool.to_string()));
        session.set_header(header.unwrap()).await.unwrap();
        let (view, messages, checkpoints) = Default::default();
        Self { store, settings, script, runtime, session, lock_holder: None, view, messages, checkpoints }
    }

    async fn open(store: &MemoryStore, settings: &Settings, script: &Script) -> (Runtime, Session) {
        let builder = Runtime::builder().store(store.clone()).settings(settings.clone()).summarizer(script.clone());
        let runtime = builder.start().await.unwrap();
        let session = runtime.session("case").await.unwrap();
        (runtime, session)
    }

    async fn turn(&self) -> Turn {
        self.session.resume_turn().await.unwrap()
    }

    async fn append(&self, messages: &Value) {
        let turn = self.turn().await;
        for message in list(messages) {
            let (message, usage) = (Message::from_value(message).unwrap(), Usage::from_json(message));
            let appended = match turn.append_reply(message.clone(), usage).await {
                // A case may be a history with a result for no call, which only the session takes.
                Err(Error::NoSuchCall(_)) => self.session.append(message).await,
                appended => appended,
            };
            appended.unwrap();
        }
    }

    /// Performs an operation, and describes it as the vectors do.
    async fn record(&mut self, operation: &Value) -> Value {
        if let Some(holder) = self.lock_holder.take_if(|_| operation["op"] == "abandon_lock") {
            self.session.cancel().await;
            holder.await.unwrap();
            self.observe().await;
        }
        let before = self.session.status().await.unwrap().tokens;
        let (outcome, retry) = self.perform(operation).await;
        let view = self.session.view().await.unwrap();
        let mut record = self.observe().await;
        record["outcome"] = outcome.as_ref().map_or("error", |made| if *made { "compacted" } else { "nothing" }).into();
        record["tokens_before"] = before.into();
        record["tokens_after"] = view.status().tokens.into();
        record["summarizer_calls"] = std::mem::take(&mut self.script.0.lock().unwrap().calls).into();
        record["surface"] = view.surface().iter().map(|node| self.name(node)).collect();
        outcome.err().into_iter().for_each(|error| record["error"] = kind(&error).into());
        retry.into_iter().for_each(|retry| record["retry"] = retry.into());
        record
    }

    /// Whether it returned a compaction and, for an overflow, whether to retry.
    async fn perform(&mut self, operation: &Value) -> (Result<bool, Error>, Option<bool>) {
        let never = CancellationToken::new();
        let position = |end: &str| operation[end].as_u64().map_or(usize::MAX, |position| position as usize);
        let made = match operation["op"].as_str().unwrap() {
            "pressure" => self.turn().await.compact_if_needed(foldlog::compaction::Need::Pressure, &never).await,
            "compact_now" => self.session.compact_now(&never).await,
            "region" => self.session.compact_region(position("start")..=position("end"), &never).await.map(Some),
            "prune" if self.settings.pruner.is_none() => Ok(None),
            "prune" => self.session.prune().await.map(|_| None),
            "overflow" => {
                let error = ProviderError::classify(400, "This model's maximum context length is exceeded.");
                let recovery = self.turn().await.request_error(&error).await.unwrap();
                return (recovery.error.map_or(Ok(recovery.compaction.is_some()), Err), Some(recovery.retry));
            }
            other => {
                match other {
                    "append" => self.append(&operation["messages"]).await,
                    "abandon_lock" => self.hold_lock().await,
                    "reload" => {
                        (self.runtime, self.session) = Self::open(&self.store, &self.settings, &self.script).await
                    }
                    _ => panic!("unknown operation {other}"),
                }
                self.lock_holder.take_if(|_| other == "reload");
                Ok(None)
            }
        };
        (made.map(|compaction| compaction.is_some()), None)
    }

    /// Starts a compaction of the first balanced range, whose summarizer never answers.
    async fn hold_lock(&mut self) {
        let (hanging, hangs) = tokio::sync::oneshot::channel();
        self.script.0.lock().unwrap().hang = Some(hanging);
        let (session, nodes) = (self.session.clone(), self.view.surface().len());
        let mut holder = tokio::spawn(async move {
            for end in 0..nodes {
                if !matches!(session.compact_region(0..=end, &CancellationToken::new()).await, Err(Error::Range(_))) {
                    return;
                }
            }
        });
        tokio::select! {
            _ = hangs => self.lock_holder = Some(holder),
            _ = &mut holder => panic!("no compaction could be started"),
        }
    }

    /// The events, compactions and prunings since the last call.
    async fn observe(&mut self) -> Value {
        let (mut events, mut compactions, mut pruned) = (Vec::new(), Vec::<Value>::new(), Vec::new());
        for event in self.store.read(self.session.id(), self.view.status().next_seq, usize::MAX).await.unwrap() {
            let surface = self.view.surface();
            match &event.kind {
                EventKind::Message { .. } => drop(self.messages.insert(event.seq, self.messages.len())),
                EventKind::Replacement { position, item, .. } => {
                    pruned.push(pruning(*position, &surface[*position], &item.message, item.tokens));
                }
                EventKind::CompactionSummary(summary) => {
                    let position = |seq| surface.iter().position(|node| node.seq == seq);
                    let (start, end) = (position(summary.range.0), position(summary.range.1));
                    compactions.push(json!({ "start": start, "end": end, "shadowed_tokens": summary.shadowed_tokens }));
                }
                EventKind::Checkpoint { item, .. } => {
                    let compaction = compactions.last_mut().unwrap();
                    compaction["checkpoint"] = self.checkpoints.len().into();
                    compaction["checkpoint_tokens"] = item.tokens.into();
                    self.checkpoints.insert(event.seq, self.checkpoints.len());
                }
                _ => {}
            }
            events.extend(name(&event));
            self.view.apply(&event).unwrap();
        }
        json!({ "events": events, "compactions": compactions, "pruned": pruned })
    }

    fn name(&self, node: &Node) -> Value {
        match (self.checkpoints.get(&node.seq), node.rewrite) {
            (Some(number), _) => json!({ "checkpoint": number }),
            (_, Some(_)) => json!({ "pruned": self.messages[&node.original], "chars": chars(&node.item.message) }),
            _ => self.messages[&node.seq].into(),
        }
    }
}

fn blocks(message: &Message) -> Vec<String> {
    let content = &serde_json::from_str::<Value>(message.json()).unwrap()["content"];
    let texts = content.as_array().into_iter().flatten().map(|block| &block["text"]).chain([content]);
    texts.filter_map(|text| Some(text.as_str()?.to_owned())).collect()
}

fn chars(message: &Message) -> usize {
    blocks(message).concat().chars().count()
}

fn pruning(position: usize, before: &Node, after: &Message, tokens: u64) -> Value {
    assert_eq!(tokens, Preset::Reference.measure(after));
    let blocks = blocks(after);
    let hash =
        blocks.concat().bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let mut record = json!({
        "position": position,
        "shadowed_tokens": before.item.tokens,
        "tokens": tokens,
        "chars_before": chars(&before.item.message),
        "block_chars": blocks.iter().map(|block| block.chars().count()).collect::<Vec<_>>(),
        "fnv1a": format!("{hash:08x}"),
    });
    if chars(after) <= 100 {
        record["blocks"] = blocks.into();
    }
    record
}

/// The vectors leave out turns and boundaries, and have no remedies.
fn name(event: &Event) -> Option<&'static str> {
    Some(match event.kind {
        EventKind::Boundary | EventKind::TurnStart { .. } | EventKind::TurnEnd { .. } | EventKind::Remedy(_) => {
            return None;
        }
        EventKind::Prune { .. } => "prune",
        EventKind::Replacement { .. } => "pruned_result",
        EventKind::CompactionStart { .. } => "compaction_start",
        EventKind::CompactionSummary(_) => "compaction_summary",
        EventKind::CompactionEnd { error: None, .. } => "compaction_end",
        EventKind::CompactionEnd { .. } => "compaction_end_error",
        _ => event.kind.name(),
    })
}

fn kind(error: &Error) -> String {
    let kind = match error {
        Error::Range(RangeError::OutOfBounds) => "range_out_of_bounds",
        Error::Range(RangeError::Reversed) => "range_reversed",
        Error::Range(RangeError::UnbalancedStart) => "range_unbalanced_start",
        Error::Range(RangeError::UnbalancedEnd) => "range_unbalanced_end",
        Error::OrphanResult => "orphan_tool_result",
        Error::Busy => "busy",
        Error::Summary(SummaryError::Failed(_)) => "summarizer_failed",
        Error::Summary(SummaryError::Truncated) => "summary_truncated",
        Error::Summary(SummaryError::Empty) => "summary_empty",
        Error::Summary(SummaryError::NotSmaller) => "summary_not_smaller",
        Error::StillOver { .. } => "still_above_threshold",
        Error::NoWindow => "no_context_window",
        Error::RetainTooLarge { .. } => "retain_not_below_threshold",
        other => return format!("{other:?}"),
    };
    kind.into()
}
