//! Cuts the largest pieces of the surface, visibly, until the request fits.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::survey::Survey;
use crate::{
    log::{Item, State},
    meter::{Sizer, cut, sizer::MEDIA_TOKENS},
    model::{Role, Seq},
    wire::{Block, Change, Message, Part, Piece},
};

/// The least that is left of a piece: the marker and its frame.
const FLOOR: u64 = 32;
/// What a cut piece costs beyond its text, with a little to spare.
const FRAME: u64 = 10;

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

struct Share {
    position: usize,
    piece: Piece,
    kind: Kind,
    tokens: u64,
    allowed: u64,
}

impl Share {
    fn is_request(&self) -> bool {
        matches!(self.kind, Kind::Request | Kind::EarlierRequest)
    }
}

/// How much of each piece may stay.
struct Allotment {
    shares: Vec<Share>,
    /// What is still to be freed.
    need: u64,
}

impl Allotment {
    /// Frees what it can at no cost to a request of ordinary size.
    fn sparing_the_request(survey: &Survey, need: u64, room: u64) -> Self {
        let mut this = Self { shares: shares(survey), need };
        // Old text is not worth cutting to spare what is new, if that must be cut all the same.
        if this.above(&[Kind::Read], 4 * FLOOR) >= need {
            this.cut(&[Kind::Read], 4 * FLOOR, need);
        }
        // A request stays for the whole turn, so it is cut once and by enough. It is spared up to half the
        // room, and in a crowded window up to somewhat over a quarter of the window.
        let spared = (room / 2).max(survey.state.unscale(survey.state.window().unwrap_or(0)) / 7 * 2).max(FLOOR);
        if this.need > 0 {
            this.cut(&[Kind::EarlierRequest, Kind::Request, Kind::Reasoning], spared, u64::MAX);
        }
        // A turn that is steered again and again must not crowd out its own results.
        this.cut(
            &[Kind::EarlierRequest],
            FLOOR,
            this.above(&[Kind::EarlierRequest], 0).saturating_sub(room / 4).min(this.need),
        );
        this.cut(&[Kind::Read, Kind::New], FLOOR, this.need);
        this.cut(&[Kind::Reasoning], FLOOR, this.need);
        this
    }

    /// What cutting these pieces down to `level` would free.
    fn above(&self, kinds: &[Kind], level: u64) -> u64 {
        self.shares
            .iter()
            .filter(|share| kinds.contains(&share.kind))
            .map(|share| share.allowed.saturating_sub(level))
            .sum()
    }

    /// Cuts these pieces to the highest level that frees `wanted`, and never below `floor`.
    fn cut(&mut self, kinds: &[Kind], floor: u64, wanted: u64) {
        if wanted == 0 {
            return;
        }
        let (mut level, mut too_high) = (floor, self.above(kinds, 0));
        while level + 1 < too_high {
            let middle = level.midpoint(too_high);
            if self.above(kinds, middle) >= wanted { level = middle } else { too_high = middle }
        }
        self.need = self.need.saturating_sub(self.above(kinds, level));
        for share in self.shares.iter_mut().filter(|share| kinds.contains(&share.kind)) {
            share.allowed = share.allowed.min(level);
        }
    }
}

/// Whether there are so many pieces that their markers alone would crowd out a request whose words fit.
pub(crate) fn is_hopeless(survey: &Survey, need: u64, room: u64) -> bool {
    let allotment = Allotment::sparing_the_request(survey, need, room);
    let (mut words, mut images) = (0, 0);
    for share in allotment.shares.iter().filter(|share| share.is_request()) {
        let parts = survey.nodes()[share.position].message().parts();
        let media = parts.iter().filter(|part| matches!(part, Part::Block(Block::Media(_)))).count() as u64;
        let without_images = share.allowed.min(share.tokens.saturating_sub(media * MEDIA_TOKENS) + 2 * FLOOR);
        (words, images) = (words + without_images, images + share.allowed - without_images);
    }
    allotment.need > images && words + 2 * FLOOR <= room
}

/// Copies of the nodes that must be cut for the surface to lose `need` of its tokens and fit `room`.
pub(crate) fn to_fit(state: &State, need: u64, room: u64, sizer: &Sizer) -> BTreeMap<usize, Item> {
    let mut allotment = Allotment::sparing_the_request(&Survey::of(state), need, room);
    allotment.cut(&[Kind::EarlierRequest], FLOOR, allotment.need);
    allotment.cut(&[Kind::Request], FLOOR, allotment.need);

    let mut shares = allotment.shares;
    shares.retain(|share| share.allowed < share.tokens);
    let copies = shares.chunk_by(|one, other| one.position == other.position).filter_map(|shares| {
        let node = &state.surface[shares[0].position];
        let parts = node.message().parts();
        let cutter = Cutter { seq: node.original, parts: &parts, sizer };
        let message = shares.iter().fold(node.message().clone(), |message, share| cutter.cut(&message, share));
        let item = sizer.edited(&node.item, message);
        (item.tokens < node.item.tokens).then_some((shares[0].position, item))
    });
    copies.collect()
}

fn shares(survey: &Survey) -> Vec<Share> {
    let (state, mut shares) = (survey.state, Vec::new());
    for (position, node) in survey.nodes().iter().enumerate().filter(|(_, node)| !state.is_pinned(node)) {
        let is_new = position >= survey.newest;
        for piece in [Piece::Body, Piece::Reasoning].into_iter().chain((0..node.item.tools().len()).map(Piece::Tool)) {
            let kind = match piece {
                Piece::Body if state.request.last() == Some(&node.original) => Kind::Request,
                Piece::Body if state.is_request(node) => Kind::EarlierRequest,
                Piece::Reasoning if node.thinking_invalid => continue,
                Piece::Reasoning if is_new => Kind::Reasoning,
                _ if node.summary.is_some() || (is_new && node.role() != Role::Assistant) => Kind::New,
                _ => Kind::Read,
            };
            let tokens = node.item.piece_tokens(piece);
            shares.push(Share { position, piece, kind, tokens, allowed: tokens });
        }
    }
    shares
}

struct Cutter<'a> {
    seq: Seq,
    parts: &'a [Part],
    sizer: &'a Sizer,
}

impl Cutter<'_> {
    fn cut(&self, message: &Message, share: &Share) -> Message {
        let tokens = share.allowed.saturating_sub(FRAME);
        let mut tools = self.parts.iter().filter(|part| part.is_tool());
        match share.piece {
            Piece::Reasoning if message.is_signed() => message.without_thinking(),
            Piece::Reasoning => match self.parts.first() {
                Some(Part::Reasoning { text, .. }) => message.with_reasoning(&self.text(text, tokens)),
                _ => message.clone(),
            },
            Piece::Body => {
                let own = self.parts.iter().filter(|part| matches!(part, Part::Block(_)));
                self.blocks(message, share, own.flat_map(Part::blocks).collect(), tokens)
            }
            Piece::Tool(index) => match tools.nth(index) {
                Some(Part::Call(call)) => message.with_arguments(
                    index,
                    &self.arguments(&call.arguments, tokens.saturating_sub(self.sizer.count(&call.name))),
                ),
                result => self.blocks(message, share, result.into_iter().flat_map(Part::blocks).collect(), tokens),
            },
        }
    }

    fn marker(&self) -> String {
        format!("[Shortened by the system: recall_read seq {}]", self.seq)
    }

    fn text(&self, text: &str, tokens: u64) -> String {
        cut::cut_middle(text, tokens, &self.marker(), self.sizer)
    }

    /// Joins the text into one block and cuts it. The first images stay, as far as it leaves room.
    /// The text may take half, and a request's words all that they need.
    fn blocks(&self, message: &Message, share: &Share, blocks: Vec<&Block>, tokens: u64) -> Message {
        let (media, texts): (Vec<&Block>, Vec<&Block>) =
            blocks.into_iter().partition(|block| matches!(block, Block::Media(_)));
        let mut text = texts.iter().map(|block| block.to_plain_text()).collect::<Vec<_>>().join("\n");
        let most = if share.is_request() { tokens } else { tokens / 2 };
        let for_text = self.sizer.count(cut::head(&text, most, self.sizer)) + FLOOR;
        let mut staying = (tokens.saturating_sub(for_text) / (MEDIA_TOKENS + FRAME)).min(media.len() as u64);
        if staying < media.len() as u64 {
            text += &format!(
                "\n{} [{} of {} images or files left out]",
                self.marker(),
                media.len() as u64 - staying,
                media.len()
            );
        }
        let mut text = Some(self.text(&text, tokens - staying * (MEDIA_TOKENS + FRAME)));
        message.edit_blocks(share.piece, |block| match block {
            Block::Media(_) if staying > 0 => {
                staying -= 1;
                Change::Keep
            }
            _ => text.take().map_or(Change::Drop, Change::Text),
        })
    }

    /// Arguments must stay a JSON object, so the longest field is cut. Failing that, all become one.
    fn arguments(&self, arguments: &str, tokens: u64) -> Value {
        // Escapes make a string longer as JSON, by an amount that shows only afterwards.
        let fitting = |build: &dyn Fn(u64) -> Value| {
            let tries = std::iter::successors(Some(tokens), |tokens| (*tokens > 0).then_some(tokens / 4 * 3));
            tries.map(build).find(|value| self.sizer.count(&value.to_string()) <= tokens)
        };
        let fields = serde_json::from_str::<serde_json::Map<String, Value>>(arguments).unwrap_or_default();
        let longest =
            fields.iter().filter_map(|(key, value)| Some((key, value.as_str()?))).max_by_key(|(_, text)| text.len());
        let in_place = longest.filter(|(_, text)| text.len() > arguments.len() / 2).and_then(|(key, text)| {
            fitting(&|tokens| {
                let field = |(name, value): (&String, &Value)| {
                    (name.clone(), if name == key { self.text(text, tokens).into() } else { value.clone() })
                };
                fields.iter().map(field).collect()
            })
        });
        in_place
            .or_else(|| fitting(&|tokens| json!({ "arguments": self.text(arguments, tokens) })))
            .unwrap_or_else(|| json!({ "arguments": self.marker() }))
    }
}
