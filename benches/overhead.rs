//! The runtime's own work, with an instant summarizer. It prints JSON; `docs/performance.md` has the method.
//!
//! `cargo bench --bench overhead` is the `reference` preset in memory, with SQLite for `replay`.
//! `cargo bench --bench overhead -- default` is the default preset on SQLite throughout.
//!
//! Further words choose among the parts `heap`, `step`, `compaction`, `sync` and `replay`. Numbers are the lengths,
//! in messages, at which steps and compactions are timed: `-- default step compaction 1000`.

mod workload;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldlog::{
    CancellationToken, EventKind, History, Message, Preset, Pruner, Runtime, SessionId, Settings,
    store::{self, MemoryStore, SqliteStore, Store},
};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use serde_json::{Value, json, value::RawValue};
use workload::{Agent, Canned, Outcome, header, message, quantile_ms, resident_bytes, text};

const PARTS: [&str; 5] = ["heap", "step", "compaction", "sync", "replay"];
const SIZES: [usize; 3] = [100, 1000, 10_000];
const NO_PRESSURE: u64 = 1_000_000_000;
/// DeepSeek Harness logs this many events for a turn of ten messages, since it also marks steps and calls.
const REFERENCE_EVENTS_PER_TURN: usize = 26;

#[tokio::main]
async fn main() -> Outcome<()> {
    let words: Vec<String> = std::env::args().collect();
    let is_named = |name: &&str| words.iter().any(|word| word == name);
    let preset = if is_named(&"default") { Preset::Default } else { Preset::Reference };
    let parts = or_all(PARTS.into_iter().filter(is_named).collect(), &PARTS);
    let sizes = or_all(words.iter().filter_map(|word| word.parse().ok()).collect(), &SIZES);
    let bench = Bench { preset, sizes, folder: tempfile::tempdir()? };
    let report = tokio::spawn(async move {
        let mut report = json!({ "preset": preset });
        for part in parts {
            report[part] = match part {
                "heap" => bench.heap(1000, 200).await?,
                "step" => bench.steps().await?.into(),
                "compaction" => bench.compactions().await?.into(),
                "sync" => bench.sync(10_000).await?,
                _ => bench.replays().await?.into(),
            };
        }
        Outcome::Ok(report)
    });
    println!("{:#}", report.await??);
    Ok(())
}

fn or_all<T: Clone>(chosen: Vec<T>, all: &[T]) -> Vec<T> {
    if chosen.is_empty() { all.to_vec() } else { chosen }
}

struct Bench {
    preset: Preset,
    sizes: Vec<usize>,
    folder: tempfile::TempDir,
}

/// The median of all but the first round, which warms up.
fn summary(mut times: Vec<Duration>) -> Value {
    json!({ "wall_ms": quantile_ms(&mut times[1..], 0.5), "samples": times.len() - 1 })
}

fn row(mut fields: Value, times: Vec<Duration>) -> Value {
    summary(times).as_object().into_iter().flatten().for_each(|(key, value)| fields[key] = value.clone());
    fields
}

fn rounds(messages: usize) -> std::ops::RangeInclusive<usize> {
    0..=(20_000 / messages).clamp(5, 101)
}

impl Bench {
    async fn start(&self, store: impl Store, pruner: bool) -> Outcome<Runtime> {
        let mut settings = Settings::preset(self.preset);
        settings.pruner = pruner.then(Pruner::default);
        Ok(Runtime::builder().store(store).settings(settings).summarizer(Canned(Duration::ZERO)).start().await?)
    }

    async fn runtime(&self, name: &str, pruner: bool) -> Outcome<Runtime> {
        let store: Arc<dyn Store> = match self.preset {
            Preset::Reference => Arc::new(MemoryStore::new()),
            _ => Arc::new(SqliteStore::open(self.folder.path().join(name)).await?),
        };
        self.start(store, pruner).await
    }

    /// A session with this many messages, whose request has been derived once.
    async fn filled(runtime: &Runtime, id: usize, messages: usize) -> Outcome<Agent> {
        let mut agent = Agent::new(runtime.session(id.to_string()).await?, NO_PRESSURE).await?;
        agent.fill(messages).await?;
        agent.turn()?.pre_step().await?;
        Ok(agent)
    }

    async fn heap(&self, sessions: usize, messages: usize) -> Outcome<Value> {
        let runtime = self.runtime("heap", true).await?;
        let mut held = vec![Self::filled(&runtime, sessions, messages).await?];
        let before = resident_bytes();
        for first in (0..sessions).step_by(20) {
            held.extend(try_join_all((first..first + 20).map(|id| Self::filled(&runtime, id, messages))).await?);
        }
        let each = resident_bytes().saturating_sub(before) / sessions;
        runtime.shutdown().await;
        let text_bytes: usize = (0..messages).map(|number| text(number).len()).sum();
        Ok(
            json!({ "sessions": sessions, "messages": messages, "text_bytes_per_session": text_bytes, "rss_bytes_per_session": each }),
        )
    }

    /// A step is two appends, the check of pressure and the request.
    async fn steps(&self) -> Outcome<Vec<Value>> {
        let mut rows = Vec::new();
        for &messages in &self.sizes {
            let (runtime, mut times) = (self.runtime(&format!("step{messages}"), true).await?, Vec::new());
            for round in rounds(messages) {
                let mut agent = Self::filled(&runtime, round, messages).await?;
                let texts: Vec<_> =
                    (messages..messages + 20).step_by(2).map(|number| (text(number), text(number + 1))).collect();
                let start = Instant::now();
                for (one, other) in texts {
                    agent.append(one).await?;
                    agent.append(other).await?;
                    agent.turn()?.pre_step().await?;
                }
                times.push(start.elapsed() / 10);
            }
            runtime.shutdown().await;
            rows.push(row(json!({ "messages": messages }), times));
        }
        Ok(rows)
    }

    /// The step before which the window is exactly full.
    async fn compactions(&self) -> Outcome<Vec<Value>> {
        let mut rows = Vec::new();
        for (messages, pruner) in self.sizes.iter().flat_map(|&messages| [(messages, false), (messages, true)]) {
            let runtime = self.runtime(&format!("compaction{messages}{pruner}"), pruner).await?;
            let (mut times, mut fields) = (Vec::new(), Value::Null);
            for round in rounds(messages) {
                let agent = Self::filled(&runtime, round, messages).await?;
                let before = agent.session.status().await?.tokens;
                agent.session.set_header(header(before)?).await?;
                let start = Instant::now();
                let request = agent.turn()?.pre_step().await?;
                times.push(start.elapsed());
                let view = agent.session.view().await?;
                let shadowed = view.surface()[0].summary.as_ref().map_or(0, |summary| summary.shadowed.len());
                fields = json!({ "messages": messages, "pruner": pruner, "tokens_before": before, "tokens_after": request.tokens(), "shadowed_nodes": shadowed });
            }
            runtime.shutdown().await;
            rows.push(row(fields, times));
        }
        Ok(rows)
    }

    /// A history that is unchanged but for one new message, beside parsing its JSON once.
    async fn sync(&self, messages: usize) -> Outcome<Value> {
        const ROUNDS: usize = 12;
        let runtime = self.runtime("sync", true).await?;
        let session = runtime.session("sync").await?;
        let header = header(NO_PRESSURE)?;
        let all = (0..messages + 2 * ROUNDS).map(|number| message(number, text(number)));
        let all = all.collect::<Outcome<Vec<_>>>()?;
        let mut _open = session.sync(header.clone(), &History::new(all[..messages].into())).await?;
        let [mut value, mut parse, mut fingerprints, mut sync, mut continuing] = [const { Vec::new() }; 5];
        let mut bytes = 0;
        for new in (messages..all.len()).step_by(2) {
            let json = serde_json::to_string(&all[..=new])?;
            bytes = json.len();
            let start = Instant::now();
            let _parsed: Value = std::hint::black_box(serde_json::from_str(&json)?);
            value.push(start.elapsed());

            let start = Instant::now();
            let raw: Vec<&RawValue> = serde_json::from_str(&json)?;
            let parsed = raw.iter().map(|raw| Message::parse(raw.get())).collect::<Result<_, _>>()?;
            parse.push(start.elapsed());
            let start = Instant::now();
            let history = History::new(parsed);
            fingerprints.push(start.elapsed());
            let start = Instant::now();
            _open = session.sync(header.clone(), &history).await?;
            sync.push(start.elapsed());

            let start = Instant::now();
            let next = History::continuing(history.fingerprints(), vec![Message::parse(all[new + 1].json())?]);
            _open = session.sync(header.clone(), &next).await?;
            continuing.push(start.elapsed());
        }
        runtime.shutdown().await;
        Ok(json!({
            "messages": messages,
            "bytes": bytes,
            "parse_as_json_value": summary(value),
            "parse_as_messages": summary(parse),
            "fingerprints": summary(fingerprints),
            "sync": summary(sync),
            "all_from_known_fingerprints": summary(continuing),
        }))
    }

    async fn replays(&self) -> Outcome<Vec<Value>> {
        let mut rows = Vec::new();
        for events in [10_000usize, 100_000] {
            for compacted in [false, true] {
                rows.push(self.replay(events.div_ceil(REFERENCE_EVENTS_PER_TURN), compacted).await?);
            }
        }
        Ok(rows)
    }

    /// Loading is opening the database, starting a runtime, taking the session and deriving its request.
    async fn replay(&self, turns: usize, compacted: bool) -> Outcome<Value> {
        let (path, id) = (self.folder.path().join(format!("replay{turns}{compacted}")), SessionId::new("source")?);
        let source = self.start(SqliteStore::open(&path).await?, true).await?;
        let mut agent = Agent::new(source.session(&id).await?, 128_000).await?;
        for _ in 0..turns {
            agent.fill(10).await?;
            if compacted {
                agent.turn()?.compact_if_needed(foldlog::compaction::Need::Pressure, &CancellationToken::new()).await?;
                agent.session.settle().await;
            }
        }
        let of_compaction = store::events(&**source.store(), &id, 0).try_filter(|event| {
            let edits = matches!(event.kind, EventKind::Checkpoint { .. } | EventKind::Replacement { .. });
            std::future::ready(edits || event.kind.name().starts_with("compaction/"))
        });
        let events = turns * REFERENCE_EVENTS_PER_TURN + of_compaction.count().await;
        source.shutdown().await;
        drop((agent, source));

        let (mut loads, mut measures, mut fields) = (Vec::new(), Vec::new(), Value::Null);
        for _ in 0..=3 {
            let start = Instant::now();
            let runtime = self.start(SqliteStore::open(&path).await?, true).await?;
            let session = runtime.session(&id).await?;
            session.view().await?.request()?;
            loads.push(start.elapsed());
            let start = Instant::now();
            let status = session.status().await?;
            measures.push(start.elapsed());
            runtime.shutdown().await;
            fields = json!({ "messages": turns * 10, "compacted": compacted, "events": events, "surface_nodes": status.nodes, "tokens": status.tokens });
        }
        (fields["load"], fields["first_measure"]) = (summary(loads), summary(measures));
        Ok(fields)
    }
}
