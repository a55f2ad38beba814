//! Model servers on the user's own machine, whose window nobody has named.

use foldlog::Api;
use serde_json::json;

use crate::{
    agent::Agent,
    model::{BYTES_PER_TOKEN, Model},
    support::Proxy,
};

const WINDOW: usize = 8192;

fn fits(model: &Model) -> bool {
    model.last().text.len() / BYTES_PER_TOKEN <= WINDOW
}

#[tokio::test]
async fn each_kind_of_server_is_asked_for_its_window() {
    let instances = json!([{ "id": "m", "config": { "context_length": WINDOW } }]);
    for (path, answer) in [
        ("/props", json!({ "default_generation_settings": { "n_ctx": WINDOW } })),
        ("/api/ps", json!({ "models": [{ "name": "m:latest", "context_length": WINDOW }] })),
        (
            "/v1/models",
            json!({ "data": [{ "id": "other", "max_model_len": 99 }, { "id": "m", "max_model_len": WINDOW }] }),
        ),
        ("/api/v1/models", json!({ "models": [{ "key": "m", "loaded_instances": instances }] })),
    ] {
        let model = Model::start().await;
        model.tell_at(path, answer);
        let proxy = Proxy::start(&model, "").await;
        let mut agent = Agent::new(Api::OpenAi, true).with_long_files();
        for step in 0..14 {
            agent.step(&proxy).await;
            assert!(fits(&model), "{path}: step {step}");
        }
    }
}

#[tokio::test]
async fn a_server_that_drops_history_in_silence_shows_its_window_by_its_usage() {
    let model = Model::start().await;
    model.truncate_at(WINDOW);
    let proxy = Proxy::start(&model, "").await;
    let mut agent = Agent::new(Api::OpenAi, true).with_long_files();
    agent.steps(&proxy, 20).await;
    for step in 0..10 {
        agent.step(&proxy).await;
        assert!(fits(&model) && model.last().text.contains("Read the files."), "step {step}");
    }
}
