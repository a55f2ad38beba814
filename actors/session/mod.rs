//! The SessionActor: the only writer of one log. It waits for the store, and never for a model.

mod actor;
mod billing;
mod journal;
mod link;
mod mail;
mod rewind;
mod sizers;
mod slot;

pub(super) use self::{
    link::SessionAddress,
    mail::{Claim, Rendered, SessionMessage, TurnRef},
    sizers::Sizers,
    slot::Environment,
};
