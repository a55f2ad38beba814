//! From the records of one agent to its messages: rewound branches go, and pieces are joined.

use std::collections::HashSet;

use serde_json::value::RawValue;

use super::record::{MessagePiece, Record, RecordOrigin};
use crate::{
    model::{
        MessageError, Role,
        json::{self, Object},
    },
    replay::transcript::{
        Transcript, TranscriptError,
        left_out::{OWN_SUMMARIES, TAKEN_BACK},
        source::SourceText,
        tree::{Parent, Tree},
    },
    wire::Message,
};

#[derive(Default)]
pub(super) struct Thread<'a> {
    tree: Tree,
    records: Vec<(Record, &'a RawValue)>,
}

/// The pieces that make one message, and the first one's place in the file.
struct MessageDraft<'a> {
    pieces: Vec<MessagePiece>,
    place: &'a RawValue,
}

impl<'a> Thread<'a> {
    pub(super) fn push(&mut self, record: &Object, content: Record, place: &'a RawValue) {
        let id = record.string("uuid");
        // A resumed or forked session may log its history a second time.
        let is_repeat = id.as_ref().is_some_and(|id| self.tree.has(id));
        let is_outside_tree = id.is_none() && matches!(content, Record::Nothing);
        if !is_repeat && !is_outside_tree {
            self.tree.push(id, parent(record));
            self.records.push((content, place));
        }
    }

    /// How many of its records are messages.
    pub(super) fn messages(&self) -> usize {
        self.pieces().filter(|(_, piece)| matches!(piece.origin, RecordOrigin::Message | RecordOrigin::Summary)).count()
    }

    pub(super) fn write(self, source: SourceText, transcript: &mut Transcript) -> Result<(), TranscriptError> {
        for MessageDraft { pieces, place } in self.drafts(transcript) {
            let message = join(&pieces).map_err(|error| source.fault(place, error))?;
            if let Some(model) = &pieces[0].model {
                transcript.model = Some(model.clone());
            }
            let entry = transcript.push(message, pieces[0].injected);
            entry.time_ms = pieces[0].time_ms;
            // Only a reply's last record has counted all its output.
            entry.usage = pieces.iter().rev().find_map(|piece| piece.usage);
        }
        Ok(())
    }

    fn drafts(self, transcript: &mut Transcript) -> Vec<MessageDraft<'a>> {
        let live = self.live();
        let logs_queued_commands = self.pieces().any(|(_, piece)| piece.origin == RecordOrigin::QueuedCommand);
        let mut drafts: Vec<MessageDraft> = Vec::new();
        // Results can be logged between the blocks of a reply.
        let mut latest_reply: Option<usize> = None;
        for ((record, place), is_live) in self.records.into_iter().zip(live) {
            let piece = match record {
                Record::Said(piece) => piece,
                Record::LeftOut(what) => {
                    transcript.left_out.add(&what, 1);
                    continue;
                }
                Record::Nothing => continue,
            };
            if piece.origin == RecordOrigin::Queue && logs_queued_commands {
                continue;
            }
            // A summary that opens the log is all there is of the history before it.
            let repeats_history = piece.origin == RecordOrigin::Summary && latest_reply.is_some();
            if repeats_history || !is_live {
                transcript.left_out.add(if repeats_history { OWN_SUMMARIES } else { TAKEN_BACK }, 1);
                continue;
            }
            let role = piece.message.role();
            let continued = match role {
                Role::Assistant => {
                    latest_reply.filter(|at| piece.reply.is_some() && drafts[*at].pieces[0].reply == piece.reply)
                }
                Role::Tool => drafts.len().checked_sub(1).filter(|at| drafts[*at].pieces[0].message.role() == role),
                Role::User | Role::System => None,
            };
            if role == Role::Assistant {
                latest_reply = continued.or(Some(drafts.len()));
            }
            match continued {
                Some(at) => drafts[at].pieces.push(piece),
                None => drafts.push(MessageDraft { pieces: vec![piece], place }),
            }
        }
        drafts
    }

    /// For each record, whether it is still part of the conversation.
    ///
    /// The path to the last message is not enough, because parallel calls and their results branch off it.
    /// A branch was given up only from where it has a prompt, or a reply of which the path has no part.
    fn live(&self) -> Vec<bool> {
        let last = self.pieces().filter(|(_, piece)| piece.origin == RecordOrigin::Message).last();
        let mut live = self.tree.path_to(last.map(|(place, _)| place));
        let on_path = self.pieces().filter(|(place, _)| live[*place]);
        let replies: HashSet<&String> = on_path.filter_map(|(_, piece)| piece.reply.as_ref()).collect();
        for (place, (record, _)) in self.records.iter().enumerate() {
            let starts_branch = match record {
                Record::Said(piece) if piece.origin == RecordOrigin::Message => match piece.message.role() {
                    Role::Assistant => !piece.reply.as_ref().is_some_and(|id| replies.contains(id)),
                    Role::User => !piece.injected,
                    Role::Tool | Role::System => false,
                },
                _ => false,
            };
            let has_live_parent = self.tree.parent(place).is_none_or(|parent| live[parent]);
            live[place] |= has_live_parent && !starts_branch;
        }
        live
    }

    fn pieces(&self) -> impl Iterator<Item = (usize, &MessagePiece)> {
        self.records.iter().enumerate().filter_map(|(place, (record, _))| match record {
            Record::Said(piece) => Some((place, piece)),
            _ => None,
        })
    }
}

fn parent(record: &Object) -> Parent {
    // A compaction starts a new chain, and names the end of the old one apart.
    if let Some(id) = record.string("parentUuid").or_else(|| record.string("logicalParentUuid")) {
        return Parent::Named(id);
    }
    let is_compaction =
        record.string("subtype").as_deref() == Some("compact_boundary") || record.is_true("isCompactSummary");
    if record.has("parentUuid") && !is_compaction { Parent::None } else { Parent::Previous }
}

fn join(pieces: &[MessagePiece]) -> Result<Message, MessageError> {
    if let [whole] = pieces {
        return Ok(whole.message.clone());
    }
    let role = if pieces[0].message.role() == Role::Assistant { "assistant" } else { "user" };
    let blocks: Vec<_> =
        pieces.iter().flat_map(|piece| piece.message.content_blocks()).map(|(block, _)| block).collect();
    Message::parse(json::raw(&Object::default().with("role", role).with("content", &blocks)).get())
}
