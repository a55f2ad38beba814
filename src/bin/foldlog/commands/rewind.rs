//! `foldlog rewind`: puts a stored conversation back to an earlier message.

use anyhow::{Context, Result};
use clap::Args;
use foldlog::{RewindTo, Seq, store};

use crate::{stores::StoredSession, terminal};

#[derive(Args)]
pub struct Rewind {
    #[command(flatten)]
    stored: StoredSession,
    #[command(flatten)]
    point: Point,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Point {
    /// The last message to keep, as `inspect` and `search` number it
    #[arg(long, value_name = "SEQ")]
    to: Option<Seq>,
    /// The first message to discard
    #[arg(long, value_name = "SEQ")]
    before: Option<Seq>,
}

pub async fn run(args: Rewind) -> Result<()> {
    let Rewind { stored, point } = args;
    let to = point.to.map(RewindTo::After).or(point.before.map(RewindTo::Before)).context("give --to or --before")?;
    let name = stored.name();
    let store = stored.writable().await?;
    let rewound = store::rewind(&*store, &stored.session, to).await.context(format!("cannot rewind {name}"))?;
    let end = rewound.last_message.map_or("its start".into(), |seq| format!("message {seq}"));
    match rewound.left {
        Some(left) if rewound.left != rewound.last_message => {
            terminal::line(format!("Rewound {name} to {end}. Return with --to {left}."))
        }
        Some(_) => terminal::line(format!("Nothing to rewind: {name} ends at {end}.")),
        None => terminal::line(format!("Rewound {name} to {end}.")),
    }
}
