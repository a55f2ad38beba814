//! The supervisor: it routes the host's messages, restarts the actors that all sessions share, and
//! unloads idle sessions.

mod actor;
mod directory;

pub use self::actor::RuntimeMessage;
pub(super) use self::{
    actor::{Options, Supervisor},
    directory::Directory,
};
