//! The supervisor: it routes the host's messages, restarts the actors that all sessions share,
//! unloads idle sessions, and expires old ones.

mod actor;
mod directory;
mod retention;

pub use self::actor::RuntimeMessage;
pub(super) use self::{
    actor::{Options, Supervisor},
    directory::Directory,
    retention::Retention,
};
