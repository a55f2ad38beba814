//! The proxy, as a library and as `foldlog serve` and `foldlog run`, between a scripted client and a scripted model.

mod agent;
#[cfg(unix)]
mod bill;
mod clouds;
#[path = "../common/mod.rs"]
mod common;
mod control;
mod crowd;
mod embedded;
mod folding;
mod forgetting;
mod harmless;
mod load;
mod local_servers;
#[path = "../common/mock.rs"]
mod mock;
mod model;
mod pages;
mod passing;
#[cfg(unix)]
mod run;
mod sessions;
mod side;
mod support;
