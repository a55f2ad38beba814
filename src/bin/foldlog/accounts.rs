//! `foldlog sessions`, and the bill as it and `inspect` show it.

use anyhow::Result;
use foldlog::{
    Bill, Usage,
    store::{self, Account, SessionInfo, StoreError},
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
    let headings = ["Session", ">Events", "Updated", ">Bytes", INPUT, READS, WRITES, OUTPUT];
    terminal::table(headings, sessions.into_iter().map(row))
}

fn row(Listed { info, account }: Listed) -> [String; 8] {
    let bytes = account.as_ref().map(|account| thousands(account.bytes)).unwrap_or_default();
    let [input, reads, writes, output] =
        account.as_ref().map(|account| cells(account.bill.total())).unwrap_or_default();
    [info.id.to_string(), thousands(info.events), updated(&info), bytes, input, reads, writes, output]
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
