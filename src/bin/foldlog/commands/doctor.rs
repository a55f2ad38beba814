//! `foldlog doctor`. It changes nothing, and connects to nothing but the store and this machine's own ports.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use foldlog::{proxy::Url, store};

use crate::{
    launch::{self, KnownAgent, mounts::Mounts},
    launchers, settings_file,
    stores::{self, Location},
    terminal::{self, counted},
};

/// A server on this machine answers or refuses at once, unless a firewall drops the connection.
const CONNECT_WAIT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    location: Location,
    /// Settings, in TOML, YAML or JSON [default: foldlog/settings.toml in your configuration folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Health {
    Ok,
    /// Worth knowing, but it may be as the user wants it.
    Note,
    Mend,
}

type Finding = (Health, String);

pub async fn run(doctor: Doctor) -> Result<ExitCode> {
    let as_finding = |checked: Result<String>| match checked {
        Ok(state) => (Health::Ok, state),
        Err(error) => (Health::Mend, format!("{error:#}")),
    };
    let mut findings = vec![
        ("store".to_owned(), as_finding(check_store(&doctor.location).await)),
        ("settings".to_owned(), as_finding(check_settings(doctor.config.as_deref()))),
    ];
    for &agent in KnownAgent::value_variants() {
        findings.extend(check_agent(agent).await?.into_iter().map(|finding| (agent.to_string(), finding)));
    }
    for (subject, (health, text)) in &findings {
        terminal::line(format!("{health:<5} {subject:<9} {}", terminal::brief(text, usize::MAX)))?;
    }
    let needs_mending = findings.iter().any(|(_, (health, _))| *health == Health::Mend);
    Ok(if needs_mending { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn check_store(location: &Location) -> Result<String> {
    let (is_file, name, path) =
        (stores::is_file(&location.store), stores::name(&location.store), Path::new(&location.store));
    if is_file && fs::metadata(path).ok().is_none_or(|file| file.len() == 0) {
        let folder = std::path::absolute(path)?.ancestors().skip(1).find(|above| above.exists()).map(PathBuf::from);
        let made = tempfile::tempfile_in(folder.unwrap_or_default());
        made.with_context(|| format!("{name} cannot be made. Make its folder writable, or name another with --store"))?;
        return Ok(format!("{name} will be made at the first run"));
    }
    let cure = if stores::is_shared(&location.store) { "Check the URL" } else { "Move it away to start a new one" };
    let unreadable = || format!("{name} cannot be read. {cure}");
    let store = location.read().await.with_context(unreadable)?;
    let sessions = stores::latest_first(&*store).await.with_context(unreadable)?;
    // Checking every session takes as long as reading them all, and is the work of `verify`.
    if let Some(latest) = sessions.first() {
        let damaged =
            || format!("session `{}` is damaged. `foldlog verify` checks all, and `delete` removes one", latest.id);
        store::verify(&*store, &latest.id).await.with_context(damaged)?;
    }
    if is_file {
        // Closing a file drops this process's locks on it, so SQLite must be done with it first.
        drop(store);
        check_access(path)?;
    }
    Ok(format!("{name} has {}", counted(sessions.len() as u64, "session")))
}

fn check_access(store: &Path) -> Result<()> {
    let name = store.display();
    let opened = File::options().append(true).open(store);
    let file = opened.with_context(|| format!("{name} cannot be written. Make it yours, with mode 600"))?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let is_private = file.metadata()?.permissions().mode() & 0o007 == 0;
        ensure!(is_private, "other users can read the conversations in {name}. Run chmod 600 on it");
    }
    Ok(())
}

fn check_settings(named: Option<&Path>) -> Result<String> {
    settings_file::load(named).context("correct the file, or remove it to have the defaults")?;
    Ok(match settings_file::path(named) {
        Some(path) => format!("{} is valid", path.display()),
        None => format!("the defaults, since there is no {}", settings_file::default_path().display()),
    })
}

async fn check_agent(agent: KnownAgent) -> Result<Vec<Finding>> {
    let (name, is_enabled) = (agent.to_string(), launchers::is_enabled(agent));
    let mut findings: Vec<_> = launchers::faults(agent)?.into_iter().map(|fault| (Health::Mend, fault)).collect();
    if launch::find_program(name.as_ref()).is_none() {
        findings.push(match is_enabled && launchers::editors::using_launcher(agent).is_empty() {
            true => (Health::Mend, format!("enabled, but not on PATH. Install it, or run `foldlog disable {agent}`")),
            false => (Health::Ok, "not on PATH".into()),
        });
        return Ok(findings);
    }
    if findings.is_empty() {
        let off = || format!("not enabled. Use `foldlog run -- {agent}`, or `foldlog enable {agent}`");
        findings.push((
            Health::Ok,
            if is_enabled { "enabled, unless a shell's alias names the program by its path".into() } else { off() },
        ));
    }
    // The plan is not carried out, so its proxy needs no port.
    match launch::through_proxy(name.as_ref(), &[], Mounts::new((Ipv4Addr::LOCALHOST, 0).into(), None)?).await {
        Ok(plan) => {
            findings.extend(check_destinations(&plan.mounts.destinations));
            findings.extend(plan.notes.iter().map(|note| (Health::Note, note.clone())));
        }
        Err(reason) => {
            let health = if is_enabled { Health::Mend } else { Health::Note };
            findings.push((health, format!("not folded in this folder: {reason:#}")));
        }
    }
    Ok(findings)
}

fn check_destinations(destinations: &[Url]) -> Vec<Finding> {
    let check = |url: &Url| {
        // The rest of a URL may hold a key.
        let origin = url.origin().ascii_serialization();
        if !is_dead_local_address(url) {
            let some = if destinations.len() == 1 { "requests go" } else { "one of its providers goes" };
            return (Health::Ok, format!("{some} to {origin}"));
        }
        // One of several may not be in use.
        let health = if destinations.len() == 1 { Health::Mend } else { Health::Note };
        (health, format!("nothing listens at {origin}. Start that server, or take its URL out of the agent's set-up"))
    };
    destinations.iter().map(check).collect()
}

fn is_dead_local_address(url: &Url) -> bool {
    if url.domain().is_some_and(|name| name != "localhost") {
        return false;
    }
    let addresses = url.socket_addrs(|| None).unwrap_or_default();
    let is_dead =
        |address: &SocketAddr| address.ip().is_loopback() && TcpStream::connect_timeout(address, CONNECT_WAIT).is_err();
    addresses.iter().all(is_dead)
}
