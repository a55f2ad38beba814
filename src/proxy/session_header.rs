//! A session's header, made from a request and from what its conversation has learnt.

use super::{ProxyState, client_request::ClientRequest, fallbacks::Lessons, window};
use crate::wire::{DryRun, Header, ModelTool, Relay};

/// `last` is the session's header so far.
pub(super) fn header(
    proxy: &ProxyState,
    client_request: &ClientRequest,
    lessons: &Lessons,
    is_paused: bool,
    last: Option<&Header>,
) -> Header {
    let offers_tools = client_request.takes_tools && !lessons.refuses_tools;
    let mut header = client_request.header.clone().model_tools(if offers_tools { ModelTool::RECALL } else { &[] });
    let betas = client_request.betas();
    let settings = proxy.runtime.settings(&client_request.tenant.name);
    let stated = client_request.window.into_iter().chain(lessons.stated_window).min();
    header.route.max_output = client_request.body.cap();
    header.route.window = stated.or_else(|| window::assumed(&settings, &header.route, &betas));
    header.route.max_output = window::room(client_request.body.cap(), header.route.window);
    header.relay = Some(Relay {
        late_tools: !lessons.refuses_late_tools
            && client_request.body.form.takes_late_tools(client_request.body, &betas),
        prompt_varies: lessons.prompt_varies,
        window_is_assumed: stated.is_none(),
        is_paused,
    });
    header.dry_run = proxy.is_shadow.then(DryRun::default);
    // Each call has the fields of its own request, so a change of those alone is not worth logging the tools again.
    let is_same = |last: &&Header| last.opens_like(&header) && last.route == header.route && last.relay == header.relay;
    last.filter(is_same).cloned().unwrap_or(header)
}
