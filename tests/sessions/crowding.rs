//! What is left of the user's words when pastes, images or many results crowd a request.

use foldlog::{Api, Message};
use serde_json::{Value, json};

use crate::{
    provider::{Provider, count},
    rig::{Rig, Setup, calling, image, words},
};

const RULE: &str = "Never push to main.";

async fn start(window: u64, change: impl FnOnce(&mut Provider)) -> Rig {
    Setup::sized(Api::OpenAi, window).builder(|builder| builder.counter(count)).provider(change).start().await
}

fn with_images(text: &str, images: usize) -> Message {
    let images = std::iter::repeat_n(image(Api::OpenAi, "AAAA"), images);
    let content: Value = [json!({ "type": "text", "text": text })].into_iter().chain(images).collect();
    Message::from_value(&json!({ "role": "user", "content": content })).unwrap()
}

/// Leaves a checkpoint that quotes the rule between two pastes.
async fn say_the_rule(rig: &mut Rig, paste: &str) {
    for said in [paste, RULE, paste, "Go on."] {
        rig.chat(said, &words(900)).await;
    }
    rig.compact().await;
    assert!(rig.surface().await.contains(&format!(">{RULE}</user-said>")));
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_must_be_cut_loses_its_long_quotes_first() {
    let mut rig = start(120_000, |provider| provider.most_bytes = 50_000).await;
    say_the_rule(&mut rig, &words(1000)).await;
    let request = words(11_300);
    let sent = rig.chat(&*request, "Done.").await;
    assert!(sent.contains(&request) && sent.contains("Shortened by the system") && sent.contains(RULE));
}

#[tokio::test(start_paused = true)]
async fn the_markers_of_many_results_do_not_crowd_out_earlier_words_beside_an_image() {
    for calls in (50..=90).step_by(10) {
        let mut rig = start(6000, |_| {}).await;
        say_the_rule(&mut rig, &words(200)).await;
        let turn = rig.turn(with_images("Look at these.", 1)).await;
        let ids: Vec<String> = (0..calls).map(|index| format!("c{index}")).collect();
        turn.append(calling(rig.api, &ids.iter().map(|id| (&**id, "look", json!({}))).collect::<Vec<_>>()))
            .await
            .unwrap();
        for id in &ids {
            turn.append(Message::tool_result(rig.api, id, words(200))).await.unwrap();
        }
        assert!(rig.step(&turn).await.contains(RULE), "{calls} calls");
    }
}

#[tokio::test(start_paused = true)]
async fn the_marker_for_an_image_is_not_quoted_as_the_users_words() {
    let mut rig = start(60_000, |provider| provider.most_images = 1).await;
    assert!(rig.chat(with_images("Which of these is right?", 3), "The first.").await.contains("could not take"));
    say_the_rule(&mut rig, &words(200)).await;
    let surface = rig.surface().await;
    assert!(
        surface.contains(">Which of these is right?</user-said>") && !surface.contains("left out; seq 2]</user-said>")
    );
}
