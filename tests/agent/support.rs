//! An agent whose model is scripted, and has no socket.

use foldlog::{
    Agent, Api, ProviderError, Purpose, Request, Runtime, Session, Tool, Update,
    agent::{Run, RunError},
    async_trait,
    provider::{self, ReplyBytes, SendError, Transport},
};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::model::Model;

pub const APIS: [Api; 4] = [Api::OpenAi, Api::Anthropic, Api::Responses, Api::Gemini];

struct Direct(Api, Model);

#[async_trait]
impl provider::Model for Direct {
    fn api(&self) -> Api {
        self.0
    }

    async fn stream(&self, request: &Request, _: Purpose) -> Result<ReplyBytes, SendError> {
        let path = if self.0 == Api::Anthropic { "/messages" } else { "/completions" };
        let body = request.to_json_with(json!({ "stream": true }).as_object().unwrap());
        let response = self.1.send(axum::http::Request::post(path).body(body.into()).unwrap()).await?;
        if response.status().is_success() {
            return Ok(response.into_body().err_into().boxed());
        }
        let status = response.status().as_u16();
        let body = response.into_body().try_collect::<Vec<_>>().await?.concat();
        Err(ProviderError::classify(status, &String::from_utf8_lossy(&body)).into())
    }
}

pub fn read(text: String) -> Tool {
    Tool::new("read", "Reads a file.", json!({}), move |_: Value| std::future::ready(Ok(text.clone())))
}

pub fn builder() -> foldlog::Builder {
    Runtime::builder().counter(|text: &str| text.len() as u64 / 4)
}

/// In the chat form or Anthropic's.
pub async fn direct(api: Api) -> (Model, Agent, Session) {
    let model = Model::without_socket();
    let session = builder().start().await.unwrap().session("chat").await.unwrap();
    (model.clone(), Agent::new(Direct(api, model), "m"), session)
}

pub async fn updates(run: Run) -> Vec<Result<Update, RunError>> {
    run.collect().await
}

pub fn text_of(updates: &[Result<Update, RunError>]) -> String {
    updates.iter().filter_map(|update| if let Ok(Update::Text(text)) = update { Some(&**text) } else { None }).collect()
}
