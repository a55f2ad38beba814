//! The events that open and close a compaction.

use std::{ops::Range, sync::Arc};

use super::SessionView;
use crate::{
    log::{Compaction, EventKind, Node, Remedy, State, Summarized, Trigger},
    meter::Context,
    model::{Error, Estimate, Seq, SummaryError, tuning::summary::*},
    policy::{
        Policy,
        span::{self, Keep},
    },
    summary::Draft,
};

/// A span that is to be summarized.
#[derive(Clone)]
pub(crate) struct Chosen {
    pub(crate) trigger: Trigger,
    /// The `/compact` command that asked for it.
    pub(crate) command: Option<Seq>,
    /// The session when the span was chosen, which is what its positions refer to.
    pub(crate) then: SessionView,
    pub(crate) span: Range<usize>,
    pub(crate) keep: Keep,
}

pub(crate) struct Committed {
    pub(crate) compaction: Compaction,
    /// What the surface lost, less the checkpoint.
    pub(crate) freed: Estimate,
}

pub(super) fn begin(now: &State, policy: &dyn Policy, chosen: &Chosen) -> Result<(Vec<EventKind>, Seq), Error> {
    if now.lock.is_some() {
        return Err(Error::Busy);
    }
    locate(now, policy, chosen)?;
    Ok((vec![EventKind::CompactionStart { trigger: chosen.trigger, command: chosen.command }], now.next))
}

/// Where the span is now, unless it has changed.
fn locate(now: &State, policy: &dyn Policy, chosen: &Chosen) -> Result<Range<usize>, Error> {
    let then = chosen.then.state();
    now.check_unredacted_since(then.next)?;
    let automatic = chosen.trigger.is_automatic();
    if automatic && now.changed != then.changed && !policy.behaviour().allows_input_while_summarizing {
        return Err(Error::Changed);
    }
    // A step may have had to mask the span meanwhile. The summary saw more than is left, which does no harm.
    let identity = |node: &Node| if automatic { node.original } else { node.seq };
    let nodes = &then.surface[chosen.span.clone()];
    let first = nodes.first().map(identity);
    let start = now.surface.iter().position(|node| Some(identity(node)) == first).ok_or(Error::Changed)?;
    let same = now.surface[start..].iter().take(nodes.len()).map(identity).eq(nodes.iter().map(identity));
    if same { Ok(start..start + nodes.len()) } else { Err(Error::Changed) }
}

/// The summary, the checkpoint and the end, which are stored together.
pub(super) fn commit(
    cx: Context,
    policy: &dyn Policy,
    id: Seq,
    chosen: &Chosen,
    draft: Draft,
    stands_in: bool,
) -> Result<(Vec<EventKind>, Committed), Error> {
    let now = cx.state;
    if now.lock != Some(id) {
        return Err(Error::Changed);
    }
    let span = locate(now, policy, chosen)?;
    let stays = policy.staying(cx, &span, chosen.keep);
    let shadowed_size: Estimate = span::shadowed(now, &stays).map(|node| node.item.size()).sum();

    let is_digest = matches!(draft, Draft::Digest);
    let (blocks, provider, model, usage) = match draft {
        Draft::Written { blocks, provider, model, usage } => (blocks, provider, model, usage),
        Draft::Digest => {
            let digest = policy.digest(cx, &stays, digest_budget(cx, shadowed_size));
            (vec![digest], "foldlog".into(), "digest".into(), None)
        }
    };
    let item = policy.checkpoint(cx, &stays, &blocks);
    // A digest of the whole surface is the last resort. It may be no smaller, since its purpose is to
    // leave one message, which can then be shortened.
    let takes_all = chosen.trigger.is_automatic() && chosen.span.end == chosen.then.surface().len();
    let is_last_resort = takes_all && is_digest;
    // A model's summary is worth more than the digest that stood in for it, as long as the request fits.
    let improves_digest = policy.behaviour().adapts_summaries
        && !is_digest
        && span::shadowed(now, &stays).all(Node::is_digest)
        && cx.meter.surface() - shadowed_size + item.size() <= cx.room_within(cx.meter.limit());
    if shadowed_size == Estimate::ZERO || (item.size() >= shadowed_size && !is_last_resort && !improves_digest) {
        return Err(SummaryError::NotSmaller.into());
    }

    let summary = Arc::new(Summarized {
        compaction: id,
        text: blocks.concat(),
        range: (now.surface[span.start].seq, now.surface[span.end - 1].seq),
        shadowed: span::shadowed(now, &stays).map(|node| node.seq).collect(),
        shadowed_tokens: shadowed_size.0,
        provider,
        model,
        digest: is_digest,
        usage,
        reach: now.surface[span.clone()].iter().map(Node::reach).chain(now.todos.as_ref().map(|(seq, _)| *seq)).max(),
    });
    let freed = shadowed_size - item.size();
    let mut events = Vec::new();
    events.extend(takes_all.then_some(EventKind::Remedy(Remedy::FoldedAll)));
    events.extend(stands_in.then_some(EventKind::Remedy(Remedy::Digest)));
    let summary_seq = now.next + events.len() as Seq;
    events.push(EventKind::CompactionSummary(summary.clone()));
    events.push(EventKind::Checkpoint { compaction: id, command: chosen.command, item });
    let end_seq = now.next + events.len() as Seq;
    events.push(EventKind::CompactionEnd { compaction: id, error: None, charge: None });
    let compaction = Compaction { id, command: chosen.command, trigger: chosen.trigger, summary_seq, end_seq, summary };
    Ok((events, Committed { compaction, freed }))
}

fn digest_budget(cx: Context, shadowed: Estimate) -> Estimate {
    let by_window = cx.meter.window().map_or(Estimate::MAX, |window| cx.meter.unscale(DIGEST_WINDOW.of(window)));
    Estimate(cx.resolved().max_tokens).min(by_window).min(DIGEST_SPAN.of(shadowed))
}
