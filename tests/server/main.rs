//! The example server, run as a process against a mock model on loopback.
#![cfg(all(feature = "cli", unix))]

#[path = "../common/mod.rs"]
mod common;
mod compaction;
#[path = "../common/example.rs"]
mod example;
mod llama;
#[path = "../common/mock.rs"]
mod mock;
mod model;
mod process;
mod refusals;
mod server;
mod service;
mod turns;
