//! `foldlog serve` and `foldlog run`, between a scripted client and a scripted model.

mod agent;
#[path = "../common/mod.rs"]
mod common;
mod folding;
mod model;
mod pages;
mod passing;
#[cfg(unix)]
mod run;
mod sessions;
mod side;
mod support;
