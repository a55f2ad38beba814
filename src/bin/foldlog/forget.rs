//! `foldlog redact` and `foldlog expire`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result};
use foldlog::{limits, store};

use crate::{
    args::{Expire, Stored},
    stored::updated,
    terminal::{self, counted},
};

pub async fn redact(args: Stored) -> Result<()> {
    let store = args.writable().await?;
    let text = read_text().context("cannot read the text from standard input")?;
    let done = store::redact(&*store, &args.session, &text).await;
    let done = done.with_context(|| format!("cannot redact {}", args.name()))?;
    if done.left > 0 {
        let places = counted(done.left, "place");
        terminal::aside(format!("It stays in {places}: ids, names, signatures or encoded data that requests need."));
    }
    if done.events.is_empty() {
        return terminal::line(format!("Nothing to redact in {}.", args.name()));
    }
    let places = counted(done.replaced, "place");
    terminal::line(format!("Redacted {places} in {} of {}.", counted(done.events.len() as u64, "event"), args.name()))?;
    terminal::aside("Not reached: forks, copies, backups, PostgreSQL's own files, and a part or a paraphrase of it.");
    Ok(())
}

fn read_text() -> Result<String> {
    if io::stdin().is_terminal() {
        terminal::aside("Enter the text to redact, and then end the input (Ctrl-D).");
    }
    let mut text = Vec::new();
    io::stdin().take(limits::REDACTED_BYTES.max as u64 + 1).read_to_end(&mut text)?;
    limits::REDACTED_BYTES.check(text.len())?;
    String::from_utf8(text).context("it is not UTF-8")
}

pub async fn expire(args: Expire) -> Result<()> {
    // Opened to read first, so that a slip creates no store.
    let reader = args.location.read().await?;
    let sessions = if args.dry_run {
        store::expired(&*reader, args.older_than).await?
    } else {
        drop(reader);
        store::expire(&*store::open(&args.location.store).await?, args.older_than).await?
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
