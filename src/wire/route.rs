//! A new route, with what its form and its model imply.

use crate::model::{Api, CapField, Route};

/// GPT models reason from this version on.
const FIRST_REASONING_GPT: u32 = 5;

impl Route {
    /// A route whose window is not known yet. The cap's field is chosen by the model's name.
    pub fn new(api: Api, provider: impl Into<String>, model: impl Into<String>) -> Self {
        let model = model.into();
        let cap_field = cap_field(api, &model);
        Self { api, provider: provider.into(), model, window: None, max_output: None, cap_field, thinking: None }
    }
}

/// OpenAI's reasoning models refuse `max_tokens`, which nearly everything else takes.
fn cap_field(api: Api, model: &str) -> CapField {
    let series = |prefix| model.strip_prefix(prefix)?.chars().next()?.to_digit(10);
    let reasons = series("o").is_some() || series("gpt-").is_some_and(|number| number >= FIRST_REASONING_GPT);
    if api == Api::OpenAi && reasons { CapField::MaxCompletionTokens } else { CapField::MaxTokens }
}
