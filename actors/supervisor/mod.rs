//! The supervisor: it routes the host's messages, restarts the actors that all sessions share, and
//! puts idle sessions away.

mod actor;
mod directory;

pub use self::actor::RuntimeMessage;
pub(super) use self::{
    actor::{Options, Supervisor},
    directory::Directory,
};
