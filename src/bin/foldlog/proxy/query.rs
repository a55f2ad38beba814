//! Requests about a history that are not steps, such as counting its tokens. They change no session.

use anyhow::{Context, Result};
use foldlog::store;

use super::{
    Proxy,
    asked::Asked,
    body::{Body, Fields},
    forms::Form,
    tenants::Tenant,
    upstream::Incoming,
};

/// The query with the folded history in place of the client's, if it goes on from a session.
pub async fn folded(
    proxy: &Proxy,
    form: &'static dyn Form,
    incoming: &Incoming,
    tenant: &Tenant,
    json: &str,
) -> Result<Option<String>> {
    let Ok(mut outer) = Fields::parse(json) else { return Ok(None) };
    let wrapped = form.wrapper().and_then(|name| Some((name, outer.get(name)?.to_owned())));
    let json = wrapped.as_ref().map_or(json, |(_, request)| request.get());
    let list = form.rules().list;
    let Some(body) = Body::parse(json, list) else { return Ok(None) };
    let Some(asked) = Asked::read(form, incoming, tenant, &body)?.filter(|asked| asked.listed.has_reply()) else {
        return Ok(None);
    };
    let store = &**proxy.runtime.store();
    let candidates = asked.search(store).candidates().await?;
    let Some(best) = candidates.first().filter(|best| best.left.is_none()) else { return Ok(None) };

    let view = store::load(store, &best.conversation.id).await?;
    let request = view.request()?;
    let mut messages = request.messages().to_vec();
    // A client may count the request that it has just had answered.
    match best.overlap.discarded {
        0 => {}
        1 if messages.last().is_some_and(|last| last.role() == foldlog::Role::Assistant) => drop(messages.pop()),
        _ => return Ok(None),
    }
    messages.extend(asked.listed.messages(best.overlap.shared)?);
    let written = request.with_messages(messages).to_json();
    let written = Fields::parse(&written)?;

    let mut fields = body.fields.clone();
    fields.set(list, Some(written.get(list).context("a request has no messages")?));
    if asked.has_tools {
        fields.set("tools", written.get("tools"));
    }
    let Some((name, _)) = &wrapped else { return Ok(Some(serde_json::to_string(&fields)?)) };
    outer.set(name, Some(fields));
    Ok(Some(serde_json::to_string(&outer)?))
}
