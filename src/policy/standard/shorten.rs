//! Cuts the largest pieces of the surface, visibly, until the request fits.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::outline::Outline;
use crate::{
    log::{Item, Rewrite},
    meter::{Context, Sizer, cut},
    model::{
        Estimate, Role, Seq,
        tuning::{meter::MEDIA, shorten::*},
    },
    policy::rewrite::Rewriter,
    wire::{Block, Change, Message, Part, Piece},
};

/// Takes `need` off the surface, so that it fits `room`.
pub(super) struct Shorten {
    pub(super) need: Estimate,
    pub(super) room: Estimate,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// What the model has read, or wrote itself.
    Read,
    /// The user's earlier messages in this turn.
    EarlierRequest,
    /// The user's latest message.
    Request,
    /// The reasoning behind the calls being answered, which some providers require back.
    Reasoning,
    /// Unread results and context, and checkpoints.
    New,
}

/// One piece of one message, and how much of it may stay.
struct Allowance {
    position: usize,
    piece: Piece,
    kind: Kind,
    size: Estimate,
    allowed: Estimate,
}

impl Allowance {
    fn is_request(&self) -> bool {
        matches!(self.kind, Kind::Request | Kind::EarlierRequest)
    }
}

struct Allotment {
    pieces: Vec<Allowance>,
    /// What is still to be freed.
    need: Estimate,
}

impl Allotment {
    /// Frees what it can at no cost to a request of ordinary size.
    fn sparing_the_request(outline: &Outline, need: Estimate, room: Estimate) -> Self {
        let mut this = Self { pieces: pieces(outline), need };
        // If cutting old text is enough by itself, what is new stays whole.
        if this.above(&[Kind::Read], OLD_TEXT_FLOOR) >= need {
            this.cut(&[Kind::Read], OLD_TEXT_FLOOR, need);
        }
        // A request stays for the whole turn, so one that is too large is cut once, and by enough.
        let window = outline.cx.meter.unscale(outline.cx.window_or_zero());
        let spared = REQUEST_ROOM.of(room).max(REQUEST_WINDOW.of(window)).max(FLOOR);
        if this.need > Estimate::ZERO {
            this.cut(&[Kind::EarlierRequest, Kind::Request, Kind::Reasoning], spared, Estimate::MAX);
        }
        let earlier_excess = this.above(&[Kind::EarlierRequest], Estimate::ZERO) - EARLIER_REQUEST_ROOM.of(room);
        this.cut(&[Kind::EarlierRequest], FLOOR, earlier_excess.min(this.need));
        this.cut(&[Kind::Read, Kind::New], FLOOR, this.need);
        this.cut(&[Kind::Reasoning], FLOOR, this.need);
        this
    }

    /// What cutting these pieces down to `level` would free.
    fn above(&self, kinds: &[Kind], level: Estimate) -> Estimate {
        self.pieces.iter().filter(|piece| kinds.contains(&piece.kind)).map(|piece| piece.allowed - level).sum()
    }

    /// Cuts these pieces to the highest level that frees `wanted`, and never below `floor`.
    fn cut(&mut self, kinds: &[Kind], floor: Estimate, wanted: Estimate) {
        if wanted == Estimate::ZERO {
            return;
        }
        let mut level = floor;
        let mut too_high = self.above(kinds, Estimate::ZERO);
        while level + Estimate(1) < too_high {
            let middle = Estimate(level.0.midpoint(too_high.0));
            if self.above(kinds, middle) >= wanted { level = middle } else { too_high = middle }
        }
        self.need -= self.above(kinds, level);
        for piece in self.pieces.iter_mut().filter(|piece| kinds.contains(&piece.kind)) {
            piece.allowed = piece.allowed.min(level);
        }
    }
}

/// Whether there are so many pieces that their markers alone would crowd out a request whose words fit.
pub(super) fn has_too_many_pieces(outline: &Outline, need: Estimate, room: Estimate) -> bool {
    let allotment = Allotment::sparing_the_request(outline, need, room);
    let mut words = Estimate::ZERO;
    let mut images = Estimate::ZERO;
    for piece in allotment.pieces.iter().filter(|piece| piece.is_request()) {
        let parts = outline.nodes()[piece.position].message().parts();
        let media = parts.iter().filter(|part| matches!(part, Part::Block(Block::Media(_)))).count() as u64;
        let without_images = piece.allowed.min(piece.size - MEDIA * media + FLOOR * 2);
        words += without_images;
        images += piece.allowed - without_images;
    }
    allotment.need > images && words + FLOOR * 2 <= room
}

impl Rewriter for Shorten {
    fn kind(&self) -> Rewrite {
        Rewrite::Shortened
    }

    fn copies(&self, cx: Context) -> BTreeMap<usize, Item> {
        let mut allotment = Allotment::sparing_the_request(&Outline::of(cx), self.need, self.room);
        allotment.cut(&[Kind::EarlierRequest], FLOOR, allotment.need);
        allotment.cut(&[Kind::Request], FLOOR, allotment.need);

        let mut pieces = allotment.pieces;
        pieces.retain(|piece| piece.allowed < piece.size);
        let copies = pieces.chunk_by(|one, other| one.position == other.position).filter_map(|pieces| {
            let node = &cx.state.surface[pieces[0].position];
            let parts = node.message().parts();
            let cutter = Cutter { seq: node.original, parts: &parts, sizer: cx.sizer };
            let message = pieces.iter().fold(node.message().clone(), |message, piece| cutter.cut(&message, piece));
            let item = cx.sizer.edited(&node.item, message);
            (item.size() < node.item.size()).then_some((pieces[0].position, item))
        });
        copies.collect()
    }
}

fn pieces(outline: &Outline) -> Vec<Allowance> {
    let state = outline.cx.state;
    let mut pieces = Vec::new();
    for (position, node) in outline.nodes().iter().enumerate().filter(|(_, node)| !state.is_pinned(node)) {
        let is_new = position >= outline.unread;
        for piece in [Piece::Body, Piece::Reasoning].into_iter().chain((0..node.item.tools().len()).map(Piece::Tool)) {
            let kind = match piece {
                Piece::Body if state.user_request.last() == Some(&node.original) => Kind::Request,
                Piece::Body if state.is_user_request(node) => Kind::EarlierRequest,
                Piece::Reasoning if node.thinking_invalid => continue,
                Piece::Reasoning if is_new => Kind::Reasoning,
                _ if node.is_checkpoint() || (is_new && node.role() != Role::Assistant) => Kind::New,
                _ => Kind::Read,
            };
            let size = node.item.piece_size(piece);
            pieces.push(Allowance { position, piece, kind, size, allowed: size });
        }
    }
    pieces
}

/// Cuts the pieces of one message.
struct Cutter<'a> {
    seq: Seq,
    parts: &'a [Part],
    sizer: &'a Sizer,
}

impl Cutter<'_> {
    fn cut(&self, message: &Message, allowance: &Allowance) -> Message {
        let budget = allowance.allowed - FRAME;
        let mut tools = self.parts.iter().filter(|part| part.is_tool());
        match allowance.piece {
            Piece::Reasoning if message.is_signed() => message.without_thinking(),
            Piece::Reasoning => match self.parts.first() {
                Some(Part::Reasoning { text, .. }) => message.with_reasoning(&self.text(text, budget)),
                _ => message.clone(),
            },
            Piece::Body => {
                let own = self.parts.iter().filter(|part| matches!(part, Part::Block(_)));
                self.blocks(message, allowance, own.flat_map(Part::blocks).collect(), budget)
            }
            Piece::Tool(index) => match tools.nth(index) {
                Some(Part::Call(call)) => {
                    let budget = budget - self.sizer.count(&call.name);
                    message.with_arguments(index, &self.arguments(&call.arguments, budget))
                }
                result => self.blocks(message, allowance, result.into_iter().flat_map(Part::blocks).collect(), budget),
            },
        }
    }

    fn marker(&self) -> String {
        format!("[Shortened by the system: recall_read seq {}]", self.seq)
    }

    fn text(&self, text: &str, budget: Estimate) -> String {
        cut::cut_middle(text, budget, &self.marker(), self.sizer)
    }

    /// Joins the text into one block and cuts it. The first images stay, as far as it leaves room.
    fn blocks(&self, message: &Message, allowance: &Allowance, blocks: Vec<&Block>, budget: Estimate) -> Message {
        let (media, texts): (Vec<&Block>, Vec<&Block>) =
            blocks.into_iter().partition(|block| matches!(block, Block::Media(_)));
        let media = media.len() as u64;
        let mut text = texts.iter().map(|block| block.to_plain_text()).collect::<Vec<_>>().join("\n");
        // The user's words come before their images.
        let most_text = if allowance.is_request() { budget } else { TEXT_BESIDE_MEDIA.of(budget) };
        let for_text = self.sizer.count(cut::head(&text, most_text, self.sizer)) + FLOOR;
        let for_image = MEDIA + FRAME;
        let mut staying = ((budget - for_text).0 / for_image.0).min(media);
        if staying < media {
            text += &format!("\n{} [{} of {media} images or files left out]", self.marker(), media - staying);
        }
        let mut text = Some(self.text(&text, budget - for_image * staying));
        message.edit_blocks(allowance.piece, |block| match block {
            Block::Media(_) if staying > 0 => {
                staying -= 1;
                Change::Keep
            }
            _ => text.take().map_or(Change::Drop, Change::Text),
        })
    }

    /// Arguments must stay a JSON object, so the longest field is cut. Failing that, all become one.
    fn arguments(&self, arguments: &str, budget: Estimate) -> Value {
        let first_that_fits = |build: &dyn Fn(Estimate) -> Value| {
            let tries =
                std::iter::successors(Some(budget), |last| (*last > Estimate::ZERO).then(|| NEXT_TRY.of(*last)));
            tries.map(build).find(|value| self.sizer.count(&value.to_string()) <= budget)
        };
        let fields = serde_json::from_str::<serde_json::Map<String, Value>>(arguments).unwrap_or_default();
        let strings = fields.iter().filter_map(|(key, value)| Some((key, value.as_str()?)));
        let longest = strings.max_by_key(|(_, text)| text.len()).filter(|(_, text)| text.len() > arguments.len() / 2);
        let in_place = longest.and_then(|(key, text)| {
            first_that_fits(&|budget| {
                let field = |(name, value): (&String, &Value)| {
                    (name.clone(), if name == key { self.text(text, budget).into() } else { value.clone() })
                };
                fields.iter().map(field).collect()
            })
        });
        in_place
            .or_else(|| first_that_fits(&|budget| json!({ "arguments": self.text(arguments, budget) })))
            .unwrap_or_else(|| json!({ "arguments": self.marker() }))
    }
}
