//! `foldlog expire`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use foldlog::store;

use crate::{
    args::age,
    stores::{self, Location, updated},
    terminal::{self, counted},
};

#[derive(Args)]
pub struct Expire {
    #[command(flatten)]
    location: Location,
    /// The age of a session's last event, such as 30d, 12h or 6months
    #[arg(long, value_name = "AGE", value_parser = age)]
    older_than: Duration,
    /// List the sessions, and delete none
    #[arg(long)]
    dry_run: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Expire) -> Result<()> {
    // Opened to read first, so that a slip creates no store.
    let reader = args.location.read().await?;
    let sessions = if args.dry_run {
        store::expired(&*reader, args.older_than).await?
    } else {
        drop(reader);
        let store = store::open(&args.location.store).await?;
        let deleted = store::expire(&*store, args.older_than).await?;
        if !deleted.is_empty() {
            stores::erase_remains(&*store).await;
        }
        deleted
    };
    if args.json {
        return terminal::json(&sessions);
    }
    if !sessions.is_empty() {
        let rows = sessions.iter().map(|session| [session.id.to_string(), updated(session)]);
        terminal::table(["Session", "Updated"], rows)?;
    }
    let verb = if args.dry_run { "Would delete" } else { "Deleted" };
    terminal::line(format!("{verb} {}.", counted(sessions.len() as u64, "session")))
}
