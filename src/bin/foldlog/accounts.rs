//! `foldlog sessions`, and the bill as it and `inspect` show it.

use anyhow::{Context, Result};
use foldlog::{
    Bill, Usage,
    store::{self, Account, SessionInfo, Store, StoreError},
};
use serde::Serialize;

use crate::{
    args::Sessions,
    stored::{list, updated},
    terminal::{self, thousands},
};

const INPUT: &str = ">Input";
const READS: &str = ">Cache reads";
const WRITES: &str = ">Cache writes";
const OUTPUT: &str = ">Output";

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    info: SessionInfo,
    /// A log that cannot be read has none.
    #[serde(flatten)]
    account: Option<Account>,
}

pub async fn sessions(args: Sessions) -> Result<()> {
    let store = args.location.read().await?;
    if args.by_tenant {
        return totals(&*store, args.json).await;
    }
    let mut sessions = Vec::new();
    for info in list(&*store, args.after.as_ref(), args.limit.unwrap_or(usize::MAX)).await? {
        let account = match store::account(&*store, &info.id).await {
            Ok(account) => Some(account),
            // It was deleted after it was listed.
            Err(StoreError::NoSession) => continue,
            Err(error @ (StoreError::Damaged { .. } | StoreError::Newer { .. })) => {
                terminal::aside(format!("session `{}` has no bill: {error}", info.id));
                None
            }
            Err(error) => return Err(error.into()),
        };
        sessions.push(Listed { info, account });
    }
    if args.json {
        return terminal::json(&sessions);
    }
    let headings = ["Session", ">Events", "Updated", "Tenant", ">Bytes", INPUT, READS, WRITES, OUTPUT];
    terminal::table(headings, sessions.into_iter().map(row))
}

fn row(Listed { info, account }: Listed) -> [String; 9] {
    let bytes = account.as_ref().map(|account| thousands(account.bytes)).unwrap_or_default();
    let [input, reads, writes, output] =
        account.as_ref().map(|account| cells(account.bill.total())).unwrap_or_default();
    let tenant = account.and_then(|account| account.tenant).unwrap_or_default();
    [info.id.to_string(), thousands(info.events), updated(&info), tenant, bytes, input, reads, writes, output]
}

async fn totals(store: &dyn Store, json: bool) -> Result<()> {
    let totals = store::totals(store).await.context("cannot add up the bills; `foldlog verify` names a damaged log")?;
    if json {
        return terminal::json(&totals);
    }
    let rows = totals.into_iter().map(|total| {
        let [input, reads, writes, output] = cells(total.bill.total());
        let tenant = total.tenant.unwrap_or_else(|| "(none)".into());
        [tenant, thousands(total.sessions), thousands(total.bytes), input, reads, writes, output]
    });
    terminal::table(["Tenant", ">Sessions", ">Bytes", INPUT, READS, WRITES, OUTPUT], rows)
}

pub fn print_bill(bill: &Bill) -> Result<()> {
    if bill.charges().is_empty() {
        return terminal::line("Bill: no usage was reported");
    }
    terminal::line("Bill, in tokens:")?;
    let rows = bill.charges().iter().map(|charge| {
        let [input, reads, writes, output] = cells(charge.usage);
        let for_an_hour = thousands(charge.usage.hour_cache_write_tokens);
        [charge.purpose.name().replace('_', " "), charge.model.clone(), input, reads, writes, for_an_hour, output]
    });
    terminal::table(["Purpose", "Model", INPUT, READS, WRITES, ">of them for 1 h", OUTPUT], rows)
}

fn cells(usage: Usage) -> [String; 4] {
    [usage.uncached_tokens(), usage.cached_tokens, usage.cache_write_tokens, usage.completion_tokens].map(thousands)
}
