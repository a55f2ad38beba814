//! One self-contained page about a session. It has no script: an edit is chosen by following a link to it.

mod chart;
mod wording;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use foldlog::{Item, Node, Rewrite, Seq, SessionId, Usage};
use minijinja::{Environment, UndefinedBehavior, context, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;

use self::chart::Chart;
use crate::{
    history::{Action, Edit, History},
    inspect::label,
    terminal::{brief, counted, thousands},
};

/// Code points of a message's first line, and of what opens under it. Whole messages would make the
/// page as large as the log.
const PREVIEW: usize = 110;
const EXCERPT: usize = 700;

/// Refuses, before any work is done, a path that cannot be written or is one of the command's `inputs`.
pub fn check_destination<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let place = |path: &Path| {
        let new = || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(new)
    };
    let (name, target) = (path.display(), place(path));
    ensure!(target.is_some(), "cannot write {name}: its folder does not exist");
    ensure!(!path.is_dir(), "cannot write {name}: it is a folder");
    ensure!(inputs.into_iter().all(|input| place(input) != target), "the page would overwrite {name}");
    Ok(())
}

pub fn write(path: &Path, id: &SessionId, history: &History) -> Result<()> {
    fs::write(path, render(id, history)?).with_context(|| format!("cannot write {}", path.display()))
}

fn render(id: &SessionId, history: &History) -> Result<String, minijinja::Error> {
    let mut templates = Environment::new();
    templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.add_filter("thousands", thousands);
    templates.add_filter("counted", counted);
    // The name's ending is what turns escaping on.
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("page.css", include_str!("page.css"))?;

    let chart = Chart::of(history);
    let edits: Vec<_> = history.edits.iter().map(|edit| Change::of(edit, history, &chart)).collect();
    let surface: Vec<_> = history.view.surface().iter().map(|node| Row::of(node, None, history)).collect();
    let remedies: Vec<_> = history.remedies.iter().map(|(step, remedy)| (step + 1, wording::remedy(remedy))).collect();
    templates.get_template("page.html")?.render(context! {
        session => id.as_str(),
        route => Serde(history.view.header().map(|header| header.route())),
        status => Serde(history.view.status()),
        messages => history.messages,
        steps => history.steps.len(),
        largest => history.steps.iter().map(|step| step.tokens).max().unwrap_or(0),
        maskings => history.count(Action::Rewrite(Rewrite::Masked)),
        chart => Serde(&chart),
        edits => Serde(edits),
        surface => Serde(surface),
        remedies => Serde(remedies),
    })
}

/// An edit, as the page shows it.
#[derive(Serialize)]
struct Change<'a> {
    seq: Seq,
    action: &'static str,
    /// The step that it came before, from 1.
    step: usize,
    /// Its place across the chart, in percent.
    x: f64,
    why: String,
    error: Option<&'a str>,
    before: u64,
    after: u64,
    uncached: u64,
    left: Vec<Row>,
    left_tokens: u64,
    /// The size of what took their place.
    new_tokens: u64,
    checkpoint: Option<String>,
    /// The model that summarized, unless it was the digest.
    model: Option<&'a str>,
    usage: Option<Usage>,
    millis: Option<u64>,
}

impl<'a> Change<'a> {
    fn of(edit: &'a Edit, history: &History, chart: &Chart) -> Self {
        let new = edit.left.iter().flat_map(|left| &left.copy).chain(&edit.checkpoint);
        let by_model = edit.summary.as_ref().filter(|summary| !summary.digest);
        Self {
            seq: edit.seq,
            action: edit.action.name(),
            step: edit.step + 1,
            x: chart.x(edit.step),
            why: wording::why(edit),
            error: edit.error.as_deref(),
            before: edit.before,
            after: edit.after,
            uncached: edit.uncached,
            left: edit.left.iter().map(|left| Row::of(&left.node, left.copy.as_ref(), history)).collect(),
            left_tokens: edit.left.iter().map(|left| left.node.item.tokens).sum(),
            new_tokens: new.map(|item| item.tokens).sum(),
            checkpoint: edit.checkpoint.as_ref().map(|item| item.message.text()),
            model: by_model.map(|summary| summary.model.as_str()),
            usage: by_model.and_then(|summary| summary.usage),
            millis: edit.millis,
        }
    }
}

/// A message, and any copy that took its place.
#[derive(Serialize)]
struct Row {
    seq: Seq,
    kind: &'static str,
    label: String,
    tools: String,
    preview: String,
    message: Excerpt,
    copy: Option<Excerpt>,
}

#[derive(Serialize)]
struct Excerpt {
    tokens: u64,
    text: String,
    /// Code points that are not shown.
    more: usize,
}

impl Row {
    fn of(node: &Node, copy: Option<&Item>, history: &History) -> Self {
        let message = Excerpt::of(&node.item);
        Self {
            seq: node.original,
            kind: node.source.name(),
            label: label(node),
            tools: brief(&history.tools_of(node).join(", "), PREVIEW),
            preview: brief(&message.text, PREVIEW),
            message,
            copy: copy.map(Excerpt::of),
        }
    }
}

impl Excerpt {
    fn of(item: &Item) -> Self {
        let whole = item.message.to_plain_text();
        let mut letters = whole.chars();
        Self { tokens: item.tokens, text: letters.by_ref().take(EXCERPT).collect(), more: letters.count() }
    }
}
