//! `foldlog fork`.

use anyhow::{Context, Result, anyhow};
use clap::Args;
use foldlog::{Error, Seq, SessionId, store};

use crate::{
    stores::StoredSession,
    terminal::{self, counted},
};

#[derive(Args)]
pub struct ForkArgs {
    #[command(flatten)]
    stored: StoredSession,
    /// The last event to keep
    #[arg(long, value_name = "SEQ")]
    at: Seq,
    /// The new session's id
    #[arg(long, value_name = "ID")]
    to: SessionId,
}

pub async fn run(args: ForkArgs) -> Result<()> {
    let (store, from, to) = (args.stored.writable().await?, args.stored.name(), &args.to);
    let events = store::fork(&*store, &args.stored.session, args.at, to).await;
    let events = events.map_err(|error| match error {
        Error::UnknownSeq(at) => anyhow!("the log ends before seq {at}"),
        error => error.into(),
    });
    let events = events.with_context(|| format!("cannot fork {from} as `{to}`"))?;
    terminal::line(format!("Forked {from} as `{to}`, with {}.", counted(events, "event")))
}
