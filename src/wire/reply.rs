//! A provider's whole reply to a step.

use serde_json::value::RawValue;

use crate::{
    model::{
        Api, MessageError, Usage,
        json::{self, Object},
    },
    wire::Message,
};

/// A model's reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The assistant message as the provider wrote it, ready to append.
    pub message: Message,
    /// What the call used, if the provider said.
    pub usage: Option<Usage>,
    /// Why the model stopped, in the provider's word, such as `stop`, `length` or `tool_use`.
    pub finish_reason: Option<String>,
}

impl Reply {
    /// Reads the body of a response that was not streamed. The message is taken out of its envelope,
    /// which a provider would refuse in a later request.
    pub fn parse(api: Api, body: &str) -> Result<Self, MessageError> {
        let whole = Object::parse(serde_json::from_str::<&RawValue>(body)?).unwrap_or_default();
        let (message, finish_reason) = match api {
            Api::OpenAi => {
                let choices = whole.get("choices").and_then(json::array);
                let choice = choices.and_then(|choices| Object::parse(choices.first()?)).unwrap_or_default();
                (choice.get("message").map(ToOwned::to_owned), choice.string("finish_reason"))
            }
            Api::Anthropic => {
                let message =
                    |content| json::raw(&Object::default().with("role", "assistant").with("content", content));
                (whole.get("content").map(message), whole.string("stop_reason"))
            }
        };
        let message = message.ok_or_else(|| MessageError::Shape("it holds no message".into()))?;
        let usage = whole.get("usage").and_then(|usage| Usage::from_json(&serde_json::from_str(usage.get()).ok()?));
        Ok(Self { message: Message::parse(message.get())?, usage, finish_reason })
    }
}
