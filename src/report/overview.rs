//! What tells one session from another in a list.

use std::pin::pin;

use futures_util::TryStreamExt;
use serde::Serialize;

use super::text::brief;
use crate::{
    cost::{CostModel, Costs, PricedCall},
    log::{Event, EventKind, Source},
    model::{Seq, SessionId, StoreError, client_text, text::pattern},
    store::{self, Store},
    wire::{Message, Part},
};

/// Code points of the opening request.
const TITLE_LENGTH: usize = 140;
/// How many of the user's first messages are kept for a title, in case rewinds take the earlier ones back.
const TITLE_CANDIDATES: usize = 8;
/// Agents name their folder in the system prompt, or in an event this near the start.
const OPENING_EVENTS: Seq = 12;

/// A session in brief.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// The start of the user's opening request. It is empty if the user has said nothing.
    pub title: String,
    /// The folder that the agent worked in.
    pub project: Option<String>,
    /// The agent's own id for the conversation.
    pub agent_id: Option<String>,
    /// The latest model.
    pub model: Option<String>,
    /// Whether its folded requests were really sent.
    pub mode: Mode,
    /// The size of the request that would be sent now.
    pub tokens: u64,
    /// What it has cost.
    pub costs: Costs,
}

/// How a session's figures came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Its requests were sent as foldlog made them.
    Live,
    /// The agent's own requests were sent, and the folded ones only priced.
    Shadow,
    /// It is a recorded conversation, and nothing was sent.
    Replay,
}

impl Mode {
    /// What a reader of the session's figures must be told, unless they are of what really happened.
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Live => None,
            Self::Shadow => {
                Some("Shadow mode: the agent's own requests were sent. This is what folding would have done.")
            }
            Self::Replay => Some("A replay: nothing was sent. This is what folding would have done."),
        }
    }
}

impl Overview {
    /// Reads a session's whole log.
    pub async fn read(store: &dyn Store, id: &SessionId) -> Result<Self, StoreError> {
        Ok(OverviewReader::read(store, id).await?.overview())
    }

    /// The same, with each of the session's calls.
    pub async fn read_with_calls(store: &dyn Store, id: &SessionId) -> Result<(Self, Vec<PricedCall>), StoreError> {
        let reader = OverviewReader::read(store, id).await?;
        let calls: Vec<_> = reader.costs.calls().collect();
        Ok((reader.overview_with(calls.iter().map(|call| call.costs).sum()), calls))
    }

    /// Whether each of the words is in the title, the project, the agent's id or `id`, in any letter case.
    pub fn matches(&self, id: &SessionId, words: &str) -> bool {
        let fields = [Some(&*self.title), self.project.as_deref(), self.agent_id.as_deref(), Some(id.as_str())];
        let text = fields.map(Option::unwrap_or_default).join(" ").to_lowercase();
        words.to_lowercase().split_whitespace().all(|word| text.contains(word))
    }
}

#[derive(Default)]
pub(super) struct OverviewReader {
    pub(super) costs: CostModel,
    titles: Vec<(Seq, String)>,
    /// The folder that the agent has told its model of.
    stated_folder: Option<String>,
}

impl OverviewReader {
    async fn read(store: &dyn Store, id: &SessionId) -> Result<Self, StoreError> {
        let (mut reader, mut events) = (Self::default(), pin!(store::events(store, id, 0)));
        while let Some(event) = events.try_next().await? {
            reader.apply(&event)?;
        }
        Ok(reader)
    }

    pub(super) fn apply(&mut self, event: &Event) -> Result<(), StoreError> {
        if self.stated_folder.is_none() && event.seq < OPENING_EVENTS {
            self.stated_folder = match &event.kind {
                EventKind::Header { header, .. } => header.system.iter().find_map(stated_folder),
                EventKind::Message { source: Source::User | Source::Injected, item, .. } => {
                    stated_folder(&item.message)
                }
                _ => None,
            };
        }
        if let EventKind::Message { source: Source::User, item, .. } = &event.kind
            && self.titles.len() < TITLE_CANDIDATES
        {
            self.titles.extend(own_words(&item.message).map(|words| (event.seq, words)));
        }
        self.costs.apply(event)
    }

    pub(super) fn overview(&self) -> Overview {
        self.overview_with(self.costs.total())
    }

    fn overview_with(&self, costs: Costs) -> Overview {
        let (view, origin) = (self.costs.view(), self.costs.origin());
        let title = self.titles.iter().find(|(seq, _)| !view.is_discarded(*seq)).or(self.titles.last());
        Overview {
            title: title.map(|(_, title)| title.clone()).unwrap_or_default(),
            project: origin.project.clone().or_else(|| self.stated_folder.clone()),
            agent_id: origin.agent_id.clone(),
            model: view.header().map(|header| header.route().model.clone()),
            mode: match view.state() {
                state if state.is_shadow() => Mode::Shadow,
                state if state.is_dry_run() => Mode::Replay,
                _ => Mode::Live,
            },
            tokens: view.status().tokens,
            costs,
        }
    }
}

/// The start of what the user has typed in a message, without what the client has put round it.
fn own_words(message: &Message) -> Option<String> {
    let clients = pattern!(
        r"(?s)<system-reminder>.*?</system-reminder>|<session_context>.*?</session_context>",
        r"|<command-message>.*?</command-message>|</?command-[a-z]+>",
    );
    message.parts().iter().find_map(|part| {
        let Part::Block(block) = part else { return None };
        let text = block.text().filter(|text| client_text::kind(text).is_the_users())?;
        Some(brief(&clients.replace_all(text, " "), TITLE_LENGTH)).filter(|words| !words.is_empty())
    })
}

fn stated_folder(message: &Message) -> Option<String> {
    let text = message.text();
    let found = pattern!(r"(?:[Ww]orking directory: |<cwd>)((?:/|[A-Z]:\\)[^\r\n<]{1,300})").captures(&text)?;
    Some(found[1].trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_has_only_the_users_own_words() {
        for (text, title) in [
            ("<system-reminder>\nBe brief.\n</system-reminder>\nFix the\nlexer.", Some("Fix the lexer.")),
            ("<command-name>/fix</command-name>\n<command-args>the lexer</command-args>", Some("/fix the lexer")),
            ("<environment_context><cwd>/app</cwd></environment_context>", None),
        ] {
            assert_eq!(own_words(&Message::user(text)).as_deref(), title);
        }
    }
}
