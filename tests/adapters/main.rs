//! The adapters, between the real `rig` and `async-openai` and a scripted provider on loopback.

#[path = "../common/mock.rs"]
mod mock;
#[path = "../proxy/model.rs"]
#[allow(dead_code, reason = "the proxy's tests use the rest")]
mod model;
mod provider;
mod support;
mod with_async_openai;
mod with_rig;
