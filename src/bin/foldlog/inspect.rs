//! `foldlog inspect`: the meter, the surface and the compactions of a stored session.

use anyhow::{Context, Result};
use foldlog::{SessionId, Settings, Status};
use serde_json::{Value, json};

use crate::{
    accounts,
    args::Inspect,
    costs::Costs,
    history::{Edit, History},
    page, seen,
    terminal::{self, brief, counted, thousands},
    troubles,
};

/// Code points of each message to show.
const PREVIEW: usize = 60;

pub async fn run(args: Inspect) -> Result<()> {
    let id = &args.stored.session;
    let store = args.stored.location.read().await?;
    let history = History::read(&*store, id).await.with_context(|| args.stored.name())?;
    let costs = Costs::of(&history, &Settings::default());
    if let Some(path) = &args.html {
        page::check_destination(path, [args.stored.location.store.as_ref()])?;
        page::write(path, id, &history, &costs)?;
    }
    if let Some(step) = args.step {
        return seen::print(&*store, &args, &history, step).await;
    }
    let bytes = store.size(id).await?;
    if args.json { terminal::json(&as_json(id, &history, &costs, bytes)) } else { print(id, &history, &costs, bytes) }
}

/// A table of edits, which `replay` shows too.
pub fn print_edits(edits: &[Edit]) -> Result<()> {
    let rows = edits.iter().map(|edit| {
        let trigger = edit.action.trigger().map(|trigger| format!(" ({})", trigger.name().replace('_', " ")));
        let outcome = match (&edit.error, &edit.summary) {
            (Some(error), _) => format!("no change: {}", brief(error, PREVIEW)),
            (None, Some(summary)) if summary.digest => "digest built by code".into(),
            (None, Some(summary)) => format!("summary by {}", brief(&summary.model, PREVIEW)),
            (None, None) => String::new(),
        };
        [
            thousands(edit.step as u64 + 1),
            edit.action.name().to_owned() + &trigger.unwrap_or_default(),
            thousands(edit.left.len() as u64),
            thousands(edit.before),
            thousands(edit.after),
            outcome,
        ]
    });
    terminal::table([">Step", "Edit", ">Messages", ">Tokens before", ">after", ""], rows)
}

fn print(id: &SessionId, history: &History, costs: &Costs, bytes: u64) -> Result<()> {
    let status = history.view.status();
    let route = history.view.header().map(|header| header.route());
    let log = [(status.next_seq, "event"), (history.messages, "message"), (history.steps.len() as u64, "step")];
    let known = |tokens: Option<u64>| tokens.map_or("unknown".into(), thousands);
    let rows = [
        ("Session", id.to_string()),
        ("Route", route.map_or("none".into(), |route| format!("{} at {}", route.model, route.provider))),
        ("Log", log.map(|(number, noun)| counted(number, noun)).join(", ")),
        ("Stored", counted(bytes, "byte")),
        ("Meter", meter(&status)),
        ("Never compacted", thousands(status.fixed_tokens)),
        ("Threshold", known(status.threshold)),
        ("Output cap", known(status.max_output)),
        ("Compactions", thousands(status.compactions)),
    ];
    let tenant = history.view.tenant().map(|tenant| ("Tenant", tenant.to_string()));
    let parent = history.view.parent().map(|parent| ("Forked from", parent.to_string()));
    let rows = rows.into_iter().chain(tenant).chain(parent);
    let pins = history.view.pins().map(|(_, pin)| ("Pin", brief(&pin.to_plain_text(), 2 * PREVIEW)));
    terminal::table(["", ""], rows.chain(pins).map(|(name, value)| [name.into(), value]))?;

    terminal::line("")?;
    accounts::print_bill(history.view.bill())?;
    costs.print()?;

    terminal::line("")?;
    terminal::line(format!("Surface: {}", counted(status.nodes as u64, "message")))?;
    let rows = history.view.surface().iter().map(|node| {
        let text = brief(&node.item.message.to_plain_text(), PREVIEW);
        [node.original.to_string(), history.timeline.label(node), thousands(node.item.tokens), text]
    });
    terminal::table([">Seq", "Source", ">Tokens", "Text"], rows)?;

    terminal::line("")?;
    terminal::line(format!("Compactions and other edits: {}", thousands(history.edits.len() as u64)))?;
    if !history.edits.is_empty() {
        print_edits(&history.edits)?;
    }

    let troubles = troubles::of(history);
    if troubles.is_empty() {
        return Ok(());
    }
    terminal::line("")?;
    terminal::line("What went wrong:")?;
    let rows = troubles.into_iter().map(|one| [thousands(one.step as u64), one.what.into(), one.detail]);
    terminal::table([">Step", "What", "Cause"], rows)
}

fn meter(status: &Status) -> String {
    let tokens = thousands(status.tokens);
    status.window.map_or(format!("~{tokens} tokens, in an unknown window"), |window| {
        format!("~{tokens} / {} tokens ({:.1}%)", thousands(window), 100.0 * status.tokens as f64 / window as f64)
    })
}

fn as_json(id: &SessionId, history: &History, costs: &Costs, bytes: u64) -> Value {
    let surface = history.view.surface().iter().map(|node| {
        json!({
            "seq": node.seq,
            "original": node.original,
            "source": node.source.name(),
            "rewrite": node.rewrite,
            "tokens": node.item.tokens,
            "preview": brief(&node.item.message.to_plain_text(), 2 * PREVIEW),
        })
    });
    let edits = |wanted: fn(&Edit) -> bool| -> Value {
        history.edits.iter().filter(|edit| wanted(edit)).map(edit_as_json).collect()
    };
    json!({
        "session": id,
        "route": history.view.header().map(|header| header.route()),
        "tenant": history.view.tenant(),
        "parent": history.view.parent(),
        "bytes": bytes,
        "bill": history.view.bill(),
        "costs": costs,
        "meter": history.view.status(),
        "messages": history.messages,
        "steps": history.steps.len(),
        "pins": history.view.pins().map(|(id, pin)| json!({ "id": id, "text": pin.text() })).collect::<Value>(),
        "surface": surface.collect::<Value>(),
        "compactions": edits(|edit| edit.summary.is_some()),
        "failed_compactions": edits(|edit| edit.action.trigger().is_some() && edit.summary.is_none()),
        "edits": edits(|edit| edit.action.trigger().is_none()),
        "troubles": troubles::of(history),
    })
}

fn edit_as_json(edit: &Edit) -> Value {
    json!({
        "seq": edit.seq,
        "action": edit.action.name(),
        "trigger": edit.action.trigger(),
        "step": edit.step + 1,
        "messages": edit.left.len(),
        "tokens_before": edit.before,
        "tokens_after": edit.after,
        "summary": edit.summary,
        "error": edit.error,
    })
}
