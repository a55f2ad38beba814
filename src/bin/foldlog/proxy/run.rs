//! `foldlog run`: a proxy for the life of one command.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result};
use foldlog::proxy::{Tenancy, Totals};

use super::{
    Listener, Server,
    args::{Options, Run},
    pages, storage,
};
use crate::{
    launch::{self, Agent, LeftAlone, Plan, child, mounts::Mounts},
    terminal::{self, counted, thousands},
};

pub async fn run(Run { options, optional, command }: Run) -> Result<ExitCode> {
    let (program, arguments) = command.split_first().context("no command was given")?;
    if launch::is_housekeeping(program, arguments) {
        return child::run(launch::without_proxy(program, arguments)).await;
    }
    let first_use = first_use_note(&options.store);
    let (listener, plan, server) = match start(&options, program, arguments).await {
        Ok(started) => started,
        // With `--upstream`, an agent that is left alone would go where the user has said not to.
        Err(error) if optional || (error.is::<LeftAlone>() && options.upstream.is_none()) => {
            return run_alone(program, arguments, &error).await;
        }
        Err(error) => return Err(error),
    };
    let (pages, where_to_look) = pages::routes(&server, listener.address)?;
    [&where_to_look].into_iter().chain(&plan.notes).chain(&first_use).for_each(say);

    // Nothing is logged while the command has the terminal. Failures are in the report.
    let mut exit = Ok(ExitCode::FAILURE);
    let routes = pages.merge(server.proxy.router(plan.mounts.upstreams()));
    server.serve(listener, routes, async { exit = child::run(plan.command()).await }).await?;
    let exit = exit?;

    let totals = server.proxy.totals();
    let mut lines = report(&totals);
    if let Some(agent) = plan.agent {
        // An agent's own screen has hidden what was said at the start.
        lines.extend(first_use);
        // After `foldlog enable`, the command that the agent itself has printed goes through foldlog.
        lines.extend((totals.steps > 0 && !optional).then(|| resume_command(agent, &options)));
    }
    lines.extend(totals.largest.and_then(|(_, session)| inspect_command(&options.store, session.as_str())));
    lines.iter().for_each(say);
    Ok(exit)
}

async fn start(options: &Options, program: &OsStr, arguments: &[OsString]) -> Result<(Listener, Plan, Server)> {
    let listener = Listener::bind(options.listen.as_deref().unwrap_or("127.0.0.1:0")).await?;
    let mounts = Mounts::new(listener.address, options.upstream().map_err(anyhow::Error::msg)?)?;
    let plan = launch::through_proxy(program, arguments, mounts).await?;
    let server =
        Server::start(options, Tenancy::one_user(), plan.network.clone(), Some(plan.aws_identity.clone())).await?;
    Ok((listener, plan, server))
}

async fn run_alone(program: &OsStr, arguments: &[OsString], reason: &anyhow::Error) -> Result<ExitCode> {
    let name = Path::new(program).file_name().unwrap_or(program).display();
    say(format!("{name} is left alone, and nothing is folded: {reason:#}"));
    let exit = child::run(launch::without_proxy(program, arguments)).await;
    say("nothing was folded; `foldlog doctor` checks the set-up");
    exit
}

fn say(line: impl AsRef<str>) {
    terminal::aside(format!("foldlog: {}", line.as_ref()));
}

/// Where conversations are stored, if that is a file which does not exist yet.
fn first_use_note(store: &str) -> Option<String> {
    let is_new = store != storage::IN_MEMORY && !storage::is_shared(store) && !Path::new(store).exists();
    is_new.then(|| format!("conversations are stored in {store}, until `foldlog expire` or `delete` removes them"))
}

fn resume_command(agent: Agent, options: &Options) -> String {
    let window = options.window.map(|tokens| format!(" --window {tokens}")).unwrap_or_default();
    let config = options.config.as_ref().map(|path| format!(" --config {}", quoted(&path.to_string_lossy())));
    // A URL may hold a key.
    let upstream = if options.upstream.is_some() { " --upstream URL" } else { "" };
    let flags = [&store_flag(&options.store), &window, &config.unwrap_or_default(), upstream].concat();
    format!("resume through foldlog with: foldlog run{flags} -- {agent} {}", agent.resume_arguments())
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
    (store != storage::IN_MEMORY)
        .then(|| format!("see it with: foldlog inspect{} --session {session}", store_flag(store)))
}

fn store_flag(store: &str) -> String {
    match store {
        _ if store == storage::default_location() => String::new(),
        // A URL may hold a password.
        _ if storage::is_shared(store) => " --store URL".into(),
        path => format!(" --store {}", quoted(path)),
    }
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
