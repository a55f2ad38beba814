//! `foldlog run`: a proxy for the life of one command.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::Args;
use foldlog::{
    SessionId,
    cost::Costs,
    proxy::{PassReason, Tenancy, Totals},
    report::Saving,
    store::{self, StoreError},
};

use crate::{
    launch::{self, KnownAgent, LeftAlone, Plan, child, mounts::Mounts},
    server::{Listener, ProxyOptions, Server, ServerRole},
    stores,
    terminal::{self, counted},
};

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub options: ProxyOptions,
    /// If the proxy cannot be set up, say why and run the command without it
    #[arg(long, conflicts_with = "upstream")]
    optional: bool,
    /// The agent, with its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub async fn run(RunArgs { options, optional, command }: RunArgs) -> Result<ExitCode> {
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
    [&server.pages_note].into_iter().chain(&plan.notes).chain(&first_use).for_each(say);

    // Nothing is logged while the command has the terminal. Failures are in the report.
    let mut exit = Ok(ExitCode::FAILURE);
    let routes = server.operator_routes.clone().nest(&plan.mounts.control_path, server.proxy.control_router());
    let routes = routes.merge(server.proxy.router(plan.mounts.upstreams()));
    listener.serve(routes, async { exit = child::run(plan.command()).await }).await;
    let (totals, costs) = (server.proxy.totals(), server.proxy.costs().await);
    server.stop().await;
    let exit = exit?;

    let mut lines = report(&totals, costs, options.shadow);
    if let Some(agent) = plan.agent {
        // An agent's own screen has hidden what was said at the start.
        lines.extend(first_use);
        // After `foldlog enable`, the command that the agent itself has printed goes through foldlog.
        lines.extend((totals.steps > 0 && !optional).then(|| resume_command(agent, &options)));
    }
    if let Some((_, session)) = totals.largest.filter(|_| options.store != stores::IN_MEMORY) {
        lines.push(where_to_see(&options.store, &session).await);
    }
    lines.iter().for_each(say);
    Ok(exit)
}

async fn start(options: &ProxyOptions, program: &OsStr, arguments: &[OsString]) -> Result<(Listener, Plan, Server)> {
    let listener = Listener::bind(options.listen.as_deref().unwrap_or("127.0.0.1:0")).await?;
    let mounts = Mounts::new(listener.own_address(), options.upstream()?)?;
    let plan = launch::through_proxy(program, arguments, mounts).await?;
    let role = ServerRole {
        command: format!("run -- {}", name_of(program)),
        tenancy: Tenancy::one_user(),
        network: plan.network.clone(),
        aws: Some(plan.aws_identity.clone()),
        project: std::env::current_dir().ok().map(|folder| folder.display().to_string()),
        control_url: Some(plan.mounts.control_url()),
    };
    let server = Server::start(options, &listener, role).await?;
    Ok((listener, plan, server))
}

async fn run_alone(program: &OsStr, arguments: &[OsString], reason: &anyhow::Error) -> Result<ExitCode> {
    say(format!("{} is left alone, and nothing is folded: {reason:#}", name_of(program)));
    let exit = child::run(launch::without_proxy(program, arguments)).await;
    say("nothing was folded; `foldlog doctor` checks the set-up");
    exit
}

fn name_of(program: &OsStr) -> String {
    Path::new(program).file_name().unwrap_or(program).display().to_string()
}

fn say(line: impl AsRef<str>) {
    terminal::stderr(format!("foldlog: {}", line.as_ref()));
}

/// Where conversations are stored, if that is a file which does not exist yet.
fn first_use_note(store: &str) -> Option<String> {
    let is_new = stores::is_file(store) && !Path::new(store).exists();
    is_new.then(|| format!("conversations are stored in {store}, until `foldlog expire` or `delete` removes them"))
}

fn resume_command(agent: KnownAgent, options: &ProxyOptions) -> String {
    let window = options.window.map(|tokens| format!(" --window {tokens}")).unwrap_or_default();
    let config = options.config.as_ref().map(|path| format!(" --config {}", quoted(&path.to_string_lossy())));
    // A URL may hold a key.
    let upstream = if options.upstream.is_some() { " --upstream URL" } else { "" };
    let shadow = if options.shadow { " --shadow" } else { "" };
    let flags = [&store_flag(&options.store), &window, &config.unwrap_or_default(), upstream, shadow].concat();
    format!("resume through foldlog with: foldlog run{flags} -- {agent} {}", agent.resume_arguments())
}

fn report(totals: &Totals, costs: Costs, is_shadow: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if totals.steps == 0 {
        lines.push("no step of a conversation came through the proxy".into());
    } else {
        let (saving, summaries) = (Saving(costs), costs.summaries.max(totals.summaries));
        lines.push(format!("{}, {}", counted(totals.steps, "step"), counted(summaries, "summary")));
        lines.push(match is_shadow {
            true => format!("shadow mode changed no request; folding would have cost {}", saving.verdict()),
            false => format!("paid {}", saving.verdict()),
        });
        lines.extend(saving.caveats().into_iter().chain(saving.assumption()).map(String::from));
    }
    lines.extend(totals.passed.iter().filter_map(|(reason, count)| passed_line(*reason, *count)));
    if let Some(last) = &totals.last_failure {
        lines.push(format!("warning: {}; the last: {last}", counted(totals.failures, "failure")));
    }
    lines
}

/// Tells of requests that were not folded, unless their reason is routine.
pub(super) fn passed_line(reason: PassReason, count: u64) -> Option<String> {
    let cure = reason.cure().map_or(String::new(), |cure| format!("; to have them folded, {cure}"));
    reason.is_missed_fold().then(|| format!("{} not folded: {}{cure}", counted(count, "request"), reason.description()))
}

async fn where_to_see(location: &str, session: &SessionId) -> String {
    let first_event = async { store::open_read_only(location).await?.read(session, 0, 1).await };
    match first_event.await {
        Err(StoreError::NoSession) => "the conversation is not stored: it had one step, or was deleted before".into(),
        _ => format!("see it with: foldlog inspect{} --session {session}", store_flag(location)),
    }
}

fn store_flag(store: &str) -> String {
    match store {
        _ if store == stores::default_location() => String::new(),
        // A URL may hold a password.
        _ if stores::is_shared(store) => " --store URL".into(),
        path => format!(" --store {}", quoted(path)),
    }
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}
