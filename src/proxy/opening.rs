//! A session's header, made from a request and from what its conversation has learnt.

use super::{Shared, asked::Asked, ways::Lessons, window};
use crate::wire::{DryRun, Header, ModelTool, Relay};

/// `last` is the session's header so far.
pub(super) fn header(
    proxy: &Shared,
    asked: &Asked,
    lessons: &Lessons,
    is_paused: bool,
    last: Option<&Header>,
) -> Header {
    let offers_tools = asked.takes_tools && !lessons.refuses_tools;
    let mut header = asked.header.clone().model_tools(if offers_tools { ModelTool::RECALL } else { &[] });
    let betas = asked.betas();
    let settings = proxy.runtime.settings(&asked.tenant.name);
    let stated = asked.window.into_iter().chain(lessons.stated_window).min();
    header.route.max_output = asked.body.cap();
    header.route.window = stated.or_else(|| window::assumed(&settings, &header.route, &betas));
    header.route.max_output = window::room(asked.body.cap(), header.route.window);
    header.relay = Some(Relay {
        late_tools: !lessons.refuses_late_tools && asked.body.form.takes_late_tools(asked.body, &betas),
        prompt_varies: lessons.prompt_varies,
        window_is_assumed: stated.is_none(),
        is_paused,
    });
    header.dry_run = proxy.is_shadow.then(DryRun::default);
    // Each call has the fields of its own request, so a change of those alone is not worth logging the tools again.
    let is_same = |last: &&Header| last.opens_like(&header) && last.route == header.route && last.relay == header.relay;
    last.filter(is_same).cloned().unwrap_or(header)
}
