//! Sessions that go on under another preset or wire form than the one that they began with.

use foldlog::{Settings, event::Rewrite};
use serde_json::json;

use crate::rig::{FORMS, Rig, Setup, words};

async fn reopen_with_defaults(rig: &mut Rig) {
    rig.setup.settings = Settings::default();
    rig.reopen().await;
}

#[tokio::test(start_paused = true)]
async fn a_result_logged_under_the_reference_is_shortened_with_a_marker() {
    for api in FORMS {
        let mut rig = Setup::new(api).reference().start().await;
        let turn = rig.turn("Show the log.").await;
        let log = format!("first line{}\nlast line", words(20_000));
        rig.use_tool(&turn, "bash", json!({ "command": "make" }), &log).await;
        turn.end().await.unwrap();

        reopen_with_defaults(&mut rig).await;
        let turn = rig.session.resume_turn().await.unwrap();
        let request = rig.try_step(&turn).await.unwrap();
        let result = request.messages().last().unwrap().text();
        assert!(result.starts_with("first line") && result.ends_with("last line"), "{api:?}: {result:.200}");
        assert!(result.contains("Shortened by the system"), "{api:?}: nothing says that it was shortened");
    }
}

#[tokio::test(start_paused = true)]
async fn results_logged_under_the_reference_can_be_masked() {
    for api in FORMS {
        let mut rig = Setup::sized(api, 64_000).reference().with(|settings| settings.auto = false).start().await;
        let turn = rig.turn("Build it.").await;
        for step in 0..35 {
            rig.use_tool(&turn, "bash", json!({ "command": format!("make {step}") }), &words(1500)).await;
        }
        turn.end().await.unwrap();

        reopen_with_defaults(&mut rig).await;
        let turn = rig.session.resume_turn().await.unwrap();
        rig.settled_step(&turn).await;
        let view = rig.session.view().await.unwrap();
        let masked = view.surface().iter().filter(|node| node.rewrite == Some(Rewrite::Masked)).count();
        assert!(masked > 30, "{api:?}: {masked} results were masked");
        assert_eq!(rig.model.calls(), 0);
    }
}
