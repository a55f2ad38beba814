//! The host's side: handles to sessions and their turns, and the same requests as messages.

mod agent;
mod command;
mod message;
mod model_tools;
mod port;
mod records;
#[cfg(feature = "proxy")]
mod relayed;
mod rewind;
mod session;
mod subscription;
mod turn;

pub(super) use self::port::{Monitor, SessionClient};
pub use self::{
    agent::{Agent, Controls, Run, RunError, Tool, Update},
    command::CommandReply,
    message::SessionRequest,
    port::Need,
    rewind::Synced,
    session::Session,
    subscription::Subscription,
    turn::Turn,
};
