//! What a summary call needs of the client's own request: its URL, its key and its headers.

use std::sync::Arc;

use super::upstream_request::UpstreamRequest;
use crate::{
    model::json::Object,
    provider::{Client, SummaryCall, Transport},
    wire::{Caching, Header},
};

/// How a client's latest request was sent. It holds the key, so it is never logged.
pub(super) struct UpstreamAuth {
    /// With no body.
    pub(super) exchange: UpstreamRequest,
    /// With only the route and the fields.
    pub(super) header: Header,
    /// The fields that a summary call needs and the log must not hold. A null takes one away.
    pub(super) unlogged: Object<'static>,
    pub(super) uses_marks: bool,
}

impl UpstreamAuth {
    /// Gives a call the fields of the client's latest request, and no cache marks if that had none.
    pub(super) fn dress(&self, call: &mut SummaryCall) {
        let route = call.request.route();
        let latest = if call.repeats_prefix {
            self.header.for_summary(route.clone())
        } else {
            self.header.for_text_summary(route)
        };
        Arc::make_mut(&mut call.request.header).fields = latest.fields;
        if !self.uses_marks {
            call.request.caching = Caching::Off;
        }
    }

    pub(super) fn client(&self, transport: Arc<dyn Transport>) -> Client {
        let UpstreamRequest { url, headers, .. } = self.exchange.clone();
        let client = Client::over(transport, self.header.route.api, url, headers);
        self.unlogged.keys().fold(client, |client, name| client.field(name, self.unlogged.value(name)))
    }
}
