//! `foldlog sessions`.

use std::pin::pin;

use anyhow::{Context, Result};
use clap::Args;
use foldlog::{
    SessionId,
    report::{Mode, Overview, Saving},
    store::{self, Account, SessionInfo, Store},
};
use futures_util::TryStreamExt;
use serde::Serialize;

use crate::{
    args::words,
    stores::{self, Location},
    terminal::{self, brief, thousands},
};

/// Code points of an opening request in the table.
const TITLE_LENGTH: usize = 50;

#[derive(Args)]
pub struct Sessions {
    #[command(flatten)]
    location: Location,
    /// List only those whose opening request, project or ids have all of these words
    #[arg(long, value_name = "WORDS", value_parser = words)]
    search: Option<String>,
    /// Start after this id
    #[arg(long, value_name = "ID")]
    after: Option<SessionId>,
    /// List at most this many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print one total for each tenant instead
    #[arg(long, conflicts_with_all = ["after", "limit", "search"])]
    by_tenant: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

/// A log that cannot be read has no account and no overview.
#[derive(Serialize)]
struct SessionRow {
    #[serde(flatten)]
    info: SessionInfo,
    #[serde(flatten)]
    account: Option<Account>,
    #[serde(flatten)]
    overview: Option<Overview>,
}

pub async fn run(args: Sessions) -> Result<()> {
    let store = args.location.read().await?;
    if args.by_tenant {
        return print_totals(&*store, args.json).await;
    }
    let (mut rows, mut sessions) = (Vec::new(), pin!(store::sessions(&*store, args.after.clone())));
    while rows.len() < args.limit.unwrap_or(usize::MAX)
        && let Some(info) = sessions.try_next().await?
    {
        let read = async { Ok((store::account(&*store, &info.id).await?, Overview::read(&*store, &info.id).await?)) };
        let (account, overview) = stores::if_readable(&info.id, read.await)?.unzip();
        let has_words = |words: &String| overview.as_ref().is_some_and(|overview| overview.matches(&info.id, words));
        if args.search.as_ref().is_none_or(has_words) {
            rows.push(SessionRow { info, account, overview });
        }
    }
    if args.json {
        return terminal::json(&rows);
    }
    // Pages go by id, so that `--after` can name the last row.
    if args.limit.is_none() && args.after.is_none() {
        rows.sort_by_key(|row| row.info.updated_ms);
    }
    let headings = ["Updated", "Request", "Project", ">Steps", ">Saved", "", "Session", "Agent's id"];
    terminal::table(headings, rows.into_iter().map(cells))
}

fn cells(SessionRow { info, overview, .. }: SessionRow) -> [String; 8] {
    let [title, project, steps, saved, percent, agent_id] = overview.map_or_else(Default::default, |overview| {
        let saving = Saving(overview.costs);
        let mode = match overview.mode {
            Mode::Live => "",
            Mode::Shadow => " in shadow",
            _ => " in replay",
        };
        [
            brief(&overview.title, TITLE_LENGTH),
            overview.project.unwrap_or_default().rsplit(['/', '\\']).next().unwrap_or_default().into(),
            thousands(overview.costs.steps),
            saving.saved(),
            saving.percent() + mode,
            overview.agent_id.unwrap_or_default(),
        ]
    });
    [stores::updated(&info), title, project, steps, saved, percent, info.id.to_string(), agent_id]
}

async fn print_totals(store: &dyn Store, json: bool) -> Result<()> {
    let totals = store::totals(store).await.context("cannot add up the bills; `foldlog verify` names a damaged log")?;
    if json {
        return terminal::json(&totals);
    }
    let rows = totals.into_iter().map(|total| {
        let usage = total.bill.total();
        [
            total.tenant.unwrap_or_else(|| "(none)".into()),
            thousands(total.sessions),
            thousands(total.bytes),
            thousands(usage.uncached_tokens()),
            thousands(usage.cached_tokens),
            thousands(usage.cache_write_tokens),
            thousands(usage.completion_tokens),
        ]
    });
    terminal::table(["Tenant", ">Sessions", ">Bytes", ">Input", ">Cache reads", ">Cache writes", ">Output"], rows)
}
