//! `foldlog search`.

use anyhow::Result;
use clap::Args;
use foldlog::{Error, Seq, SessionId, store};
use serde_json::json;

use crate::{
    args::words,
    stores::{self, Location},
    terminal::{self, brief},
};

#[derive(Args)]
pub struct SearchArgs {
    #[command(flatten)]
    location: Location,
    /// The session's id, or the agent's own id for it [default: all sessions, the latest first]
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Literal text, in any letter case; put -- before one that starts with a dash
    #[arg(value_parser = words)]
    query: String,
    /// Start at this seq
    #[arg(long, value_name = "SEQ", requires = "session")]
    from: Option<Seq>,
    /// Show at most this many messages
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: SearchArgs) -> Result<()> {
    let store = args.location.read().await?;
    let ids = match &args.session {
        Some(name) => vec![stores::find(&*store, Some(name)).await?],
        None => stores::latest_first(&*store).await?.into_iter().map(|session| session.id).collect(),
    };
    let (mut hits, mut next) = (Vec::new(), None);
    for id in &ids {
        let room = args.limit.unwrap_or(usize::MAX) - hits.len();
        let found = match store::search(&*store, id, &args.query, args.from.unwrap_or(0), room).await {
            Err(Error::Store(error)) if args.session.is_none() => stores::if_readable(id, Err(error))?,
            found => Some(found?),
        };
        let Some(found) = found else { continue };
        hits.extend(found.hits.into_iter().map(|hit| (id, hit)));
        next = found.next.map(|seq| (id, seq));
        if next.is_some() {
            break;
        }
    }
    if args.json {
        let hits = hits.iter().map(|(id, hit)| {
            json!({ "session": id, "seq": hit.seq, "source": hit.source.name(), "offset": hit.offset, "excerpt": hit.excerpt })
        });
        let (next_session, next) = next.unzip();
        return terminal::json(
            &json!({ "hits": hits.collect::<Vec<_>>(), "next": next, "next_session": next_session }),
        );
    }
    for in_session in hits.chunk_by(|(one, _), (other, _)| one == other) {
        if args.session.is_none() {
            terminal::line(format!("Session {}", in_session[0].0))?;
        }
        let rows = in_session
            .iter()
            .map(|(_, hit)| [hit.seq.to_string(), hit.source.name().into(), brief(&hit.excerpt, usize::MAX)]);
        terminal::table([">Seq", "Source", "Excerpt"], rows)?;
    }
    match next {
        Some((_, seq)) if args.session.is_some() => {
            terminal::stderr(format!("More messages match; go on with --from {seq}."))
        }
        Some(_) => terminal::stderr("More messages match; raise --limit, or name a --session."),
        None if hits.is_empty() => terminal::stderr("No message matches."),
        None => {}
    }
    Ok(())
}
