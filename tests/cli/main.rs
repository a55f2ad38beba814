//! The `foldlog` command, run as a user runs it.

mod browser;
#[path = "../common/mod.rs"]
mod common;
mod compact;
#[cfg(target_os = "linux")]
mod enable;
mod forget;
mod forms;
mod input;
mod inspect;
mod logs;
mod manners;
#[path = "../common/mock.rs"]
mod mock;
mod provider;
mod recorded;
mod replay;
mod rewind;
mod saving;
mod send;
mod stored;
mod support;
mod webdriver;
