//! The decisions that a session makes about its input.

pub(crate) mod intake;
pub(crate) mod steering;
pub(crate) mod todos;
