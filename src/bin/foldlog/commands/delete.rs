//! `foldlog delete`.

use anyhow::{Context, Result};
use foldlog::store;

use crate::{stores::StoredSession, terminal};

pub async fn run(args: StoredSession) -> Result<()> {
    store::delete(&*args.writable().await?, &args.session).await.context(args.name())?;
    terminal::line(format!("Deleted {}.", args.name()))
}
