//! OpenAI's chat completions, as a server sees them.

use serde_json::{Value, json};

use super::{Chat, splice::ChatSplicer};
use crate::{
    model::{CapField, Route, json::Object},
    wire::{
        Asks, PassReason, Pieces, Splice,
        served::{Served, is_server_error},
    },
};

const OLD_CAP: &str = "max_tokens";
const NEW_CAP: &str = "max_completion_tokens";

impl Served for Chat {
    fn origin(&self) -> &'static str {
        "https://api.openai.com"
    }

    fn asks(&self, path: &str) -> Option<Asks> {
        path.ends_with("/chat/completions").then_some(Asks::Step)
    }

    /// Azure has a deployment's name in the path, and needs no model.
    fn model(&self, path: &str, fields: &Object) -> Option<String> {
        let deployment = || Some(path.rsplit_once("/deployments/")?.1.split_once('/')?.0.into());
        fields.string("model").or_else(deployment)
    }

    /// `functions` is the form that came before `tools`, and cannot be mixed with it.
    fn must_pass(&self, body: &Pieces) -> Option<PassReason> {
        let several = (body.fields.value("n").as_u64() > Some(1)).then_some(PassReason::SeveralReplies);
        several.or(body.fields.get("functions").map(|_| PassReason::LegacyFunctions))
    }

    fn has_functions(&self, body: &Pieces) -> bool {
        !body.tools.is_empty()
    }

    fn adapt(&self, route: &mut Route, fields: &Object) {
        if fields.get(NEW_CAP).is_some() {
            route.cap_field = CapField::MaxCompletionTokens;
        } else if fields.get(OLD_CAP).is_some() {
            route.cap_field = CapField::MaxTokens;
        }
    }

    fn has_output_format(&self, fields: &Object) -> bool {
        fields.value("response_format")["type"].as_str().is_some_and(|kind| kind != "text")
    }

    fn with_cap<'a>(&self, fields: Object<'a>, cap: u64) -> Object<'a> {
        [OLD_CAP, NEW_CAP].into_iter().fold(fields, |fields, name| {
            let is_given = fields.get(name).is_some();
            fields.with_some(name, is_given.then_some(cap))
        })
    }

    fn splice(&self) -> Box<dyn Splice> {
        Box::<ChatSplicer>::default()
    }

    fn output_counts(&self) -> &'static [&'static str] {
        &["/usage/completion_tokens", "/usage/total_tokens"]
    }

    fn error(&self, status: u16, message: &str) -> Value {
        let kind = if is_server_error(status) { "server_error" } else { "invalid_request_error" };
        json!({ "error": { "message": message, "type": kind, "param": null, "code": null } })
    }
}
