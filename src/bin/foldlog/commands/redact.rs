//! `foldlog redact`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, bail};
use clap::Args;
use foldlog::{Redaction, SessionId, limits, store};

use crate::{
    stores::{Location, StoredSession},
    terminal::{self, counted},
};

#[derive(Args)]
pub struct Redact {
    #[command(flatten)]
    location: Location,
    /// Redact only this session
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
}

pub async fn run(Redact { location, session }: Redact) -> Result<()> {
    match session {
        Some(session) => redact_one(StoredSession { location, session }).await,
        None => redact_all(location).await,
    }
}

async fn redact_one(args: StoredSession) -> Result<()> {
    let store = args.writable().await?;
    let done = store::redact(&*store, &args.session, &read_text()?).await;
    report(&[done.with_context(|| format!("cannot redact {}", args.name()))?], &args.name())
}

async fn redact_all(location: Location) -> Result<()> {
    // Opened to read first, so that a slip creates no store.
    location.read().await?;
    let text = read_text()?;
    let outcomes = store::redact_all(&*store::open(&location.store).await?, &text).await.context("cannot redact")?;
    let (mut done, mut failed) = (Vec::new(), 0);
    for (id, outcome) in outcomes {
        match outcome {
            Ok(redaction) => done.push(redaction),
            Err(error) => {
                terminal::stderr(format!("cannot redact session `{id}`: {error}"));
                failed += 1;
            }
        }
    }
    match done.iter().filter(|done| !done.events.is_empty()).count() {
        0 if failed > 0 => {}
        0 => report(&done, "any session")?,
        changed => report(&done, &counted(changed as u64, "session"))?,
    }
    if failed > 0 {
        bail!("the text may still be in {}", counted(failed, "session"));
    }
    Ok(())
}

fn report(done: &[Redaction], sessions: &str) -> Result<()> {
    let total = |count: fn(&Redaction) -> u64| done.iter().map(count).sum::<u64>();
    let (left, events) = (total(|done| done.left), total(|done| done.events.len() as u64));
    if left > 0 {
        let places = counted(left, "place");
        terminal::stderr(format!("It stays in {places}: ids, names, signatures or encoded data that requests need."));
    }
    if events == 0 {
        return terminal::line(format!("Nothing to redact in {sessions}."));
    }
    let places = counted(total(|done| done.replaced), "place");
    terminal::line(format!("Redacted {places} in {} of {sessions}.", counted(events, "event")))?;
    terminal::stderr(format!(
        "Not reached: anything outside {sessions}, such as backups and PostgreSQL's own files, and a paraphrase of it."
    ));
    Ok(())
}

fn read_text() -> Result<String> {
    if io::stdin().is_terminal() {
        terminal::stderr("Enter the text to redact, and then end the input (Ctrl-D).");
    }
    let mut text = Vec::new();
    let read = io::stdin().take(limits::REDACTED_BYTES.max as u64 + 1).read_to_end(&mut text);
    read.context("cannot read the text from standard input")?;
    limits::REDACTED_BYTES.check(text.len()).context("cannot redact so long a text")?;
    String::from_utf8(text).context("the text on standard input is not UTF-8")
}
