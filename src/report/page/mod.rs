//! One self-contained page about a session, and a list of sessions.
//!
//! The template has the totals and the charts. The script draws a step, an edit or a search from `data`.

mod chart;
mod data;
mod texts;
mod wording;

use base64::{Engine, prelude::BASE64_STANDARD};
use minijinja::{Environment, UndefinedBehavior, Value, context, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;
use sha2::{Digest, Sha256};

use self::{chart::Chart, data::PageData, texts::visible};
use super::{
    Mode, Overview, Saving, SessionReport,
    text::{brief, counted, thousands},
    troubles,
};
use crate::{cost::Costs, model::SessionId};

const PAGE_SCRIPT: &str = include_str!("page.js");
const NEWS_SCRIPT: &str = include_str!("news.js");
/// The newest troubles and remedies that are listed. `inspect` lists every trouble.
const MOST_LISTED: usize = 200;
/// Code points of a remedy, which may quote a host's error.
const REMEDY: usize = 300;

/// A page could not be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot make the page: {0}")]
pub struct PageError(String);

/// The links of a session's page that a server shows.
#[derive(Clone, Debug, Serialize)]
pub struct PageLinks {
    /// The list of sessions.
    pub list: String,
    /// Answers 204 for as long as the log has not grown, and then 200.
    pub news: String,
}

/// A page that lists sessions.
#[derive(Clone, Debug, Default)]
pub struct ListPage {
    /// The sessions to show.
    pub entries: Vec<ListEntry>,
    /// A line that says which sessions those are.
    pub caption: String,
    /// The costs of all that are [live](Mode::Live), also on other pages.
    pub costs: Costs,
    /// The words that were searched for. The form sends them as `q`.
    pub query: String,
    /// What the form sends as `token`.
    pub token: Option<String>,
    /// A link to the sessions that follow these.
    pub older: Option<String>,
    /// Answers 204 for as long as no session has come or gone, and then 200.
    pub news: String,
}

/// One line of a [`ListPage`].
#[derive(Clone, Debug, Serialize)]
pub struct ListEntry {
    /// The session.
    pub id: SessionId,
    /// A link to its page.
    pub link: String,
    /// When it was last used.
    pub updated: String,
    /// A log that cannot be read has none.
    pub overview: Option<Overview>,
}

impl SessionReport {
    /// A page that needs no network, unless it has `links`. It holds the conversation.
    pub fn to_html(&self, links: Option<PageLinks>) -> Result<String, PageError> {
        let (history, overview) = (&self.history, self.overview());
        let (saving, troubles) = (Saving(overview.costs), troubles::of(history));
        let remedies =
            newest(&history.remedies).iter().map(|(step, one)| (step + 1, brief(&wording::remedy(one), REMEDY)));
        let data = PageData::of(history).map_err(|error| PageError(error.to_string()))?;
        let values = context! {
            session => self.id.as_str(),
            overview => Serde(overview),
            caveat => overview.mode.caveat(),
            links => Serde(links),
            activity => Serde(self.activity()),
            steps => history.steps.len(),
            edits => history.edits.len(),
            chart => Serde(Chart::of_prompts(history)),
            cache_chart => Serde(Chart::of_cache(&history.steps)),
            verdict => saving.has_calls().then(|| saving.verdict()),
            tokens => Serde(saving.token_rows()),
            costs => Serde(saving.cost_rows()),
            notes => Serde(saving.notes()),
            trouble_count => troubles.len(),
            troubles => Serde(newest(&troubles)),
            remedy_count => history.remedies.len(),
            remedies => Serde(remedies.collect::<Vec<_>>()),
            data => Serde(data),
            page_script => script(PAGE_SCRIPT),
            news_script => script(NEWS_SCRIPT),
        };
        render("page.html", values)
    }
}

impl ListPage {
    /// The page.
    pub fn to_html(&self) -> Result<String, PageError> {
        let saving_of = |overview: &Overview| match overview.mode {
            Mode::Live => Saving(overview.costs).brief(),
            _ => format!("would have {}", Saving(overview.costs).brief()),
        };
        let entries = self.entries.iter().map(|entry| (entry, entry.overview.as_ref().map(saving_of)));
        let saving = Saving(self.costs);
        let values = context! {
            entries => Serde(entries.collect::<Vec<_>>()),
            caption => self.caption.as_str(),
            verdict => saving.has_calls().then(|| saving.verdict()),
            caveats => Serde(saving.caveats()),
            query => self.query.as_str(),
            token => self.token.as_deref(),
            older => self.older.as_deref(),
            news => self.news.as_str(),
            news_script => script(NEWS_SCRIPT),
        };
        render("list.html", values)
    }
}

/// A script with the hash by which the page's policy allows it.
fn script(source: &str) -> Value {
    // A browser reads CRLF as LF before it checks the hash, and a checkout may have either.
    let text = source.replace("\r\n", "\n");
    context! { hash => BASE64_STANDARD.encode(Sha256::digest(&text)), text => text }
}

fn newest<T>(items: &[T]) -> &[T] {
    &items[items.len().saturating_sub(MOST_LISTED)..]
}

fn render(template: &str, values: Value) -> Result<String, PageError> {
    let page = templates().and_then(|templates| templates.get_template(template)?.render(values));
    page.map_err(|error| PageError(error.to_string()))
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
