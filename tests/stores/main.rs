//! The stores: what all of them promise, and how each behaves when things go wrong.

mod contract;
mod sqlite;
mod support;
