//! Starts an agent so that its requests pass through the proxy.

pub mod agents;
pub mod child;
mod config;
pub mod mounts;
