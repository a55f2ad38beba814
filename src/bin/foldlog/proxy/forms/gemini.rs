//! Gemini's `generateContent`. Each field has a second name, in snake case.

use axum::http::StatusCode;
use foldlog::{Api, Route};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::{Body, Edit, Fields, Form, GOOGLE, OwnTools, Purpose, Rules, Splice, is_own, remove_from};

const CONFIG: [&str; 2] = ["generationConfig", "generation_config"];
const CAP: [&str; 2] = ["maxOutputTokens", "max_output_tokens"];
const PARTS: &str = "/candidates/0/content/parts";

pub struct Gemini;

fn config(fields: &Fields) -> Map<String, Value> {
    CONFIG.iter().find_map(|name| fields.read(name)).unwrap_or_default()
}

fn configured(fields: &Fields, names: [&str; 2]) -> Option<u64> {
    let config = config(fields);
    names.iter().find_map(|name| config.get(*name)?.as_u64())
}

impl Form for Gemini {
    fn rules(&self) -> &'static Rules {
        &Rules {
            api: Api::Gemini,
            provider: "gemini",
            origin: GOOGLE,
            list: "contents",
            written: &["model", "systemInstruction", "system_instruction", "tools"],
            splits_replies: false,
        }
    }

    fn purpose(&self, path: &str) -> Option<Purpose> {
        match path.rsplit_once(':')?.1 {
            "generateContent" | "streamGenerateContent" => Some(Purpose::Step),
            "countTokens" => Some(Purpose::Query),
            _ => None,
        }
    }

    fn model(&self, path: &str, _fields: &Fields) -> Option<String> {
        let (model, _method) = path.rsplit_once("/models/")?.1.rsplit_once(':')?;
        Some(percent_decode_str(model).decode_utf8_lossy().into())
    }

    fn system(&self, fields: &Fields) -> Option<String> {
        let system: Value = fields.read("systemInstruction").or_else(|| fields.read("system_instruction"))?;
        let parts = system.get("parts").cloned().unwrap_or_else(|| json!([{ "text": system }]));
        Some(json!({ "role": "system", "parts": parts }).to_string())
    }

    fn must_pass(&self, body: &Body) -> bool {
        ["cachedContent", "cached_content"].iter().any(|name| body.fields.get(name).is_some())
            || configured(&body.fields, ["candidateCount", "candidate_count"]) > Some(1)
    }

    fn has_functions(&self, body: &Body) -> bool {
        let signs = ["\"functionDeclarations\"", "\"function_declarations\""];
        body.fields.get("tools").is_some_and(|tools| signs.iter().any(|sign| tools.get().contains(sign)))
    }

    fn forces_one_tool(&self, fields: &Fields) -> bool {
        let calling = &fields.read::<Value>("toolConfig").unwrap_or_default()["functionCallingConfig"];
        calling["mode"] == "ANY" && calling["allowedFunctionNames"].as_array().is_some_and(|names| names.len() == 1)
    }

    fn cap(&self, fields: &Fields) -> Option<u64> {
        configured(fields, CAP)
    }

    fn set_cap(&self, fields: &mut Fields, _route: &Route, cap: Option<u64>) {
        let mut config = config(fields);
        config.retain(|name, _| !CAP.contains(&name.as_str()));
        config.extend(cap.map(|cap| (CAP[0].into(), cap.into())));
        fields.set(CONFIG[1], None::<Value>);
        fields.set(CONFIG[0], Some(config).filter(|config| !config.is_empty()));
    }

    /// The library adds the route's cap to the other settings.
    fn reconcile(&self, route: &mut Route, fields: &mut Fields) {
        self.set_cap(fields, route, None);
    }

    fn wrapper(&self) -> Option<&'static str> {
        Some("generateContentRequest")
    }

    fn splice(&self, own: OwnTools) -> Box<dyn Splice> {
        Box::new(Chunks { own })
    }

    /// A stream that was not asked for as events is an array of replies.
    fn remove_calls(&self, reply: &mut Value, own: &OwnTools) -> bool {
        if let Value::Array(chunks) = reply {
            return chunks.iter_mut().map(|chunk| self.remove_calls(chunk, own)).filter(|had| *had).count() > 0;
        }
        let had_calls = remove_from(reply, PARTS, |part| is_own(&part["functionCall"]["name"], own));
        if had_calls && let Some(parts) = reply.pointer_mut(PARTS).filter(|parts| parts[0].is_null()) {
            *parts = json!([{ "text": "" }]);
        }
        had_calls
    }

    fn error(&self, status: StatusCode, message: &str) -> Value {
        let name = if status.is_server_error() { "UNAVAILABLE" } else { "INVALID_ARGUMENT" };
        json!({ "error": { "code": status.as_u16(), "message": message, "status": name } })
    }
}

struct Chunks {
    own: OwnTools,
}

impl Splice for Chunks {
    fn edit(&mut self, chunk: &mut Value) -> Edit {
        if !Gemini.remove_calls(chunk, &self.own) {
            return Edit::Kept;
        }
        let is_empty = chunk.pointer(PARTS) == Some(&json!([{ "text": "" }]));
        if is_empty && !self.is_ending(chunk) { Edit::Dropped } else { Edit::Changed }
    }

    fn is_ending(&self, chunk: &Value) -> bool {
        chunk["candidates"][0]["finishReason"].is_string()
    }

    fn next_call(&mut self) {}
}
