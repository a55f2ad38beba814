//! `foldlog delete`.

use anyhow::{Context, Result};
use foldlog::store;

use crate::{
    stores::{self, StoredSession},
    terminal,
};

pub async fn run(args: StoredSession) -> Result<()> {
    let store = args.writable().await?;
    store::delete(&*store, &args.session).await.context(args.name())?;
    stores::erase_remains(&*store).await;
    terminal::line(format!("Deleted {}.", args.name()))
}
