//! A whole turn in one call, against a strict model in every form.

#[path = "../common/example.rs"]
mod example;
#[path = "../common/mock.rs"]
mod mock;
#[path = "../proxy/model.rs"]
#[allow(dead_code, reason = "the proxy's tests use the rest")]
mod model;
mod seams;
mod support;
mod turns;
