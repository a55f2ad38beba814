//! The records that close a compaction, and the checkpoint among them.

use std::{ops::Range, sync::Arc};

use super::{Draft, digest};
use crate::{
    log::{Compaction, EventKind, Item, Node, Remedy, State, Summarized, Trigger},
    meter::Sizer,
    model::{Error, Seq, SummaryError, todo},
    policy::{
        Ledger,
        span::{self, Keep},
    },
    settings::Preset,
    wire::{Message, text_block},
};

const OPEN: &str = "<compacted-summary>";
const CLOSE: &str = "</compacted-summary>";
/// As long as the reference's, so that a checkpoint has the same price.
const REFERENCE_PREAMBLE: &str = "The system wrote this checkpoint in place of the earlier part of the conversation, which no longer \
fits. Everything in it is established background that you can rely on. Do not restate it and do not acknowledge it: carry on \
with the work from the messages after it, as if nothing had been taken away.";
const _: () = assert!(REFERENCE_PREAMBLE.len() == 300);

/// A compaction that holds the lock, and the state in which its span was chosen.
#[derive(Clone)]
pub(crate) struct Open {
    pub(crate) id: Seq,
    pub(crate) trigger: Trigger,
    pub(crate) command: Option<Seq>,
    pub(crate) then: Arc<State>,
    pub(crate) span: Range<usize>,
    pub(crate) keep: Keep,
}

impl Open {
    /// Where the span is now, unless it has changed.
    pub(crate) fn locate(&self, now: &State) -> Result<Range<usize>, Error> {
        let automatic = self.trigger.is_automatic();
        if now.preset() == Preset::Reference && automatic && now.changed != self.then.changed {
            return Err(Error::Changed);
        }
        // A step may have had to mask the span meanwhile. The summary saw more, which does no harm.
        let identity = |node: &Node| if automatic { node.original } else { node.seq };
        let nodes = &self.then.surface[self.span.clone()];
        let start = now
            .surface
            .iter()
            .position(|node| nodes.first().map(identity) == Some(identity(node)))
            .ok_or(Error::Changed)?;
        let same = now.surface[start..].iter().take(nodes.len()).map(identity).eq(nodes.iter().map(identity));
        if same { Ok(start..start + nodes.len()) } else { Err(Error::Changed) }
    }

    /// The summary, the checkpoint and the end, which are committed together.
    pub(crate) fn close(
        &self,
        now: &State,
        draft: Draft,
        stands_in: bool,
        sizer: &Sizer,
    ) -> Result<(Vec<EventKind>, Compaction), Error> {
        // A result for a compaction that is no longer the open one is dropped.
        if now.lock != Some(self.id) {
            return Err(Error::Changed);
        }
        let span = self.locate(now)?;
        let stays = span::staying(now, &sizer.settings, &span, self.keep);
        let shadowed = || now.surface.iter().zip(&stays).filter(|(_, stays)| !**stays).map(|(node, _)| node);
        let shadowed_tokens: u64 = shadowed().map(|node| node.item.tokens).sum();

        let is_digest = matches!(draft, Draft::Digest);
        let (blocks, provider, model, usage) = match draft {
            Draft::Written { blocks, provider, model, usage } => (blocks, provider, model, usage),
            Draft::Digest => {
                let most = now
                    .policy(&sizer.settings)
                    .max_tokens
                    .min(now.window().map_or(u64::MAX, |window| now.unscale(window / 16)));
                (
                    vec![digest::write(now, &stays, most.min(shadowed_tokens / 3), sizer)],
                    "foldlog".into(),
                    "digest".into(),
                    None,
                )
            }
        };
        let item = match now.preset() {
            Preset::Reference => {
                let texts = [format!("{REFERENCE_PREAMBLE}\n\n{OPEN}")]
                    .into_iter()
                    .chain(blocks.iter().cloned())
                    .chain([CLOSE.into()]);
                sizer.item(Message::of_blocks(&texts.map(|text| text_block(&text)).collect::<Vec<_>>()))
            }
            Preset::Default => checkpoint(now, &stays, &blocks.concat(), sizer),
        };
        // The last rung folds to be rid of pieces, and shortens afterwards.
        let folds_all = self.trigger.is_automatic() && self.span.end == self.then.surface.len();
        if shadowed_tokens == 0 || (item.tokens >= shadowed_tokens && !(folds_all && is_digest)) {
            return Err(SummaryError::NotSmaller.into());
        }

        let (id, command, trigger) = (self.id, self.command, self.trigger);
        let summary = Arc::new(Summarized {
            compaction: id,
            text: blocks.concat(),
            range: (now.surface[span.start].seq, now.surface[span.end - 1].seq),
            shadowed: shadowed().map(|node| node.seq).collect(),
            shadowed_tokens,
            provider,
            model,
            digest: is_digest,
            usage,
        });
        let rungs = [(folds_all, Remedy::FoldedAll), (stands_in, Remedy::Digest)];
        let mut events: Vec<_> =
            rungs.into_iter().filter(|(used, _)| *used).map(|(_, rung)| EventKind::Remedy(rung)).collect();
        let summary_seq = now.next + events.len() as Seq;
        events.extend([
            EventKind::CompactionSummary(summary.clone()),
            EventKind::Checkpoint { compaction: id, command, item },
            EventKind::CompactionEnd { compaction: id, error: None },
        ]);
        Ok((events, Compaction { id, command, trigger, summary_seq, end_seq: summary_seq + 2, summary }))
    }
}

/// The summary, and what code carries across whatever the summary says: the todo list and the paths.
fn checkpoint(state: &State, stays: &[bool], summary: &str, sizer: &Sizer) -> Item {
    // A model may copy the tags around its reply, and history may quote them. Neither may end the wrapper.
    let summary = summary.trim();
    let bare = summary.strip_prefix(OPEN).and_then(|rest| rest.strip_suffix(CLOSE)).unwrap_or(summary);
    let inert = |text: &str| text.replace(OPEN, "&lt;compacted-summary>").replace(CLOSE, "&lt;/compacted-summary>");
    let mut text = format!(
        "[Earlier history, condensed by the system. It is established background: do not restate or acknowledge it, and do not \
         redo what it says is done. recall_search and recall_read get the original text back.]\n{OPEN}\n{}\n{CLOSE}",
        inert(bare.trim())
    );
    let nodes = |staying: bool| {
        state.surface.iter().zip(stays).filter(move |(_, stays)| **stays == staying).map(|(node, _)| node)
    };
    if let Some((message, items)) = &state.todos
        && !items.is_empty()
        && !nodes(true).any(|node| node.original == *message && node.rewrite.is_none())
    {
        text += &format!("\n[The todo list at that point]\n{}", inert(&todo::to_text(items)));
    }
    let so_far = Message::user(&text);
    let ledger =
        Ledger::of(state, nodes(false), nodes(true).map(Node::message).chain([&so_far]), Ledger::OF_CHECKPOINT, sizer);
    if ledger.paths.is_empty() {
        return sizer.item(so_far);
    }
    let mut item = sizer.item(Message::user(text + "\n" + &ledger.text));
    item.detail_mut().ledger = ledger.paths;
    item
}
