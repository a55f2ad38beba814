//! A request that has a conversation in it, read.

use anyhow::Result;
use foldlog::{Request, Route, store::Store};
use serde_json::Value;

use super::{
    body::{Body, Fields},
    find::Search,
    forms::{Form, UNLOGGED},
    identity,
    listed::Listed,
    summaries::Caller,
    tenants::Tenant,
    upstream::{self, Incoming},
    window,
};

pub struct Asked<'a> {
    pub form: &'static dyn Form,
    pub incoming: &'a Incoming,
    pub tenant: &'a Tenant,
    pub body: &'a Body<'a>,
    pub listed: Listed<'a>,
    pub model: String,
    /// Whether the client offers tools that it runs itself.
    pub has_tools: bool,
}

impl<'a> Asked<'a> {
    /// `None` if there is nothing that the proxy could fold.
    pub fn read(
        form: &'static dyn Form,
        incoming: &'a Incoming,
        tenant: &'a Tenant,
        body: &'a Body,
    ) -> Result<Option<Self>> {
        let Some(model) = form.model(incoming.url.path(), &body.fields) else { return Ok(None) };
        if form.must_pass(body) {
            return Ok(None);
        }
        let listed = Listed::read(form, &body.entries, &tenant.memo)?;
        if listed.outline.fingerprints().is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { form, incoming, tenant, body, listed, model, has_tools: form.has_functions(body) }))
    }

    /// Titles, routing and the like are one question, with no tools or with one that gives the answer its shape.
    pub fn is_lone_question(&self) -> bool {
        !self.listed.has_reply() && (!self.has_tools || self.form.forces_one_tool(&self.body.fields))
    }

    pub fn search(&'a self, store: &'a dyn Store) -> Search<'a> {
        let history = &self.listed.outline;
        let prefix = identity::prefix(&self.tenant.name, self.form.rules().api);
        let family = format!("{prefix}{}-", identity::family(&self.incoming.headers, history.fingerprints().first()));
        Search { store, tenant: self.tenant, prefix, family, history }
    }

    /// The route, given the window that was configured and the one that the session has found.
    pub fn route(&self, configured: Option<u64>, found: Option<u64>) -> Route {
        let rules = self.form.rules();
        let mut route = Route::new(rules.api, rules.provider, &self.model);
        route.window = configured.or_else(|| window::of_model(&self.model, &self.incoming.headers));
        let smallest = route.window.into_iter().chain(found).min();
        route.max_output = window::room(self.form.cap(&self.body.fields), smallest);
        route
    }

    pub fn caller(&self) -> Caller {
        let given = UNLOGGED.into_iter().filter(|name| !name.starts_with("stream"));
        let mut fields: Vec<_> = given.filter_map(|name| Some((name, self.body.fields.read(name)?))).collect();
        // The client may have a reason to give no cap.
        if self.form.cap(&self.body.fields).is_none() {
            fields.extend(self.form.refusable_cap().map(|name| (name, Value::Null)));
        }
        Caller { url: self.incoming.url.clone(), headers: upstream::for_further_call(&self.incoming.headers), fields }
    }

    /// The body to send for a folded request. It has the client's cap if that fits the window, and none if
    /// the client gave none.
    pub fn outgoing(&self, request: &Request, window: Option<u64>) -> Result<Vec<u8>> {
        let written = request.to_json();
        let mut fields = Fields::parse(&written)?;
        for (name, value) in self.body.fields.iter().filter(|(name, _)| UNLOGGED.contains(name)) {
            fields.set(name, Some(value));
        }
        let lowered = |cap: u64| request.max_output().map_or(cap, |room| room.min(cap));
        let cap = self.form.cap(&self.body.fields);
        let cap = cap.map(|cap| if window::fits(request.tokens(), cap, window) { cap } else { lowered(cap) });
        self.form.set_cap(&mut fields, request.route(), cap);
        let mut body = Vec::with_capacity(written.len());
        serde_json::to_writer(&mut body, &fields)?;
        Ok(body)
    }
}
