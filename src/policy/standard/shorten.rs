//! Cuts the largest pieces of the surface, visibly, until the request fits.

use std::collections::{BTreeMap, HashMap};

use super::{arguments, checkpoint, outline::Outline, placeholders::PartEdits};
use crate::{
    log::{Item, Node, Rewrite, Source},
    meter::{Context, cut, guidance},
    model::{
        Estimate, Role, Tokens,
        tuning::{mask::LEAST_ARGUMENTS, meter::MEDIA, shorten::*, words::MARKUP},
    },
    policy::rewrite::Rewriter,
    render::markers::{self, Markers},
    wire::{Block, Change, Message, Part, Piece},
};

/// Takes `need` off the surface, so that it fits `room`.
pub(super) struct Shorten {
    pub(super) need: Estimate,
    pub(super) room: Estimate,
}

#[derive(Clone, Copy, PartialEq)]
enum CutKind {
    /// What the model has read, or wrote itself.
    Read,
    /// The user's messages of earlier turns, the checkpoints that quote them, and system messages.
    Words,
    /// The user's earlier messages in this turn.
    EarlierRequest,
    /// The user's latest message.
    Request,
    /// The reasoning behind the calls being answered, which some providers require back.
    Reasoning,
    /// Unread results and context.
    New,
}

/// One piece of one message, and how much of it may stay.
struct Allowance {
    position: usize,
    piece: Piece,
    kind: CutKind,
    size: Estimate,
    allowed: Estimate,
}

impl Allowance {
    fn is_request(&self) -> bool {
        matches!(self.kind, CutKind::Request | CutKind::EarlierRequest)
    }

    /// Whether this shortening or an earlier one takes anything from it.
    fn is_cut(&self, outline: &Outline) -> bool {
        self.allowed < self.size || outline.nodes()[self.position].rewrite == Some(Rewrite::Shortened)
    }

    /// What it would be allowed with a marker in place of its images.
    fn without_images(&self, outline: &Outline) -> Estimate {
        let parts = outline.nodes()[self.position].message().parts();
        let media = parts.iter().filter(|part| matches!(part, Part::Block(Block::Media(_)))).count() as u64;
        self.allowed.min(self.size - MEDIA * media + FLOOR * 2)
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
        if this.above(&[CutKind::Read], OLD_TEXT_FLOOR) >= need {
            this.cut(&[CutKind::Read], OLD_TEXT_FLOOR, need);
        }
        // A request stays for the whole turn, so one that is too large is cut once, and by enough.
        let window = outline.cx.meter.unscale(outline.cx.window_or_zero());
        let spared = REQUEST_ROOM.of(room).max(REQUEST_WINDOW.of(window)).max(FLOOR);
        if this.need > Estimate::ZERO {
            this.cut(&[CutKind::EarlierRequest, CutKind::Request, CutKind::Reasoning], spared, Estimate::MAX);
        }
        let earlier_excess = this.above(&[CutKind::EarlierRequest], Estimate::ZERO) - EARLIER_REQUEST_ROOM.of(room);
        this.cut(&[CutKind::EarlierRequest], FLOOR, earlier_excess.min(this.need));
        let for_words = size_with_quotes_whole(outline).clamp(WORDS_ROOM.of(room), MOST_WORDS_ROOM.of(room));
        this.cut(&[CutKind::Read, CutKind::New, CutKind::Words], for_words.max(FLOOR), this.need);
        this.cut(&[CutKind::Read, CutKind::New], FLOOR, this.need);
        this.cut(&[CutKind::Reasoning], FLOOR, this.need);
        // More of a paste that cannot stay whole goes before anything that the user said earlier.
        let was_cut = |piece: &Allowance| has_lost_words(&outline.nodes()[piece.position]);
        let is_whole = |piece: &Allowance| piece.size <= piece.allowed.min(room) && !was_cut(piece);
        if this.pieces.iter().any(|piece| piece.kind == CutKind::Request && !is_whole(piece)) {
            this.cut(&[CutKind::Request], CUT_REQUEST_ROOM.of(room).max(FLOOR), this.need);
        }
        this
    }

    /// What cutting these pieces down to `level` would free.
    fn above(&self, kinds: &[CutKind], level: Estimate) -> Estimate {
        self.pieces.iter().filter(|piece| kinds.contains(&piece.kind)).map(|piece| piece.allowed - level).sum()
    }

    /// Cuts these pieces to the highest level that frees `wanted`, and never below `floor`.
    fn cut(&mut self, kinds: &[CutKind], floor: Estimate, wanted: Estimate) {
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

/// Whether an earlier shortening took some of a message's words, and not only its images.
fn has_lost_words(node: &Node) -> bool {
    node.rewrite == Some(Rewrite::Shortened) && markers::shows_cut_words(&node.message().text())
}

/// The size down to which a checkpoint can be cut with no loss to what it quotes.
fn size_with_quotes_whole(outline: &Outline) -> Estimate {
    let quotes = outline.nodes().iter().filter_map(|node| node.item.quotes()).flat_map(|quotes| &quotes.kept);
    quotes.map(|quote| quote.size + MARKUP).sum::<Estimate>() + BESIDE_QUOTES
}

/// What a shortening is to free, when the meter asks for `need` and this step has made `earlier_tries`.
pub(super) fn to_free(cx: Context, need: Estimate, room: Estimate, earlier_tries: u8) -> Estimate {
    // Under a limit on bytes the need is a guess: what is cut may have fewer bytes to a token than the rest.
    if earlier_tries > 0 {
        let factor = if cx.meter.is_overloaded() { BYTES_RETRY_FACTOR.pow(earlier_tries.into()) } else { 1 };
        return need * factor;
    }
    // Unseen tokens go with the images that hold them. Cutting that much text as well would leave nothing.
    let most = cx.meter.surface() - FIRST_CUT_LEAVES.of(room);
    let has_unseen = cx.meter.calibration.unseen.total() > Tokens::ZERO;
    if has_unseen && most > Estimate::ZERO { need.min(most) } else { need }
}

/// Whether there are so many pieces that their markers alone would crowd out a request whose words fit.
pub(super) fn has_too_many_pieces(outline: &Outline, need: Estimate, room: Estimate) -> bool {
    let allotment = Allotment::sparing_the_request(outline, need, room);
    let mut words = Estimate::ZERO;
    let mut images = Estimate::ZERO;
    for piece in allotment.pieces.iter().filter(|piece| piece.is_request()) {
        let without_images = piece.without_images(outline);
        words += without_images;
        images += piece.allowed - without_images;
    }
    let markers = allotment.above(&[CutKind::Read, CutKind::New], Estimate::ZERO);
    let markers_are_the_cause = allotment.need > Estimate::ZERO && markers >= allotment.need;
    (allotment.need > images || markers_are_the_cause) && words + FLOOR * 2 <= room
}

impl Rewriter for Shorten {
    fn kind(&self) -> Rewrite {
        Rewrite::Shortened
    }

    fn copies(&self, cx: Context) -> BTreeMap<usize, Item> {
        let outline = Outline::of(cx);
        let mut allotment = Allotment::sparing_the_request(&outline, self.need, self.room);
        // The images of a request that cannot stay whole go before anything that the user said earlier.
        let request = allotment.pieces.iter().find(|piece| piece.kind == CutKind::Request && piece.is_cut(&outline));
        if let Some(words) = request.map(|piece| piece.without_images(&outline)) {
            allotment.cut(&[CutKind::Request], words, allotment.need);
        }
        // If giving up all earlier words would not keep the request whole, it is cut before them.
        if allotment.need > allotment.above(&[CutKind::Words, CutKind::EarlierRequest], FLOOR) {
            allotment.cut(&[CutKind::Request], CUT_REQUEST_ROOM.of(self.room).max(FLOOR), allotment.need);
        }
        allotment.cut(&[CutKind::Words], FLOOR, allotment.need);
        allotment.cut(&[CutKind::EarlierRequest], FLOOR, allotment.need);
        allotment.cut(&[CutKind::Request], FLOOR, allotment.need);

        let mut pieces = allotment.pieces;
        pieces.retain(|piece| piece.allowed < piece.size);
        let markers = Markers::of(cx.state);
        let mut messages = BTreeMap::new();
        let mut notes = PartEdits::default();
        for pieces in pieces.chunk_by(|one, other| one.position == other.position) {
            let position = pieces[0].position;
            let cutter = Cutter { node: &outline.nodes()[position], markers, cx };
            let tell = |call: usize, note| {
                if let Some(result) = outline.pairing.partners(position)[call] {
                    notes.add_note(result, note);
                }
            };
            messages.insert(position, cutter.cut(pieces, tell));
        }
        let smaller = |(position, message): (usize, Message)| {
            let node = &outline.nodes()[position];
            let item = cx.sizer.edited(&node.item, message);
            (item.size() < node.item.size()).then_some((position, item))
        };
        let mut items: BTreeMap<usize, Item> = messages.into_iter().filter_map(smaller).collect();
        for position in notes.positions() {
            let item = items.get(&position).unwrap_or(&outline.nodes()[position].item);
            items.insert(position, cx.sizer.edited(item, notes.applied(position, &item.message)));
        }
        items
    }
}

fn pieces(outline: &Outline) -> Vec<Allowance> {
    let state = outline.cx.state;
    let mut pieces = Vec::new();
    for (position, node) in outline.nodes().iter().enumerate().filter(|(_, node)| !state.is_pinned(node)) {
        let is_new = position >= outline.unread;
        for piece in [Piece::Body, Piece::Reasoning].into_iter().chain((0..node.item.tools().len()).map(Piece::Tool)) {
            let kind = match piece {
                Piece::Body if state.user_request.last() == Some(&node.original) => CutKind::Request,
                Piece::Body if state.is_user_request(node) => CutKind::EarlierRequest,
                Piece::Reasoning if node.thinking_invalid => continue,
                Piece::Reasoning if is_new => CutKind::Reasoning,
                Piece::Body if node.is_checkpoint() || node.source == Source::User => CutKind::Words,
                Piece::Body if node.role() == Role::System && !is_new => CutKind::Words,
                Piece::Tool(_) if node.role() == Role::Assistant && node.item.piece_size(piece) <= LEAST_ARGUMENTS => {
                    continue;
                }
                _ if is_new && node.role() != Role::Assistant => CutKind::New,
                _ => CutKind::Read,
            };
            let size = node.item.piece_size(piece);
            pieces.push(Allowance { position, piece, kind, size, allowed: size });
        }
    }
    pieces
}

/// Cuts the pieces of one message.
struct Cutter<'a> {
    node: &'a Node,
    markers: Markers,
    cx: Context<'a>,
}

impl Cutter<'_> {
    /// `tell` is given the note for the result of each call that loses arguments.
    fn cut(&self, pieces: &[Allowance], mut tell: impl FnMut(usize, String)) -> Message {
        let message = self.node.message();
        let allowances: HashMap<Piece, &Allowance> = pieces.iter().map(|piece| (piece.piece, piece)).collect();
        let parts = message.parts();
        let own = parts.iter().filter(|part| matches!(part, Part::Block(_))).flat_map(Part::blocks);
        let body = allowances.get(&Piece::Body).map(|allowance| self.blocks(allowance, &own.collect::<Vec<_>>()));
        let mut body = body.unwrap_or_default().into_iter();
        let mut has_reasoning = false;
        message.edit_parts(|piece, part| {
            let Some(allowance) = allowances.get(&piece) else { return Change::Keep };
            match (part, piece) {
                (Part::Block(_), _) => body.next().unwrap_or_default(),
                (Part::Reasoning { .. }, _) if std::mem::replace(&mut has_reasoning, true) => Change::Drop,
                (Part::Reasoning { text, .. }, _) => {
                    Change::Text(self.text(allowance, text, allowance.allowed - FRAME))
                }
                (Part::Call(call), Piece::Tool(index)) => {
                    let share = (allowance.allowed - FRAME).as_f64() / allowance.size.as_f64();
                    let shrunk = arguments::shortened(self.markers, self.node, call, share);
                    if shrunk.arguments.len() >= call.arguments.len() {
                        return Change::Keep;
                    }
                    tell(index, shrunk.note);
                    Change::Text(shrunk.arguments)
                }
                (result, _) => Change::Blocks(self.blocks(allowance, &result.blocks().iter().collect::<Vec<_>>())),
            }
        })
    }

    fn marker(&self, allowance: &Allowance) -> String {
        let whole = self.node.rewrite.is_none().then_some(allowance.size);
        match allowance.piece {
            Piece::Tool(part) => self.markers.shortened_part(whole, self.node, part),
            Piece::Body | Piece::Reasoning => self.markers.shortened(whole, self.node.original),
        }
    }

    fn text(&self, allowance: &Allowance, text: &str, budget: Estimate) -> String {
        let marker = self.marker(allowance);
        if self.node.is_checkpoint() {
            return checkpoint::shortened(self.cx, self.node, text, budget, &marker);
        }
        cut::cut_middle(text, budget, &marker, self.cx.sizer)
    }

    /// The shortest texts of a message that has several, as far as half of `budget` goes. They are taken from it.
    /// A client may put the user's few words beside a long text of its own, and joined they would be lost with it.
    fn short_texts<'b>(&self, blocks: &[&'b Block], budget: &mut Estimate) -> Vec<&'b Block> {
        let sized = |block: &&'b Block| Some((self.cx.sizer.count(block.text()?) + FRAME, *block));
        let mut texts: Vec<_> = blocks.iter().filter_map(sized).collect();
        texts.sort_by_key(|(size, _)| *size);
        // The longest is the one to cut.
        texts.pop();
        let least_left = (*budget / 2).max(FLOOR);
        texts.retain(|(size, _)| {
            let fits = *size + least_left <= *budget;
            *budget -= if fits { *size } else { Estimate::ZERO };
            fits
        });
        texts.into_iter().map(|(_, block)| block).collect()
    }

    /// Joins the text into one block and cuts it. The first images stay, as far as it leaves room.
    fn blocks(&self, allowance: &Allowance, blocks: &[&Block]) -> Vec<Change> {
        let mut budget = allowance.allowed - FRAME;
        // A provider's own blocks cannot be cut, and some come in pairs. So all stay or, failing that,
        // those that keep tools loaded. The others become text.
        let size_of = |is_whole: fn(&Block) -> bool| -> Estimate {
            blocks.iter().filter(|block| is_whole(block)).map(|block| self.cx.sizer.count(block.to_plain_text())).sum()
        };
        let choices: [fn(&Block) -> bool; 2] = [|block| matches!(block, Block::Other(_)), guidance::loads_tools];
        let in_result = allowance.piece != Piece::Body;
        let mut choices = choices.into_iter().take(if in_result { 2 } else { 1 });
        let is_opaque = choices.find(|is_whole| size_of(*is_whole) + FLOOR <= budget).unwrap_or(|_| false);
        budget -= size_of(is_opaque);
        let short = if allowance.piece == Piece::Body { self.short_texts(blocks, &mut budget) } else { Vec::new() };
        let is_whole = |block: &Block| is_opaque(block) || short.iter().any(|text| std::ptr::eq(*text, block));

        let media = blocks.iter().filter(|block| block.is_media()).count() as u64;
        let texts = blocks.iter().filter(|block| !block.is_media() && !is_whole(block));
        let mut text = texts.map(|block| block.to_plain_text()).collect::<Vec<_>>().join("\n");
        // The user's words come before their images.
        let has_words = allowance.is_request() || allowance.kind == CutKind::Words;
        let most_text = if has_words { budget } else { TEXT_BESIDE_MEDIA.of(budget) };
        let for_text = self.cx.sizer.count(cut::head(&text, most_text, self.cx.sizer)) + FLOOR;
        let for_image = MEDIA + FRAME;
        let mut staying = ((budget - for_text).0 / for_image.0).min(media);
        if staying < media {
            text += &format!("\n{}", markers::media_cut(&self.marker(allowance), media - staying, media));
        }
        let mut text = Some(self.text(allowance, &text, budget - for_image * staying));
        let change = |block: &&Block| match block {
            Block::Media(_) if staying > 0 => {
                staying -= 1;
                Change::Keep
            }
            _ if is_whole(block) => Change::Keep,
            _ => text.take().map_or(Change::Drop, Change::Text),
        };
        blocks.iter().map(change).collect()
    }
}
