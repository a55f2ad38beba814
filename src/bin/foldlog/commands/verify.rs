//! `foldlog verify`.

use anyhow::{Context, Result, bail};
use clap::Args;
use foldlog::{
    SessionId,
    store::{self, StoreError},
};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::{
    stores::Location,
    terminal::{self, counted},
};

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    location: Location,
    /// Check only this session
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Verify) -> Result<()> {
    let store = args.location.read().await?;
    let ids = match &args.session {
        Some(id) => vec![id.clone()],
        None => store::sessions(&*store, None).map_ok(|session| session.id).try_collect().await?,
    };
    let (mut sessions, mut events, mut damaged) = (0, 0, Vec::new());
    for id in ids {
        match store::verify(&*store, &id).await {
            Ok(verified) => events += verified.events,
            // It was deleted after it was listed.
            Err(StoreError::NoSession) if args.session.is_none() => continue,
            Err(StoreError::Damaged { seq, reason }) => {
                terminal::stderr(format!("session `{id}` is damaged at seq {seq}: {reason}"));
                damaged.push(json!({ "session": id, "seq": seq, "reason": reason }));
            }
            Err(error) => return Err(error).context(format!("session `{id}`")),
        }
        sessions += 1;
    }
    if args.json {
        terminal::json(&json!({ "sessions": sessions, "events": events, "damaged": damaged }))?;
    } else if sessions == 0 || sessions > damaged.len() as u64 {
        let whole = counted(sessions - damaged.len() as u64, "session");
        terminal::line(format!("Intact: {whole}, with {}.", counted(events, "event")))?;
    }
    if !damaged.is_empty() {
        bail!("damage in {} of {}", damaged.len(), counted(sessions, "session"));
    }
    Ok(())
}
