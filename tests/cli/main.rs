//! The `foldlog` command, run as a user runs it.

mod browser;
mod compact;
mod input;
mod manners;
mod provider;
mod recorded;
mod replay;
mod send;
mod stored;
mod support;
