//! What is left of the user's words when pastes, images, many results or a wrong count crowd a request.

use foldlog::{Api, Message, Route, Turn};
use serde_json::{Value, json};

use crate::{
    provider::{Provider, count},
    rig::{Rig, Setup, calling, image, marked, words},
};

const RULE: &str = "Never push to main.";
const CUT: &str = "Shortened by the system";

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
    assert!(sent.contains(&request) && sent.contains(CUT) && sent.contains(RULE));
}

#[tokio::test(start_paused = true)]
async fn the_markers_of_many_results_do_not_crowd_out_earlier_words_beside_an_image() {
    for calls in (50..=90).step_by(10) {
        let mut rig = start(6000, |_| {}).await;
        say_the_rule(&mut rig, &words(200)).await;
        let turn = rig.turn(with_images("Look at these.", 1)).await;
        use_tools(&mut rig, &turn, calls, &words(200)).await;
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

fn images_sent(rig: &Rig) -> usize {
    rig.sent.matches("base64,AAAA").count()
}

/// A reply with this many calls, which all get this result.
async fn use_tools(rig: &mut Rig, turn: &Turn, calls: usize, result: &str) {
    rig.serial += 1;
    let ids: Vec<String> = (0..calls).map(|index| format!("c{}x{index}", rig.serial)).collect();
    let calls: Vec<_> = ids.iter().map(|id| (&**id, "look", json!({}))).collect();
    rig.reply(turn, calling(rig.api, &calls)).await;
    for id in &ids {
        turn.append(Message::tool_result(rig.api, id, result)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_lost_only_its_images_keeps_its_words_in_the_next_cut() {
    let mut rig = start(3000, |_| {}).await;
    let request = marked(0, 500);
    let turn = rig.turn(with_images(&request, 3)).await;
    assert!(rig.step(&turn).await.contains(&request) && images_sent(&rig) < 3);
    use_tools(&mut rig, &turn, 1, &words(9000)).await;
    let sent = rig.step(&turn).await;
    assert!(sent.contains(&request) && sent.contains(CUT));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_lost_some_images_gives_up_the_rest_and_not_earlier_words() {
    let mut rig = start(6000, |_| {}).await;
    say_the_rule(&mut rig, &words(200)).await;
    let turn = rig.turn(with_images("Look at these.", 8)).await;
    rig.step(&turn).await;
    let left = images_sent(&rig);
    assert!((1..8).contains(&left), "{left}");
    use_tools(&mut rig, &turn, 3, &words(200)).await;
    rig.setup.provider.window = 3000;
    let sent = rig.step(&turn).await;
    assert!(images_sent(&rig) < left && sent.contains(RULE) && sent.contains("Look at these."), "{sent}");
}

#[tokio::test(start_paused = true)]
async fn images_that_cost_twice_what_they_seem_to_go_before_the_words_do() {
    let mut rig = start(6000, |provider| provider.density = 2.0).await;
    let request = marked(0, 200);
    let sent = rig.chat(with_images(&request, 3), "Seen.").await;
    assert!(rig.refused > 0 && images_sent(&rig) < 3 && sent.contains(&request));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_cut_is_cut_again_and_keeps_its_start_and_end() {
    let mut rig = start(12_000, |_| {}).await;
    let turn = rig.turn(format!("Start.{}End.", words(15_000))).await;
    let first = rig.step(&turn).await;
    rig.setup.provider.window = 3000;
    let second = rig.step(&turn).await;
    assert!(first.contains(CUT) && rig.refused > 0 && second.len() < first.len() / 2);
    assert!(second.contains("Start. the") && second.contains("theEnd.") && second.matches(CUT).count() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_bytes_is_met_by_cutting_text_that_has_few_bytes_to_a_token() {
    let mut rig = start(60_000, |provider| provider.most_bytes = 50_000).await;
    rig.session.set_header(rig.setup.header.clone().system(words(6000))).await.unwrap();
    let turn = rig.turn("Read it.").await;
    use_tools(&mut rig, &turn, 1, &"語".repeat(20_000)).await;
    let sent = rig.step(&turn).await;
    assert!(rig.refused > 0 && sent.contains(CUT) && sent.contains("Read it.") && sent.contains("語語語"));
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_bytes_is_learnt_while_usage_is_far_below_the_estimate() {
    let mut rig = start(30_000, |provider| (provider.most_bytes, provider.density) = (50_000, 0.5)).await;
    rig.chat(words(8000), "Read.").await;
    assert!(rig.refused == 0 && rig.tokens().await < 5000);
    for number in 0..3 {
        let request = marked(number, 6000);
        assert!(rig.chat(&*request, "Read.").await.contains(&request));
    }
    assert_eq!(rig.refused, 1);
}

#[tokio::test(start_paused = true)]
async fn under_a_limit_on_bytes_a_turn_goes_on_from_a_request_that_nearly_fills_the_room() {
    let mut rig = start(30_000, |provider| provider.most_bytes = 50_000).await;
    let turn = rig.turn(marked(0, 12_300)).await;
    assert!(rig.step(&turn).await.len() > 49_000 && rig.refused == 0);
    for _ in 0..3 {
        use_tools(&mut rig, &turn, 3, &words(1000)).await;
        assert!(rig.step(&turn).await.contains(&marked(0, 1000)));
    }
    assert!(rig.refused > 0);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_window_is_found_under_a_history_twenty_times_as_large() {
    let setup = Setup::sized(Api::OpenAi, 1500).provider(|provider| provider.gives_figures = false);
    let unknown = Route::new(Api::OpenAi, "fake", "model").max_output(100);
    let mut rig = setup.builder(|builder| builder.counter(count)).header(|it| it.with_route(unknown)).start().await;
    rig.load(30, 1000).await;
    assert!(rig.chat("What is left?", "Nothing.").await.contains("What is left?") && rig.refused > 1);
}

#[tokio::test(start_paused = true)]
async fn a_count_that_proves_too_low_twice_leaves_room_beside_a_large_system_prompt() {
    let mut rig = start(12_000, |provider| provider.reports_usage = false).await;
    rig.session.set_header(rig.setup.header.clone().system(words(8000))).await.unwrap();
    let turn = rig.turn("Read it.").await;
    for density in [1.1, 1.25] {
        let refused = rig.refused;
        rig.setup.provider.density = density;
        use_tools(&mut rig, &turn, 1, &words(2500)).await;
        assert!(rig.step(&turn).await.contains("Read it.") && rig.refused > refused, "at a density of {density}");
    }
}
