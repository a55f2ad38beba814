//! `foldlog open`.

use anyhow::{Context, Result};

use crate::{server::RunningProxy, terminal};

pub async fn run() -> Result<()> {
    let proxy = RunningProxy::all().into_iter().next();
    let proxy =
        proxy.context("no proxy is running; `foldlog inspect --html FILE` writes the page of a stored session")?;
    terminal::line(proxy.pages_url())?;
    // Other users can see the browser's command line, so the address there works only once.
    if let Err(error) = open::that_detached(proxy.one_time_pages_url().await?) {
        terminal::stderr(format!("No browser could be started ({error}). Open that address in one."));
    }
    Ok(())
}
