//! The search behind `recall_search`: all of several words, in any order, and the newest hits first.

use std::{
    collections::{HashMap, VecDeque},
    ops::ControlFlow,
};

use super::{
    SearchArguments,
    folding::folded,
    recall::{Hit, Visitor, is_recall},
};
use crate::{
    limits,
    log::{Event, Source},
    model::{Error, Seq, tuning::recall::*},
    wire::Part,
};

pub(crate) struct ModelSearch {
    /// The whole query and its words, folded, as are `tool` and `path`.
    phrase: String,
    words: Vec<String>,
    tool: Option<String>,
    path: Option<String>,
    before: Seq,
    /// The latest call with each id.
    calls: HashMap<String, SearchCall>,
    /// The newest hits so far, oldest first, each with the tool that it is of.
    pub(super) hits: VecDeque<(Hit, Option<String>)>,
    /// Whether older messages match too.
    pub(super) has_more: bool,
}

struct SearchCall {
    tool: String,
    /// Whether it and its result are searched.
    is_wanted: bool,
}

impl ModelSearch {
    pub(crate) fn new(arguments: &SearchArguments) -> Result<Self, Error> {
        let given = |text: &Option<String>| text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(folded);
        for text in [Some(&arguments.query), arguments.tool.as_ref(), arguments.path.as_ref()].into_iter().flatten() {
            limits::QUERY_BYTES.check(text.len())?;
        }
        let phrase = folded(arguments.query.trim());
        let quoted = phrase.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).filter(|rest| !rest.is_empty());
        let words = match quoted {
            Some(exact) => vec![exact.to_owned()],
            // The last takes the rest as it is, so that a long query costs no more passes.
            None => phrase
                .splitn(MOST_WORDS, char::is_whitespace)
                .filter(|word| !word.is_empty())
                .map(String::from)
                .collect(),
        };
        let search = Self {
            phrase,
            words,
            tool: given(&arguments.tool),
            path: given(&arguments.path),
            before: arguments.before.unwrap_or(Seq::MAX),
            calls: HashMap::new(),
            hits: VecDeque::new(),
            has_more: false,
        };
        if search.words.is_empty() && !search.has_filter() { Err(Error::EmptyText) } else { Ok(search) }
    }

    fn has_filter(&self) -> bool {
        self.tool.is_some() || self.path.is_some()
    }

    /// The byte of the folded text to show: of the whole query if it is there, else of its longest word.
    fn find(&self, text: &str) -> Option<usize> {
        let text = folded(text);
        let places: Vec<_> =
            self.words.iter().map(|word| Some((word.len(), text.find(word)?))).collect::<Option<_>>()?;
        text.find(&self.phrase).or(places.into_iter().max().map(|(_, byte)| byte))
    }

    /// Whether a part is searched, and the tool that it is of.
    fn admit(&mut self, part: &Part) -> (bool, Option<String>) {
        let id = match part {
            Part::Call(call) => {
                let has = |wanted: &Option<String>, text: &dyn Fn() -> String| {
                    wanted.as_ref().is_none_or(|wanted| folded(&text()).contains(wanted))
                };
                let passes = has(&self.tool, &|| call.name.clone()) && has(&self.path, &|| call.readable_arguments());
                self.calls.insert(
                    call.id.clone(),
                    SearchCall { tool: call.name.clone(), is_wanted: passes && !is_recall(call) },
                );
                &call.id
            }
            Part::Result { id, .. } => id,
            Part::Block(_) | Part::Reasoning { .. } => return (!self.has_filter(), None),
        };
        self.calls.get(id).map_or((!self.has_filter(), None), |call| (call.is_wanted, Some(call.tool.clone())))
    }
}

impl Visitor for ModelSearch {
    fn visit(&mut self, event: &Event) -> ControlFlow<()> {
        if event.seq >= self.before {
            return ControlFlow::Break(());
        }
        // Checkpoints repeat the log, and would crowd out the messages that they quote.
        let Some((source, message)) =
            event.message().filter(|(source, _)| !matches!(source, Source::Checkpoint { .. }))
        else {
            return ControlFlow::Continue(());
        };
        // Where each part begins in the message's plain text.
        let mut start = 0;
        let mut found = None;
        for part in message.parts_for_model() {
            let (is_wanted, tool) = self.admit(&part);
            let text = part.to_plain_text();
            if text.is_empty() || found.is_some() {
                continue;
            }
            if is_wanted && let Some(byte) = self.find(&text) {
                let hit = Hit::at(event.seq, source, &text, byte, &self.phrase);
                found = Some((Hit { offset: start + hit.offset, ..hit }, tool));
            }
            start += text.chars().count() + 1;
        }
        self.hits.extend(found);
        if self.hits.len() > HITS {
            self.hits.pop_front();
            self.has_more = true;
        }
        ControlFlow::Continue(())
    }
}
