//! One self-contained page about a session, and the proxy's list of sessions.
//!
//! The template has the totals and the charts. The script draws a step, an edit or a search from `data`.

mod chart;
mod data;
mod texts;
mod wording;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use foldlog::{Rewrite, SessionId};
use minijinja::{Environment, UndefinedBehavior, context, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;
use sha2::{Digest, Sha256};

use self::{chart::Chart, data::Data, texts::visible};
use crate::{
    costs::Costs,
    history::{Action, History},
    terminal::{brief, counted, thousands},
    troubles,
};

const SCRIPT: &str = include_str!("page.js");
/// The newest troubles and remedies that are listed. `inspect` lists every trouble.
const MOST_LISTED: usize = 200;
/// Code points of a remedy, which may quote a host's error.
const REMEDY: usize = 300;

/// The links of a page that the proxy serves.
#[derive(Serialize)]
pub struct Links {
    pub list: String,
    /// Answers 204 for as long as the log has not grown.
    pub news: String,
}

/// A line of the list of sessions.
#[derive(Serialize)]
pub struct Listed {
    pub id: SessionId,
    pub link: String,
    pub updated: String,
    pub events: u64,
    /// A log that cannot be read has none.
    pub about: Option<About>,
}

#[derive(Serialize)]
pub struct About {
    pub tenant: Option<String>,
    pub model: Option<String>,
    /// The start of the user's latest words.
    pub words: String,
    pub tokens: u64,
}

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

pub fn write(path: &Path, id: &SessionId, history: &History, costs: &Costs) -> Result<()> {
    fs::write(path, render(id, history, costs, None)?).with_context(|| format!("cannot write {}", path.display()))
}

pub fn render(id: &SessionId, history: &History, costs: &Costs, links: Option<Links>) -> Result<String> {
    let troubles = troubles::of(history);
    let remedies = newest(&history.remedies).iter().map(|(step, one)| (step + 1, brief(&wording::remedy(one), REMEDY)));
    // A browser reads CRLF as LF before it checks the hash, and a checkout may have either.
    let script = SCRIPT.replace("\r\n", "\n");
    Ok(templates()?.get_template("page.html")?.render(context! {
        session => id.as_str(),
        links => Serde(links),
        model => history.view.header().map(|header| header.route().model.as_str()),
        status => Serde(history.view.status()),
        messages => history.messages,
        steps => history.steps.len(),
        largest => history.largest_prompt(),
        sent => history.tokens_sent(),
        maskings => history.count(Action::Rewrite(Rewrite::Masked)),
        edits => history.edits.len(),
        chart => Serde(Chart::of_prompts(history)),
        cache_chart => Serde(Chart::of_cache(&costs.steps)),
        outgrown => costs.outgrown(),
        verdict => costs.verdict(),
        tokens => Serde(costs.token_rows()),
        costs => Serde(costs.cost_rows()),
        notes => costs.notes(),
        trouble_count => troubles.len(),
        troubles => Serde(newest(&troubles)),
        remedy_count => history.remedies.len(),
        remedies => Serde(remedies.collect::<Vec<_>>()),
        data => Serde(Data::of(history, costs)?),
        script_hash => BASE64_STANDARD.encode(Sha256::digest(&script)),
        script => script,
    })?)
}

/// `older` links to the sessions that follow these.
pub fn render_list(sessions: &[Listed], total: usize, older: Option<String>) -> Result<String> {
    Ok(templates()?.get_template("list.html")?.render(context! { sessions => Serde(sessions), total, older })?)
}

fn newest<T>(items: &[T]) -> &[T] {
    &items[items.len().saturating_sub(MOST_LISTED)..]
}

fn templates() -> Result<Environment<'static>, minijinja::Error> {
    let mut templates = Environment::new();
    templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.add_filter("thousands", thousands);
    templates.add_filter("counted", counted);
    templates.add_filter("visible", |text: &str| visible(text).into_owned());
    // The name's ending is what turns escaping on.
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("list.html", include_str!("list.html"))?;
    templates.add_template("page.css", include_str!("page.css"))?;
    Ok(templates)
}
