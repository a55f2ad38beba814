//! `foldlog run`: a proxy for the life of one command.

mod agents;
mod child;
mod config;
mod mounts;

use std::process::ExitCode;

use anyhow::Result;

use self::mounts::Mounts;
use super::{Listener, Proxy, args::Run, identity::Tenancy, pages, storage};
use crate::terminal;

pub async fn run(Run { options, command }: Run) -> Result<ExitCode> {
    let listener = Listener::bind(options.listen.as_deref().unwrap_or("127.0.0.1:0")).await?;
    let mut mounts = Mounts::new(listener.address, options.upstream().map_err(anyhow::Error::msg)?)?;
    let agent = agents::point(&command, &mut mounts)?;
    let tenancy = options.tenant_header.clone().map_or(Tenancy::OneUser, Tenancy::Header);
    let proxy = Proxy::start(&options, mounts.into_upstreams(), tenancy).await?;
    let (pages, where_to_look) = pages::routes(&proxy, listener.address)?;
    terminal::aside(format!("foldlog: {where_to_look}"));

    agent.notes.iter().for_each(|note| terminal::aside(format!("foldlog: {note}")));

    // Nothing is logged while the command has the terminal. Failures are in the report.
    let mut exit = Ok(ExitCode::FAILURE);
    proxy.serve(listener, pages, async { exit = child::run(agent.command).await }).await?;
    let exit = exit?;

    let (mut lines, session) = proxy.tally.report();
    lines.extend(session.and_then(|session| inspect_command(&options.store, session.as_str())));
    lines.iter().for_each(|line| terminal::aside(format!("foldlog: {line}")));
    Ok(exit)
}

fn inspect_command(store: &str, session: &str) -> Option<String> {
    let store = match store {
        storage::IN_MEMORY => return None,
        _ if store == storage::default_location() => String::new(),
        // A URL may hold a password.
        _ if storage::is_shared(store) => " --store URL".into(),
        path => format!(" --store '{}'", path.replace('\'', r"'\''")),
    };
    Some(format!("see it with: foldlog inspect{store} --session {session}"))
}
