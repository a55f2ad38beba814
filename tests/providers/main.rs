//! The HTTP summarizer and client, against a mock provider on loopback.
#![cfg(feature = "http")]

mod client;
mod mock;
mod replies;
mod requests;
mod runtime;
mod usage;
