//! The clouds' tokens, which are renewed every hour or so. `.ci/clouds.py` runs the real clients.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use foldlog::Api;

use crate::{
    agent::Agent,
    model::Model,
    support::{Proxy, http},
};

#[tokio::test]
async fn a_renewed_token_keeps_its_session_and_another_holders_does_not_share_it() {
    let entra = |user: &str, hour: usize| {
        let claims = BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"tid": "team", "oid": "{user}", "exp": {hour}}}"#));
        ("/openai/deployments/m/chat/completions?api-version=1".to_owned(), format!("e30.{claims}.signed"))
    };
    let google = |project: &str, hour: usize| {
        let path = format!("/v1/projects/{project}/locations/global/publishers/google/models/m:generateContent");
        (path, format!("ya29.token-{project}-{hour}"))
    };
    type Login = fn(&str, usize) -> (String, String);
    for (api, login) in [(Api::OpenAi, entra as Login), (Api::Gemini, google)] {
        let model = Model::start().await;
        let proxy = Proxy::start(&model, "").await;
        for (holders, holder) in [(1, "one"), (2, "two")] {
            let mut agent = Agent::new(api, false);
            for hour in 0..4 {
                let (path, token) = login(holder, hour);
                let request = http().post(format!("{}{path}", proxy.url)).bearer_auth(&token);
                agent.received = request.body(agent.body().to_string()).send().await.unwrap().text().await.unwrap();
                agent.take_reply();
                assert_eq!(model.last().headers["authorization"], format!("Bearer {token}"));
            }
            assert_eq!(proxy.sessions().await.len(), holders, "{api:?}");
        }
    }
}
