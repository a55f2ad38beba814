//! Each tenant's key, which its steps and its summaries use. Keys are kept only in memory.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use dashmap::DashMap;
use foldlog::{
    Session, Settings, Tenant,
    provider::{Client, HttpSummarizer},
};
use serde::Deserialize;

use crate::{
    app::{Done, Shared},
    error::Failure,
    extract::Operator,
    options::Options,
};

pub struct Tenants {
    options: Options,
    /// For sessions with no tenant.
    own: Client,
    clients: DashMap<String, Client>,
}

impl Tenants {
    pub fn new(options: Options, own: Client) -> Self {
        Self { options, own, clients: DashMap::new() }
    }

    /// The client for a session's steps. A tenant's text never goes under another's key, or the server's.
    pub async fn client(&self, session: &Session) -> Result<Client, Failure> {
        match session.view().await?.tenant() {
            Some(name) => self.clients.get(name).map(|client| client.clone()).ok_or(Failure::TenantNotSet),
            None => Ok(self.own.clone()),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Given {
    key: String,
    settings: Option<Settings>,
}

pub async fn set(State(app): Shared, _: Operator, Path(name): Path<String>, Json(given): Json<Given>) -> Done {
    let Tenants { options, clients, .. } = &app.tenants;
    let client =
        options.client(&given.key).map_err(|_| Failure::BadRequest("the key is not valid in an HTTP header"))?;
    let mut tenant = Tenant::new().summarizer(HttpSummarizer::with_client(client.clone(), &options.model));
    if let Some(settings) = given.settings {
        tenant = tenant.settings(settings);
    }
    app.runtime.set_tenant(&name, tenant)?;
    clients.insert(name, client);
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove(State(app): Shared, _: Operator, Path(name): Path<String>) -> StatusCode {
    app.tenants.clients.remove(&name);
    app.runtime.remove_tenant(&name);
    StatusCode::NO_CONTENT
}
