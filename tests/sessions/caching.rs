//! Cache marks, against a cache with Anthropic's rules.

use std::collections::HashSet;

use foldlog::{Api, Header, Message, Turn};
use serde_json::{Value, json};

use crate::{
    provider::{body_of, count, prompt_blocks},
    rig::{Rig, Setup, calling, words},
};

const LOOKBACK: usize = 20;

/// Stores a prefix only at a mark, and finds it only from a mark soon after.
#[derive(Default)]
struct Cache(HashSet<Vec<Value>>);

/// The tokens of one request.
#[derive(Debug)]
struct Bill {
    read: u64,
    written: u64,
    uncached: u64,
}

impl Cache {
    fn send(&mut self, body: &str) -> Bill {
        let body: Value = serde_json::from_str(body).unwrap();
        let (blocks, marks): (Vec<_>, Vec<_>) = prompt_blocks(&body, usize::MAX).unzip();
        let mut ends: Vec<_> = (1..=blocks.len()).filter(|end| marks[end - 1].is_some()).collect();
        ends.extend(body.get("cache_control").map(|_| blocks.len()));
        assert!(ends.len() <= 4, "marks at {ends:?}");
        let reach = ends.iter().flat_map(|end| (end + 1).saturating_sub(LOOKBACK)..=*end);
        let hit = reach.filter(|end| self.0.contains(&blocks[..*end])).max().unwrap_or(0);
        self.0.extend(ends.iter().filter(|end| **end > hit).map(|end| blocks[..*end].to_vec()));
        let paid = hit.max(ends.last().copied().unwrap_or(0));
        let size = |blocks: &[Value]| blocks.iter().map(|block| count(&block.to_string())).sum();
        Bill { read: size(&blocks[..hit]), written: size(&blocks[hit..paid]), uncached: size(&blocks[paid..]) }
    }
}

fn setup(window: u64) -> Setup {
    Setup::sized(Api::Anthropic, window).header(|header| header.system(words(500)))
}

/// The lifetime of each mark, in the prompt's order.
fn lifetimes(body: &str) -> Vec<String> {
    let marks = body.split(r#""cache_control":"#).skip(1).map(|rest| rest.split_once('}').unwrap().0);
    marks.map(|mark| if mark.contains("1h") { "1h" } else { "5m" }.into()).collect()
}

fn marked(role: &str, text: &str, ttl: &str) -> Message {
    let block = json!({ "type": "text", "text": text, "cache_control": { "type": "ephemeral", "ttl": ttl } });
    Message::from_value(&json!({ "role": role, "content": [block] })).unwrap()
}

async fn run_command(rig: &mut Rig, turn: &Turn) -> String {
    let output = rig.next_marked(1500);
    rig.use_tool(turn, "bash", json!({ "command": "make" }), &output).await
}

#[tokio::test(start_paused = true)]
async fn a_step_reads_all_of_the_last_however_many_blocks_are_new() {
    let mut rig = setup(100_000).start().await;
    let mut cache = Cache::default();
    let turn = rig.turn("Look at everything.").await;
    let mut stored = 0;
    for (step, calls) in [1, 9, 10, 11, 60, 1].into_iter().enumerate() {
        let bill = cache.send(&rig.step(&turn).await);
        assert_eq!((bill.read, bill.uncached), (stored, 0), "at step {step}");
        stored += bill.written;
        let ids: Vec<_> = (0..calls).map(|call| format!("c{step}_{call}")).collect();
        let calls: Vec<_> = ids.iter().map(|id| (id.as_str(), "ls", json!({}))).collect();
        rig.reply(&turn, calling(rig.api, &calls)).await;
        for id in &ids {
            turn.append(Message::tool_result(rig.api, id, "Done.")).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_after_masking_reads_what_earlier_masking_left_and_a_reader_sends_the_same() {
    let mut rig = setup(60_000).start().await;
    let mut cache = Cache::default();
    let turn = rig.turn("Build it.").await;
    let mut reads_after_edits = Vec::new();
    let mut stored = 0;
    while reads_after_edits.len() < 3 {
        let sent = rig.step(&turn).await;
        assert_eq!(sent, rig.surface().await);
        let bill = cache.send(&sent);
        if bill.read < stored {
            reads_after_edits.push(bill.read);
        }
        stored = bill.read + bill.written;
        run_command(&mut rig, &turn).await;
    }
    assert_eq!(rig.compactions().await, 0);
    assert!(reads_after_edits[0] > 500, "{reads_after_edits:?}");
    assert!(reads_after_edits.is_sorted_by(|one, next| one + 200 < *next), "{reads_after_edits:?}");
}

#[tokio::test(start_paused = true)]
async fn a_summary_call_reads_the_cache_and_writes_nothing() {
    let automatic = |header: Header| header.field("cache_control", json!({ "type": "ephemeral" })).unwrap();
    for setup in [setup(100_000), setup(100_000).header(automatic)] {
        let mut rig = setup.start().await;
        let mut cache = Cache::default();
        for _ in 0..30 {
            let reply = rig.next_marked(200);
            cache.send(&rig.chat("Go on.", &reply).await);
        }
        rig.compact().await;
        let bill = cache.send(&rig.model.last_call().request.to_json());
        assert!(bill.written == 0 && bill.read > 10 * bill.uncached, "{bill:?}");
        assert!(cache.send(&rig.chat("And now?", "Good.").await).read > 500);
    }
}

#[tokio::test(start_paused = true)]
async fn the_marks_of_a_host_do_not_pile_up_and_keep_a_valid_order() {
    for (api, marks) in [(Api::Anthropic, true), (Api::Anthropic, false), (Api::OpenAi, true)] {
        let setup = Setup::sized(api, 100_000).with(|settings| settings.cache_marks = marks);
        let system = |header: Header| header.system_message(marked("system", "Be brief.", "5m")).unwrap();
        let mut rig = setup.header(system).start().await;
        for ttl in ["5m", "1h", "5m", "5m", "1h", "1h", "5m"] {
            let sent = lifetimes(&rig.chat(marked("user", "Go on.", ttl), "Good.").await);
            assert!((2..=4).contains(&sent.len()) && sent.is_sorted(), "{sent:?}");
            assert_eq!(sent.last().unwrap(), ttl);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_field_named_like_a_mark_is_left_alone() {
    let schema = json!({ "type": "object", "properties": { "cache_control": { "type": "object" } } });
    let tool = json!({ "name": "fetch", "input_schema": schema }).to_string();
    let mut rig = setup(100_000).header(|header| header.tool(&tool).unwrap()).start().await;
    let turn = rig.turn("Fetch it.").await;
    let arguments = json!({ "cache_control": { "max_age": 1 } });
    rig.use_tool(&turn, "fetch", arguments.clone(), "Done.").await;
    let body = body_of(&rig.try_step(&turn).await.unwrap());
    assert_eq!([&body["tools"][0]["input_schema"], &body["messages"][1]["content"][0]["input"]], [&schema, &arguments]);
}

#[tokio::test(start_paused = true)]
async fn steps_have_no_marks_with_the_setting_off_or_under_the_reference_preset() {
    for setup in [setup(10_000).with(|settings| settings.cache_marks = false), setup(10_000).reference()] {
        assert!(!setup.start().await.chat("Hello.", "Hello.").await.contains("cache_control"));
    }
}
