//! The stores: what all of them promise, and how each behaves when things go wrong.

#[cfg(all(unix, feature = "postgres"))]
mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod compression;
mod contract;
mod crashes;
mod damage;
mod faults;
mod forgetting;
mod format;
mod host;
mod outages;
#[cfg(all(unix, feature = "postgres"))]
mod postgres;
mod process;
mod redacted;
mod samples;
mod sessions;
mod sqlite;
mod support;
mod traces;
