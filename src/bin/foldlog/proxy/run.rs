//! `foldlog run`: a proxy for the life of one command.

use std::process::ExitCode;

use anyhow::Result;
use foldlog::proxy::{Tenancy, Totals};

use super::{Listener, Server, args::Run, pages, storage};
use crate::{
    launch::{agents, child, mounts::Mounts},
    terminal::{self, counted, thousands},
};

pub async fn run(Run { mut options, command }: Run) -> Result<ExitCode> {
    options.sign_aws = true;
    let listener = Listener::bind(options.listen.as_deref().unwrap_or("127.0.0.1:0")).await?;
    let mut mounts = Mounts::new(listener.address, options.upstream().map_err(anyhow::Error::msg)?)?;
    let agent = agents::point(&command, &mut mounts)?;
    let server = Server::start(&options, Tenancy::one_user()).await?;
    let (pages, where_to_look) = pages::routes(&server, listener.address)?;
    terminal::aside(format!("foldlog: {where_to_look}"));

    agent.notes.iter().for_each(|note| terminal::aside(format!("foldlog: {note}")));

    // Nothing is logged while the command has the terminal. Failures are in the report.
    let mut exit = Ok(ExitCode::FAILURE);
    let routes = pages.merge(server.proxy.router(mounts.into_upstreams()));
    server.serve(listener, routes, async { exit = child::run(agent.command).await }).await?;
    let exit = exit?;

    let totals = server.proxy.totals();
    let mut lines = report(&totals);
    lines.extend(totals.largest.and_then(|(_, session)| inspect_command(&options.store, session.as_str())));
    lines.iter().for_each(|line| terminal::aside(format!("foldlog: {line}")));
    Ok(exit)
}

fn report(totals: &Totals) -> Vec<String> {
    let mut lines = Vec::new();
    if totals.steps == 0 {
        lines.push("no step of an agent was folded".into());
    } else {
        let summaries = if totals.summaries == 1 { "summary" } else { "summaries" };
        let (sent, received) = (thousands(totals.sent_tokens), thousands(totals.received_tokens));
        lines.push(format!("{}, {} {summaries}", counted(totals.steps, "step"), thousands(totals.summaries)));
        lines.push(format!("sent {sent} tokens for about {received} received"));
    }
    if totals.unfolded_cost > 0.0 {
        let saving = 100.0 * (1.0 - totals.cost / totals.unfolded_cost);
        lines.push(format!("estimated saving on input, against sending all of it: {}%", saving.round() as i64));
    }
    for (reason, count) in totals.passed.iter().filter(|(reason, _)| reason.is_missed_fold()) {
        let cure = reason.cure().map_or(String::new(), |cure| format!("; to have them folded, {cure}"));
        lines.push(format!("{} not folded: {}{cure}", counted(*count, "request"), reason.description()));
    }
    if let Some(last) = &totals.last_failure {
        lines.push(format!("warning: {}; the last: {last}", counted(totals.failures, "failure")));
    }
    lines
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
