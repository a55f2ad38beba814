//! The host's side: the runtime, and handles to its sessions and their turns.

pub(super) mod command;
mod message;
mod runtime;
mod session;
mod subscription;
mod turn;

pub use self::{
    command::CommandReply,
    message::{RuntimeMessage, SessionRequest},
    runtime::{Builder, Runtime, Stats},
    session::Session,
    subscription::Subscription,
    turn::{Recovery, Turn},
};
