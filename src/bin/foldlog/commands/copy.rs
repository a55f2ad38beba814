//! `foldlog copy`.

use anyhow::{Context, Result};
use clap::{Args, builder::NonEmptyStringValueParser};
use foldlog::store;

use crate::{
    stores::StoredSession,
    terminal::{self, counted},
};

#[derive(Args)]
pub struct Copy {
    #[command(flatten)]
    stored: StoredSession,
    /// The store to copy it to, which is created if need be
    #[arg(long, value_name = "PATH|URL", value_parser = NonEmptyStringValueParser::new())]
    to: String,
}

pub async fn run(args: Copy) -> Result<()> {
    let (from, name) = (args.stored.existing().await?, args.stored.name());
    // Checked first, so that a failure leaves no new store behind.
    store::verify(&*from, &args.stored.session).await.context(format!("cannot copy {name}"))?;
    let to = store::open(&args.to).await?;
    let events = store::copy(&*from, &*to, &args.stored.session).await.context(format!("cannot copy {name}"))?;
    terminal::line(format!("Copied {name}, with {}.", counted(events, "event")))
}
