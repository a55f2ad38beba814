//! Pins: text that every request has, word for word and once.

use crate::{
    limits,
    log::{EventKind, State},
    meter::Context,
    model::{Error, Estimate, Seq, Tokens},
    wire::Message,
};

const LABEL: &str = "[Pinned]";

#[cfg(feature = "proxy")]
impl super::SessionView {
    /// The id and the text of each pin that is a text, and not a message.
    pub(crate) fn pinned_texts(&self) -> impl Iterator<Item = (Seq, String)> {
        let texts = self.state().pins.iter().filter(|pin| pin.message.is_none());
        texts.filter_map(|pin| Some((pin.id, pin.item.message.text().strip_prefix(LABEL)?.strip_prefix('\n')?.into())))
    }
}

/// What is to be pinned.
pub(crate) enum Pin {
    Text(String),
    Message(Seq, Message),
}

/// The event that makes the pin, unless it is pinned already, and its id.
pub(super) fn pin(cx: Context, pin: Pin) -> Result<(Vec<EventKind>, Seq), Error> {
    let (message, quoted) = match pin {
        Pin::Text(text) if text.trim().is_empty() => return Err(Error::EmptyText),
        Pin::Text(text) => (None, Message::user(format!("{LABEL}\n{text}"))),
        Pin::Message(seq, message) => (Some(seq), message.quoted(LABEL)),
    };
    let quoted = cx.state.scrubbed(&quoted)?.unwrap_or(quoted);
    limits::MESSAGE_BYTES.check(quoted.json().len())?;
    if let Some(pin) = cx.state.pins.iter().find(|pin| pin.item.message == quoted) {
        return Ok((Vec::new(), pin.id));
    }
    let item = cx.sizer.item(quoted);
    let others: Estimate = cx.state.pins.iter().map(|pin| pin.item.size()).sum();
    let tokens = cx.meter.scale(others + item.size());
    match allowed(cx) {
        Some(allowed) if tokens > allowed => Err(Error::PinsTooLarge { tokens: tokens.0, allowed: allowed.0 }),
        _ => Ok((vec![EventKind::Pin { message, item }], cx.state.next)),
    }
}

pub(super) fn unpin(state: &State, pin: Seq) -> Result<(Vec<EventKind>, ()), Error> {
    if !state.pins.iter().any(|pinned| pinned.id == pin) {
        return Err(Error::UnknownPin(pin));
    }
    Ok((vec![EventKind::Unpin { pin }], ()))
}

/// The pins' share of the window, but never more than half of the room that the header leaves.
fn allowed(cx: Context) -> Option<Tokens> {
    let share = Tokens((cx.meter.window()?.as_f64() * cx.settings.pin_ratio) as u64);
    let beside_header = cx.meter.limit()? - cx.meter.scale(cx.state.lead.size);
    Some(share.min(beside_header / 2))
}
