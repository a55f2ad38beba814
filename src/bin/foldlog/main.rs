//! The `foldlog` command. It is a host like any other, and uses only the library's public API.

mod args;
mod commands;
mod launch;
mod launchers;
mod page_file;
mod server;
mod settings_file;
mod stores;
mod terminal;
mod token;
mod transcript;

use std::process::ExitCode;

use clap::Parser;
use foldlog::store::StoreError;

use self::commands::Command;

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;
const NOT_FOUND: u8 = 3;

/// The work on these threads is mostly counting and compressing. Tokio's 512 would only take more memory in a burst.
const BLOCKING_THREADS: usize = 32;

fn main() -> std::io::Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
    Ok(runtime.block_on(run()))
}

async fn run() -> ExitCode {
    let command = match Command::try_parse().and_then(Command::checked) {
        Ok(command) => command,
        // These quote the arguments, which may hold anything.
        Err(error) if error.use_stderr() => {
            error.to_string().lines().for_each(terminal::stderr);
            return WRONG_USAGE.into();
        }
        Err(help) => help.exit(),
    };
    let error = match command.run().await {
        Ok(status) => return status,
        Err(error) => error,
    };
    format!("error: {error:#}").lines().for_each(terminal::stderr);
    match store_error(&error) {
        Some(StoreError::NoStore(_) | StoreError::NoSession) => NOT_FOUND.into(),
        _ => FAILURE.into(),
    }
}

fn store_error(error: &anyhow::Error) -> Option<&StoreError> {
    match error.downcast_ref() {
        Some(foldlog::Error::Store(error)) => Some(error),
        _ => error.downcast_ref(),
    }
}
