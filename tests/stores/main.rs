//! The stores: what all of them promise, and how each behaves when things go wrong.

#[cfg(all(unix, feature = "postgres"))]
mod cluster;
mod contract;
#[cfg(all(unix, feature = "postgres"))]
mod postgres;
mod sqlite;
mod support;
