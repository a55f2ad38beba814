//! The four wire forms, and translation between them, through the public API.

mod cases;
#[path = "../common/mod.rs"]
mod common;
mod model;
mod property;
mod streams;
#[path = "../common/strict.rs"]
mod strict;

use foldlog::Api;

const FORMS: [Api; 4] = [Api::OpenAi, Api::Anthropic, Api::Responses, Api::Gemini];
