//! `foldlog stats`: what foldlog has cost and saved, by day, project or session.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use clap::{Args, ValueEnum};
use foldlog::{
    SessionId,
    cost::Costs,
    report::{Mode, Overview, Saving},
    store::StoreError,
};
use serde::Serialize;
use serde_json::json;

use crate::{
    args::age,
    stores::{self, Location},
    terminal::{self, brief, thousands},
};

/// Code points of an opening request in the table.
const TITLE_LENGTH: usize = 40;

#[derive(Args)]
pub struct StatsArgs {
    #[command(flatten)]
    location: Location,
    /// What each row adds up
    #[arg(long, ignore_case = true, default_value = "day")]
    by: Grouping,
    /// Count only the calls of this long ago or later, such as 7d or 12h
    #[arg(long, value_name = "AGE", value_parser = age)]
    since: Option<Duration>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grouping {
    Day,
    Project,
    Session,
}

/// What really happened is never added to what would have, nor money to tokens.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TableKind {
    mode: Mode,
    is_in_tokens: bool,
}

#[derive(Default)]
struct Subtotal {
    sessions: BTreeSet<SessionId>,
    title: Option<String>,
    costs: Costs,
}

#[derive(Default)]
struct Table {
    rows: BTreeMap<String, Subtotal>,
    total: Subtotal,
}

pub async fn run(args: StatsArgs) -> Result<()> {
    let tables = add_up(&args).await?;
    if args.json {
        let row = |kind: &TableKind, key: Option<&String>, sum: &Subtotal| {
            let unit = if kind.is_in_tokens { "tokens" } else { "dollars" };
            json!({ "key": key, "mode": kind.mode, "unit": unit, "sessions": sum.sessions.len(), "costs": sum.costs })
        };
        let rows =
            tables.iter().flat_map(|(kind, table)| table.rows.iter().map(|(key, sum)| row(kind, Some(key), sum)));
        let totals = tables.iter().map(|(kind, table)| row(kind, None, &table.total));
        return terminal::json(
            &json!({ "by": args.by, "rows": rows.collect::<Vec<_>>(), "totals": totals.collect::<Vec<_>>() }),
        );
    }
    if tables.is_empty() {
        return terminal::line("No call has been made through foldlog in that time. Start with: foldlog run -- claude");
    }
    for (index, (kind, table)) in tables.iter().enumerate() {
        (index > 0).then_some("").into_iter().chain(kind.mode.caveat()).try_for_each(terminal::line)?;
        let rows = table.rows.iter().map(|(key, sum)| sum.cells(key)).chain([table.total.cells("Total")]);
        let heading = format!("{:?}", args.by);
        terminal::table(
            [&heading, ">Sessions", ">Steps", ">Through foldlog", ">Agent alone", ">Saved", ">", ""],
            rows,
        )?;
        Saving(table.total.costs).caveats().into_iter().try_for_each(terminal::line)?;
    }
    Ok(())
}

async fn add_up(args: &StatsArgs) -> Result<BTreeMap<TableKind, Table>> {
    let mut tables: BTreeMap<TableKind, Table> = BTreeMap::new();
    let store = match args.location.read().await {
        Err(StoreError::NoStore(_)) if args.location.store == stores::default_location() => return Ok(tables),
        store => store?,
    };
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let start_ms = args.since.map_or(0, |age| now.saturating_sub(age).as_millis() as u64);
    for session in stores::latest_first(&*store).await?.into_iter().take_while(|session| session.updated_ms >= start_ms)
    {
        let read = Overview::read_with_calls(&*store, &session.id).await;
        let Some((overview, calls)) = stores::if_readable(&session.id, read)? else { continue };
        for call in calls.into_iter().filter(|call| call.time_ms >= start_ms) {
            let (key, title) = match args.by {
                Grouping::Day => (terminal::local_time(call.time_ms, "%Y-%m-%d"), None),
                Grouping::Project => (overview.project.clone().unwrap_or("(none)".into()), None),
                Grouping::Session => (session.id.to_string(), Some(&overview.title)),
            };
            let table = tables
                .entry(TableKind { mode: overview.mode, is_in_tokens: call.costs.dollars().is_none() })
                .or_default();
            let row =
                table.rows.entry(key).or_insert_with(|| Subtotal { title: title.cloned(), ..Subtotal::default() });
            for sum in [row, &mut table.total] {
                sum.sessions.insert(session.id.clone());
                sum.costs += call.costs;
            }
        }
    }
    Ok(tables)
}

impl Subtotal {
    fn cells(&self, key: &str) -> [String; 8] {
        let saving = Saving(self.costs);
        [
            key.into(),
            thousands(self.sessions.len() as u64),
            thousands(self.costs.steps),
            saving.total(),
            saving.alone(),
            saving.saved(),
            saving.percent(),
            brief(self.title.as_deref().unwrap_or_default(), TITLE_LENGTH),
        ]
    }
}
