//! Gemini's `generateContent`, as a server sees it.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{
    CAP, CONFIG, Gemini,
    content::{field, key_in},
    splice::GeminiSplicer,
};
use crate::{
    model::json::{self, Object},
    wire::{
        Asks, PassReason, Pieces, Splice, ToolChoice,
        served::{Served, is_server_error},
    },
};

/// The object in a field, or an empty one.
fn inner<'a>(owner: &'a Object, name: &str) -> Object<'a> {
    field(owner, name).and_then(Object::parse).unwrap_or_default()
}

impl Served for Gemini {
    fn origin(&self) -> &'static str {
        "https://generativelanguage.googleapis.com"
    }

    fn asks(&self, path: &str) -> Option<Asks> {
        match path.rsplit_once(':')?.1 {
            "generateContent" | "streamGenerateContent" => Some(Asks::Step),
            "countTokens" => Some(Asks::Count),
            _ => None,
        }
    }

    fn model(&self, path: &str, _fields: &Object) -> Option<String> {
        let (model, _method) = path.rsplit_once("/models/")?.1.rsplit_once(':')?;
        Some(percent_decode_str(model).decode_utf8_lossy().into())
    }

    fn wrapper(&self) -> Option<&'static str> {
        Some("generateContentRequest")
    }

    fn must_pass(&self, body: &Pieces) -> Option<PassReason> {
        let config = inner(&body.fields, CONFIG);
        let asks_for_several = config.value(&key_in(&config, "candidateCount")).as_u64() > Some(1);
        let cached = field(&body.fields, "cachedContent").map(|_| PassReason::CachedContent);
        cached.or(asks_for_several.then_some(PassReason::SeveralReplies))
    }

    fn has_functions(&self, body: &Pieces) -> bool {
        body.tools
            .iter()
            .filter_map(|tool| Object::parse(tool))
            .any(|tool| field(&tool, "functionDeclarations").is_some())
    }

    fn tool_choice(&self, fields: &Object) -> ToolChoice {
        let config = inner(fields, "toolConfig");
        let calling = inner(&config, "functionCallingConfig");
        let names = field(&calling, "allowedFunctionNames").and_then(json::array).unwrap_or_default();
        match (calling.string("mode").unwrap_or_default().to_ascii_uppercase().as_str(), names.len()) {
            ("ANY", 1) => ToolChoice::One,
            ("NONE", _) | (_, 1..) => ToolChoice::Listed,
            _ => ToolChoice::Any,
        }
    }

    fn has_output_format(&self, fields: &Object) -> bool {
        let config = inner(fields, CONFIG);
        field(&config, "responseMimeType").and_then(json::string).is_some_and(|kind| kind != "text/plain")
    }

    fn with_cap<'a>(&self, fields: Object<'a>, cap: u64) -> Object<'a> {
        let config = inner(&fields, CONFIG);
        let config = json::raw(&config.clone().with(&key_in(&config, CAP), &cap));
        let key = key_in(&fields, CONFIG);
        fields.with(&key, &config)
    }

    fn splice(&self) -> Box<dyn Splice> {
        Box::<GeminiSplicer>::default()
    }

    fn output_counts(&self) -> &'static [&'static str] {
        &["/usageMetadata/candidatesTokenCount", "/usageMetadata/totalTokenCount"]
    }

    fn error(&self, status: u16, message: &str) -> Value {
        let name = if is_server_error(status) { "UNAVAILABLE" } else { "INVALID_ARGUMENT" };
        json!({ "error": { "code": status, "message": message, "status": name } })
    }
}
