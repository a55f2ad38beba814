//! Each tenant's key, which its steps and its summaries use. Keys are kept only in memory.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use dashmap::DashMap;
use foldlog::{Agent, Session, Settings, Tenant};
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
    own: Agent,
    agents: DashMap<String, Agent>,
}

impl Tenants {
    pub fn new(options: Options, own: Agent) -> Self {
        Self { options, own, agents: DashMap::new() }
    }

    /// The agent for a session's steps. A tenant's text never goes under another's key, or the server's.
    pub async fn agent(&self, session: &Session) -> Result<Agent, Failure> {
        match session.view().await?.tenant() {
            Some(name) => self.agents.get(name).map(|agent| agent.clone()).ok_or(Failure::TenantNotSet),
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
    let Tenants { options, agents, .. } = &app.tenants;
    let agent = options.agent(&given.key).map_err(|_| Failure::BadRequest("the key is not valid in an HTTP header"))?;
    let mut tenant = Tenant::new().summarizer(agent.clone());
    if let Some(settings) = given.settings {
        tenant = tenant.settings(settings);
    }
    app.runtime.set_tenant(&name, tenant)?;
    agents.insert(name, agent);
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove(State(app): Shared, _: Operator, Path(name): Path<String>) -> StatusCode {
    app.tenants.agents.remove(&name);
    app.runtime.remove_tenant(&name);
    StatusCode::NO_CONTENT
}
