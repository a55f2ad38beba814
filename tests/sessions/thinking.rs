//! A turn keeps its thinking, where an edit would void it.

use foldlog::{Api, Message, Turn, event::Rewrite};
use serde_json::json;

use crate::{
    provider::with_thinking,
    rig::{Rig, Setup, calling, words},
};

/// Steps that each think and call a tool. Gives how many requests lacked some of that thinking.
async fn think(rig: &mut Rig, turn: &Turn, name: &str, steps: usize, [said, result]: [usize; 2]) -> usize {
    let mut lacking = 0;
    for step in 0..steps {
        let request = rig.try_step(turn).await.unwrap();
        lacking += usize::from(request.to_json().matches(&format!("Thought {name}.")).count() < step);
        let id = format!("{name}{step}");
        let notes: serde_json::Map<_, _> = (0..said / 20).map(|note| (format!("n{note}"), words(16).into())).collect();
        let reply = calling(Api::Anthropic, &[(&id, "look", notes.into())]);
        rig.reply(turn, with_thinking(&reply, &request, &format!("Thought {name}."))).await;
        turn.append(Message::tool_result(Api::Anthropic, &id, words(result))).await.unwrap();
        tokio::task::yield_now().await;
    }
    lacking
}

async fn finish(rig: &mut Rig, turn: Turn) {
    rig.step(&turn).await;
    rig.reply(&turn, Message::assistant("Done.")).await;
    turn.end().await.unwrap();
    rig.session.settle().await;
}

async fn has_masked(rig: &Rig) -> bool {
    rig.session.view().await.unwrap().surface().iter().any(|node| node.rewrite == Some(Rewrite::Masked))
}

#[tokio::test(start_paused = true)]
async fn masking_to_save_money_waits_for_the_next_turn() {
    let mut rig = Setup::sized(Api::Anthropic, 200_000).start().await;
    let turn = rig.turn("Look around.").await;
    assert_eq!(think(&mut rig, &turn, "first", 40, [0, 2000]).await, 0);
    finish(&mut rig, turn).await;
    assert!(!has_masked(&rig).await);

    let turn = rig.turn("And again.").await;
    assert_eq!(think(&mut rig, &turn, "second", 3, [0, 2000]).await, 0);
    assert!(has_masked(&rig).await);
}

#[tokio::test(start_paused = true)]
async fn no_summary_is_made_to_save_money_as_it_would_land_within_a_turn() {
    let mut rig = Setup::sized(Api::Anthropic, 200_000).start().await;
    for name in ["first", "second", "third"] {
        let turn = rig.turn("Look around.").await;
        assert_eq!(think(&mut rig, &turn, name, 30, [600, 1500]).await, 0);
        finish(&mut rig, turn).await;
    }
    assert_eq!(rig.model.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn under_pressure_a_turn_is_edited_all_the_same() {
    let mut rig = Setup::sized(Api::Anthropic, 32_000).start().await;
    let turn = rig.turn("Look around.").await;
    assert!(think(&mut rig, &turn, "first", 20, [0, 2000]).await > 0);
    assert!(has_masked(&rig).await && rig.refused == 0);
}

#[tokio::test(start_paused = true)]
async fn loading_a_deferred_tool_voids_no_thinking() {
    let mut rig = Setup::sized(Api::Anthropic, 200_000).start().await;
    let turn = rig.turn("Look around.").await;
    think(&mut rig, &turn, "first", 2, [0, 10]).await;
    for (is_deferred, thoughts) in [(true, 2), (false, 0)] {
        let tool = json!({ "name": "fetch", "input_schema": { "type": "object" }, "defer_loading": is_deferred });
        rig.session.set_header(rig.setup.header.clone().tool(&tool.to_string()).unwrap()).await.unwrap();
        assert_eq!(rig.surface().await.matches("Thought first.").count(), thoughts);
    }
}

#[test]
fn hidden_thinking_is_counted_by_its_signature() {
    let size = |signature: usize| {
        let block = json!({ "type": "thinking", "thinking": "", "signature": "A".repeat(signature) });
        foldlog::Preset::Default
            .measure(&Message::from_value(&json!({ "role": "assistant", "content": [block] })).unwrap())
    };
    assert!(size(300) < 10 && (9000..11_000).contains(&size(40_000)));
}
