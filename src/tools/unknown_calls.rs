//! Finds the results that answer no call.

use std::ops::ControlFlow;

use super::recall::Visitor;
use crate::{log::Event, wire::Message};

/// The ids of a message's results whose calls have not been seen yet.
pub(crate) struct UnknownCalls(Vec<String>);

impl UnknownCalls {
    pub(crate) fn of(results: &Message) -> Self {
        Self(results.answers().map(String::from).collect())
    }

    /// Takes out those that `message` calls, by id or, where a form has none, by name. Breaks once none is left.
    pub(crate) fn pass_over(&mut self, message: &Message) -> ControlFlow<()> {
        let is_called = |id: &str| {
            let mut calls = message.call_ids().iter().enumerate();
            calls.any(|(index, call)| **call == *id || message.function_name(index) == Some(id))
        };
        self.0.retain(|id| !is_called(id));
        if self.0.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub(crate) fn first(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }
}

impl Visitor for UnknownCalls {
    fn visit(&mut self, event: &Event) -> ControlFlow<()> {
        event.message().map_or(ControlFlow::Continue(()), |(_, message)| self.pass_over(message))
    }
}
