//! The HTTP summarizer and client, against a mock provider on loopback.
#![cfg(feature = "http")]

mod bill;
mod client;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/mock.rs"]
mod mock;
mod newer_forms;
mod replies;
mod requests;
mod runtime;
mod support;
mod usage;
