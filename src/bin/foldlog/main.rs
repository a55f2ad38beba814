//! The `foldlog` command. It is a host like any other, and uses only the library's public API.
//!
//! `proxy` has `serve` and `run`. `replay` and `compact` feed a transcript to a runtime. The other
//! commands work on a store. `history`, with `steps` and `timeline`, folds a log into what `inspect` and the
//! page show.

mod accounts;
mod args;
mod clock;
mod commands;
mod compact;
mod costs;
mod estimate;
mod feed;
mod forget;
mod history;
mod inspect;
mod launch;
mod launchers;
mod log_files;
mod page;
mod proxy;
mod replay;
mod report;
mod rewind;
mod saving;
mod seen;
mod setup;
mod steps;
mod stored;
mod subjects;
mod terminal;
mod timeline;
mod troubles;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use foldlog::store::StoreError;

use self::args::Command;

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;
const NOT_FOUND: u8 = 3;

#[tokio::main]
async fn main() -> ExitCode {
    let command = match Command::try_parse().and_then(Command::checked) {
        Ok(command) => command,
        // These quote the arguments, which may hold anything.
        Err(error) if error.use_stderr() => {
            error.to_string().lines().for_each(terminal::aside);
            return WRONG_USAGE.into();
        }
        Err(help) => help.exit(),
    };
    let error = match run(command).await {
        Ok(status) => return status,
        Err(error) => error,
    };
    format!("error: {error:#}").lines().for_each(terminal::aside);
    match store_error(&error) {
        Some(StoreError::NoStore(_) | StoreError::NoSession) => NOT_FOUND.into(),
        _ => FAILURE.into(),
    }
}

async fn run(command: Command) -> Result<ExitCode> {
    let done = match command {
        Command::Run(args) => return proxy::run(args).await,
        Command::Serve(args) => proxy::serve(args).await,
        Command::Enable(args) => commands::enable::enable(args),
        Command::Disable(args) => commands::enable::disable(args),
        Command::Doctor(args) => return commands::doctor::run(args).await,
        Command::Replay(args) => replay::run(args).await,
        Command::Compact(args) => compact::run(args).await,
        Command::Sessions(args) => accounts::sessions(args).await,
        Command::Inspect(args) => inspect::run(args).await,
        Command::Export(args) => stored::export(args).await,
        Command::Search(args) => stored::search(args).await,
        Command::Verify(args) => stored::verify(args).await,
        Command::Delete(args) => stored::delete(args).await,
        Command::Rewind(args) => rewind::run(args).await,
        Command::Redact(args) => forget::redact(args).await,
        Command::Expire(args) => forget::expire(args).await,
        Command::Fork(args) => stored::fork(args).await,
        Command::Copy(args) => stored::copy(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "foldlog", &mut script);
            terminal::print(String::from_utf8(script)?)
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}

fn store_error(error: &anyhow::Error) -> Option<&StoreError> {
    match error.downcast_ref() {
        Some(foldlog::Error::Store(error)) => Some(error),
        _ => error.downcast_ref(),
    }
}
