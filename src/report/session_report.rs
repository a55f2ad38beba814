//! One session's meter, bill, surface, edits and failures.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Overview, Saving,
    history::{Action, SessionHistory, SurfaceEdit},
    text::{brief, counted, table, thousands},
    troubles,
};
use crate::{
    log::Rewrite,
    meter::Status,
    model::{Bill, SessionId, StoreError},
    store::Store,
};

/// Code points of each message to show.
const PREVIEW: usize = 60;

/// All that a session's log tells of it. `foldlog inspect`, `foldlog replay` and the page are made from it.
pub struct SessionReport {
    pub(super) id: SessionId,
    pub(super) history: SessionHistory,
    overview: Overview,
    stored_bytes: u64,
}

/// How much was sent and edited in a session, apart from what rewinds took back.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Activity {
    /// The messages that came in.
    pub messages: u64,
    /// The largest prompt, by the provider's count where it gave one and otherwise by the preset's.
    pub max_prompt_tokens: u64,
    /// All prompts together, by the same count.
    pub total_prompt_tokens: u64,
    /// The largest prompt as it was priced, which is the same count under both presets.
    #[serde(skip)]
    pub max_priced_tokens: u64,
    /// The steps whose priced prompt leaves no room for the cap on the reply.
    #[serde(skip)]
    pub steps_over_window: u64,
    /// The compactions that landed.
    pub compactions: u64,
    /// How many of them are digests built by code.
    pub digests: u64,
    /// The compactions that changed nothing.
    pub failed_compactions: u64,
    /// Why the first of those failed.
    pub first_compaction_failure: Option<String>,
    /// Batches of masked messages.
    pub maskings: u64,
    /// Batches of pruned messages.
    pub prunings: u64,
    /// Batches of shortened messages.
    pub shortenings: u64,
}

impl SessionReport {
    /// Reads a session's whole log.
    pub async fn read(store: &dyn Store, id: &SessionId) -> Result<Self, StoreError> {
        let history = SessionHistory::read(store, id).await?;
        Ok(Self { id: id.clone(), overview: history.overview(), history, stored_bytes: store.size(id).await? })
    }

    /// Its title, project and costs.
    pub fn overview(&self) -> &Overview {
        &self.overview
    }

    /// How full its window is.
    pub fn status(&self) -> Status {
        self.history.view().status()
    }

    /// How many steps its conversation has.
    pub fn steps(&self) -> u64 {
        self.history.steps.len() as u64
    }

    /// How much was sent and edited.
    pub fn activity(&self) -> Activity {
        let SessionHistory { steps, edits, messages, .. } = &self.history;
        let count = |wanted: &dyn Fn(&SurfaceEdit) -> bool| edits.iter().filter(|edit| wanted(edit)).count() as u64;
        let rewrites = |rewrite| count(&|edit| edit.action == Action::Rewrite(rewrite));
        Activity {
            messages: *messages,
            max_prompt_tokens: self.history.largest_prompt(),
            total_prompt_tokens: steps.iter().map(|step| step.tokens).fold(0, u64::saturating_add),
            max_priced_tokens: steps.iter().filter_map(|step| step.priced).map(|sent| sent.tokens).max().unwrap_or(0),
            steps_over_window: steps.iter().filter(|step| step.is_over_window()).count() as u64,
            compactions: self.status().compactions,
            digests: count(&|edit| edit.summary.as_ref().is_some_and(|summary| summary.digest)),
            failed_compactions: count(&|edit| edit.error.is_some()),
            first_compaction_failure: edits.iter().find_map(|edit| edit.error.clone()),
            maskings: rewrites(Rewrite::Masked),
            prunings: rewrites(Rewrite::Pruned),
            shortenings: rewrites(Rewrite::Shortened),
        }
    }

    /// A table of the first `most` edits. It is empty if there are none.
    pub fn edits_text(&self, most: usize) -> String {
        let (shown, rest) = self.history.edits.split_at(self.history.edits.len().min(most));
        match (shown.len(), rest.len()) {
            (0, _) => String::new(),
            (_, 0) => edits_table(shown),
            (_, more) => {
                format!("{}and {} more, which --html and inspect show\n", edits_table(shown), thousands(more as u64))
            }
        }
    }

    /// The whole report, for a terminal.
    pub fn to_text(&self) -> String {
        let (history, saving) = (&self.history, Saving(self.overview.costs));
        let surface = history.view().surface().iter().map(|node| {
            let text = brief(&node.item.message.to_plain_text(), PREVIEW);
            [node.original.to_string(), history.timeline.label(node), thousands(node.item.tokens), text]
        });
        let surface = table([">Seq", "Source", ">Tokens", "Text"], surface);
        let mut sections = vec![self.facts(), bill_text(history.view().bill())];
        sections.extend(saving.has_calls().then(|| saving.to_text()));
        sections.push(format!("Surface: {}\n{surface}", counted(self.status().nodes as u64, "message")));
        let edits = thousands(history.edits.len() as u64);
        sections.push(format!("Compactions and other edits: {edits}\n{}", self.edits_text(usize::MAX)));
        let troubles = troubles::of(history);
        if !troubles.is_empty() {
            let rows = troubles.into_iter().map(|one| [thousands(one.step as u64), one.what.into(), one.detail]);
            sections.push(format!("What went wrong:\n{}", table([">Step", "What", "Cause"], rows)));
        }
        sections.join("\n")
    }

    /// The whole report, as one object.
    pub fn to_json(&self) -> Value {
        let (history, view) = (&self.history, self.history.view());
        let surface = view.surface().iter().map(|node| {
            json!({
                "seq": node.seq,
                "original": node.original,
                "source": node.source.name(),
                "rewrite": node.rewrite,
                "tokens": node.item.tokens,
                "preview": brief(&node.item.message.to_plain_text(), 2 * PREVIEW),
            })
        });
        let edits = |wanted: fn(&SurfaceEdit) -> bool| -> Value {
            history.edits.iter().filter(|edit| wanted(edit)).map(edit_as_json).collect()
        };
        let Overview { title, project, agent_id, mode, costs, .. } = &self.overview;
        json!({
            "session": self.id,
            "title": title,
            "project": project,
            "agent_id": agent_id,
            "mode": mode,
            "route": view.header().map(|header| header.route()),
            "tenant": view.tenant(),
            "parent": view.parent(),
            "bytes": self.stored_bytes,
            "bill": view.bill(),
            "costs": costs,
            "meter": view.status(),
            "messages": history.messages,
            "steps": history.steps.len(),
            "pins": view.pins().map(|(id, pin)| json!({ "id": id, "text": pin.text() })).collect::<Value>(),
            "surface": surface.collect::<Value>(),
            "compactions": edits(|edit| edit.summary.is_some()),
            "failed_compactions": edits(|edit| edit.error.is_some() && edit.summary.is_none()),
            "edits": edits(|edit| edit.action.trigger().is_none()),
            "troubles": troubles::of(history),
        })
    }

    fn facts(&self) -> String {
        let (view, status, overview) = (self.history.view(), self.status(), &self.overview);
        let route = view.header().map(|header| header.route());
        let log = [(status.next_seq, "event"), (self.history.messages, "message"), (self.steps(), "step")];
        let known = |tokens: Option<u64>| Some(tokens.map_or("unknown".into(), thousands));
        let rows = [
            ("Session", Some(self.id.to_string())),
            ("Request", Some(brief(&overview.title, 2 * PREVIEW)).filter(|title| !title.is_empty())),
            ("Project", overview.project.clone()),
            ("Agent's id", overview.agent_id.clone()),
            ("Mode", overview.mode.caveat().map(String::from)),
            ("Route", Some(route.map_or("none".into(), |route| format!("{} at {}", route.model, route.provider)))),
            ("Log", Some(log.map(|(number, noun)| counted(number, noun)).join(", "))),
            ("Stored", Some(counted(self.stored_bytes, "byte"))),
            ("Meter", Some(meter(&status))),
            ("Header and pins", Some(thousands(status.fixed_tokens))),
            ("Threshold", known(status.threshold)),
            ("Output cap", known(status.max_output)),
            ("Compactions", Some(thousands(status.compactions))),
            ("Tenant", view.tenant().map(String::from)),
            ("Forked from", view.parent().map(SessionId::to_string)),
        ];
        let pins = view.pins().map(|(_, pin)| ("Pin", Some(brief(&pin.to_plain_text(), 2 * PREVIEW))));
        table(["", ""], rows.into_iter().chain(pins).filter_map(|(name, value)| Some([name.into(), value?])))
    }
}

impl std::fmt::Debug for SessionReport {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "SessionReport({})", self.id)
    }
}

fn edits_table(edits: &[SurfaceEdit]) -> String {
    let rows = edits.iter().map(|edit| {
        let trigger = edit.action.trigger().map(|trigger| format!(" ({})", trigger.name().replace('_', " ")));
        let outcome = match (&edit.error, &edit.summary) {
            (Some(error), _) => format!("no change: {}", brief(error, PREVIEW)),
            (None, Some(summary)) if summary.digest => "digest built by code".into(),
            (None, Some(summary)) => format!("summary by {}", brief(&summary.model, PREVIEW)),
            (None, None) if edit.is_under_way() => "under way".into(),
            (None, None) => String::new(),
        };
        [
            thousands(edit.step as u64 + 1),
            edit.action.name().to_owned() + &trigger.unwrap_or_default(),
            thousands(edit.messages),
            thousands(edit.before),
            thousands(edit.after),
            outcome,
        ]
    });
    table([">Step", "Edit", ">Messages", ">Tokens before", ">after", ""], rows)
}

fn bill_text(bill: &Bill) -> String {
    if bill.charges().is_empty() {
        return "Bill: no usage was reported\n".into();
    }
    let rows = bill.charges().iter().map(|charge| {
        let usage = charge.usage;
        [
            charge.purpose.name().replace('_', " "),
            charge.model.clone(),
            thousands(usage.uncached_tokens()),
            thousands(usage.cached_tokens),
            thousands(usage.cache_write_tokens),
            thousands(usage.hour_cache_write_tokens),
            thousands(usage.completion_tokens),
        ]
    });
    let headings = ["Purpose", "Model", ">Input", ">Cache reads", ">Cache writes", ">of them for 1 h", ">Output"];
    format!("Bill, in tokens:\n{}", table(headings, rows))
}

fn meter(status: &Status) -> String {
    let tokens = thousands(status.tokens);
    status.window.map_or(format!("~{tokens} tokens, in an unknown window"), |window| {
        format!("~{tokens} / {} tokens ({:.1}%)", thousands(window), 100.0 * status.tokens as f64 / window as f64)
    })
}

fn edit_as_json(edit: &SurfaceEdit) -> Value {
    json!({
        "seq": edit.seq,
        "action": edit.action.name(),
        "trigger": edit.action.trigger(),
        "step": edit.step + 1,
        "messages": edit.messages,
        "tokens_before": edit.before,
        "tokens_after": edit.after,
        "summary": edit.summary,
        "error": edit.error,
    })
}
