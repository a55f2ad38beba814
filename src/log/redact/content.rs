//! Editing what JSON says, and leaving its structure and all that a request needs as it is.
//!
//! It knows fields only by name, so it covers every kind of event and every wire form, also those that are
//! added later.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use crate::model::{json, text::pattern};

/// Fields that say what something is, or tie one thing to another. With the mark in one of them, a provider
/// would refuse the request or the event could not be read.
#[rustfmt::skip]
const FIXED: &[&str] = &[
    "type", "role", "name", "status", "id", "call_id", "tool_call_id", "tool_use_id", "media_type", "mimeType",
    "signature", "thoughtSignature", "thought_signature", "encrypted_content",
    "source", "remedy", "trigger", "outcome", "rewrite", "failure", "purpose", "api", "preset", "provider", "model",
    "speaker", "guidance", "about",
];
/// Fields that hold a call's arguments or its result as JSON, all of which is content: names and numbers too.
const CONTENT: &[&str] = &["arguments", "args", "input", "response"];

/// What is done to each text of some JSON.
pub(super) trait TextEditor {
    /// What takes the place of `text`, if it is to change.
    fn edit(&mut self, text: &str) -> Option<String>;

    /// Is shown an id, a name, a signature or encoded data, which stays as it is.
    fn pass_over(&mut self, _text: &str) {}
}

/// `json` with its content edited. Every token that does not change keeps its bytes.
pub(super) fn edit<'a>(json: &'a str, editor: &mut impl TextEditor) -> Cow<'a, str> {
    edit_tokens(json, false, editor)
}

fn edit_tokens<'a>(json: &'a str, all_content: bool, editor: &mut impl TextEditor) -> Cow<'a, str> {
    let tokens = pattern!(r#""(?:[^"\\]|\\.)*"|[\[\]{}]|-?[0-9][0-9.eE+-]*"#);
    let mut edited = String::new();
    let mut copied_up_to = 0;
    let mut field = "";
    // For each open array or object, whether all in it is content.
    let mut open: Vec<bool> = Vec::new();
    for found in tokens.find_iter(json) {
        let token = found.as_str();
        let is_content = open.last().copied().unwrap_or(all_content);
        let is_field_name = json[found.end()..].trim_start().starts_with(':');
        let replacement = match token {
            "{" | "[" => {
                // As an array, `input` is the messages of a Responses request.
                if (field, token) == ("input", "[") {
                    field = "";
                }
                open.push(is_content || CONTENT.contains(&field));
                None
            }
            "}" | "]" => {
                open.pop();
                field = "";
                None
            }
            _ if is_content => edit_token(token, "", editor),
            _ if is_field_name => {
                field = token.trim_matches('"');
                None
            }
            _ if token.starts_with('"') => edit_token(token, field, editor),
            _ => None,
        };
        if let Some(text) = replacement {
            edited += &json[copied_up_to..found.start()];
            edited += json::raw(&text).get();
            copied_up_to = found.end();
        }
    }
    if copied_up_to == 0 { json.into() } else { (edited + &json[copied_up_to..]).into() }
}

/// The text that replaces a string or a number in this field, if it is to change.
fn edit_token(token: &str, field: &str, editor: &mut impl TextEditor) -> Option<String> {
    let text: Cow<str> = match token.contains('\\') {
        true => json::string(serde_json::from_str(token).ok()?)?.into(),
        false => token.trim_matches('"').into(),
    };
    if FIXED.contains(&field) || is_encoded(field, &text) {
        editor.pass_over(&text);
        return None;
    }
    // Arguments in a string must stay valid JSON.
    let edited = if CONTENT.contains(&field) && serde_json::from_str::<IgnoredAny>(&text).is_ok() {
        edit_tokens(&text, true, editor)
    } else {
        editor.edit(&text)?.into()
    };
    (edited != text).then(|| edited.into_owned())
}

/// Whether it is an image or a file in base64, where a match is a matter of chance.
fn is_encoded(field: &str, text: &str) -> bool {
    match field {
        "data" => pattern!(r"^[A-Za-z0-9+/_=-]*$").is_match(text),
        "url" | "image_url" | "file_data" => pattern!(r"^data:[^,]*;base64,").is_match(text),
        _ => false,
    }
}
