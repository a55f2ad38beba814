//! Copies of a message with some parts changed. Every other byte stays as it was.

use super::{Block, Message, Part, form, text_block};
use crate::model::{Api, Role};

/// A piece of a message that can be changed by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Piece {
    /// Its own text and media.
    Body,
    Reasoning,
    /// The arguments of its nth call, or the content of its nth result.
    Tool(usize),
}

/// What becomes of one part of a message, or of one block of a result.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Change {
    #[default]
    Keep,
    /// Leaves out a block or reasoning. Calls and results always stay, because they are paired.
    Drop,
    /// Replaces a block, a call's arguments or a result's whole content. Reasoning that is signed or
    /// encrypted cannot be replaced, and is left out.
    Text(String),
    /// Changes each block of a result.
    Blocks(Vec<Change>),
}

/// The changes to a list of parts or blocks, to be taken in their order.
pub(crate) struct Changes {
    listed: std::vec::IntoIter<Change>,
    /// The change to all that follows those listed.
    rest: Change,
}

impl Changes {
    pub(super) fn next(&mut self) -> Change {
        self.listed.next().unwrap_or_else(|| self.rest.clone())
    }
}

impl Change {
    /// What this change to a result does to its blocks, if anything.
    pub(super) fn into_blocks(self) -> Option<Changes> {
        match self {
            Self::Keep | Self::Drop => None,
            Self::Text(_) => Some(Changes { listed: vec![self].into_iter(), rest: Self::Drop }),
            Self::Blocks(changes) => Some(Changes { listed: changes.into_iter(), rest: Self::Keep }),
        }
    }
}

impl Message {
    /// A copy with one change to each of [`parts`](Self::parts), made in a single pass.
    pub(crate) fn edited(&self, changes: Vec<Change>) -> Self {
        let changes = Changes { listed: changes.into_iter(), rest: Change::Keep };
        Self::from_raw(self.form().edit(self, changes)).expect("an edit keeps a message valid")
    }

    /// A copy with the change that `change` gives for each part, which is told the piece that it is in.
    pub(crate) fn edit_parts(&self, mut change: impl FnMut(Piece, &Part) -> Change) -> Self {
        let mut tools = 0..;
        let mut piece_of = |part: &Part| match part {
            Part::Block(_) => Piece::Body,
            Part::Reasoning { .. } => Piece::Reasoning,
            Part::Call(_) | Part::Result { .. } => Piece::Tool(tools.next().unwrap_or_default()),
        };
        self.edited(self.parts().iter().map(|part| change(piece_of(part), part)).collect())
    }

    /// Changes the blocks of its body or of one result.
    pub(crate) fn edit_blocks(&self, piece: Piece, mut change: impl FnMut(&Block) -> Change) -> Self {
        self.edit_parts(|at, part| match part {
            Part::Block(block) if at == piece => change(block),
            Part::Result { blocks, .. } if at == piece => Change::Blocks(blocks.iter().map(&mut change).collect()),
            _ => Change::Keep,
        })
    }

    /// Leaves out its reasoning, and every signature or id that ties the rest to that.
    pub(crate) fn without_thinking(&self) -> Self {
        let bare = self.edit_parts(|piece, _| if piece == Piece::Reasoning { Change::Drop } else { Change::Keep });
        bare.form().without_signatures(&bare).unwrap_or(bare)
    }

    /// A result of this text, and of `media`, which are blocks of this message.
    pub(crate) fn result_with_media(&self, api: Api, call_id: &str, text: String, media: &[Block]) -> Self {
        let to = form(api);
        let role = if to.rules().media_in_results { Role::Tool } else { Role::User };
        let carried = media.iter().filter_map(|block| self.carry(block, to, role));
        let blocks: Vec<Block> = [Block::Text(text)].into_iter().chain(carried).collect();
        let result = to.write_result(call_id, &blocks, false);
        if to.rules().media_in_results || !blocks.iter().any(Block::is_media) {
            return result;
        }
        // The log keeps the media in the result, and a request has them after it.
        let content: Vec<_> = blocks.iter().map(|block| block.to_json(text_block)).collect();
        Self::built(&result.object().with("content", &content))
    }

    /// Its text and media as a user message, whatever its role.
    pub(crate) fn quoted(&self, label: &str) -> Self {
        let parts = self.parts();
        let shown = parts.iter().filter(|part| !matches!(part, Part::Reasoning { .. } | Part::Block(Block::Media(_))));
        let text = shown.fold(label.to_owned(), |text, part| text + "\n" + &part.to_plain_text());
        let blocks = parts.iter().flat_map(Part::blocks).filter(|block| block.is_media());
        let media: Vec<_> = blocks.filter_map(|block| self.carry(block, self.form(), Role::User)).collect();
        if media.is_empty() {
            return Self::user(text);
        }
        let parts: Vec<_> = [Block::Text(text)].into_iter().chain(media).map(Part::Block).collect();
        self.form().write(Role::User, &parts)
    }
}
