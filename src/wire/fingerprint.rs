//! What a message says, as a few numbers by which it is compared.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::{Block, Message, Part, cache};
use crate::model::{Role, json};

/// The fields whose values are a tool's own data. Inside them a null or a `cache_control` has a meaning.
const DATA_FIELDS: [&str; 3] = ["input", "args", "response"];
/// The fields that hold either a string or a list of blocks.
const CONTENT_FIELDS: [&str; 2] = ["content", "output"];
const TEXT_TYPES: [&str; 3] = ["text", "input_text", "output_text"];
/// The fields in which providers sign or seal a reply's thinking.
const SIGNATURE_FIELDS: [&str; 4] = ["signature", "thoughtSignature", "thought_signature", "encrypted_content"];
/// The shortest ids that providers draw at random have 22 characters after their prefix.
const LEAST_RANDOM_LENGTH: usize = 20;
/// A counter that is padded to that length has fewer different characters. Random hexadecimal has about 14.
const LEAST_RANDOM_VARIETY: usize = 10;

/// Stands for a message. Two are equal only if their messages say exactly the same.
///
/// It leaves out what cannot alter meaning: cache marks, the order of keys, null fields, a signature's alphabet,
/// and whether a text is a string or one block.
/// White space, names, thinking and every digit count. It is the same in every process, and
/// is not a cryptographic hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    role: Role,
    exact: [u64; 2],
    /// For a reply, what every client keeps of it: its words, and which tools it calls.
    gist: u64,
    /// For a reply, its first random call id and its first random signature or item id. Zero stands for none.
    proofs: [u64; 2],
}

impl Fingerprint {
    /// Stands for a message of this role that is not known, and so equals none.
    pub(crate) fn unknown(role: Role) -> Self {
        Self { role, exact: [0; 2], gist: 0, proofs: [0; 2] }
    }

    /// The role of its message.
    pub fn role(self) -> Role {
        self.role
    }

    pub(crate) fn is_reply(&self) -> bool {
        self.role == Role::Assistant
    }

    /// A number that stays the same when a client writes a reply its own way.
    pub(crate) fn gist(&self) -> u64 {
        self.gist
    }

    /// The long random ids and signatures that it has.
    pub(crate) fn proofs(&self) -> impl Iterator<Item = u64> + use<> {
        self.proofs.into_iter().filter(|proof| *proof != 0)
    }

    /// Whether both hold the same long random id or signature, which cannot be chance.
    pub(crate) fn shares_proof(&self, other: &Self) -> bool {
        self.proofs.iter().zip(other.proofs).any(|(own, other)| *own != 0 && *own == other)
    }

    /// Whether they may be two copies of one reply.
    pub(crate) fn resembles(&self, other: &Self) -> bool {
        let disproves = self.proofs.iter().zip(other.proofs).any(|(own, other)| *own != 0 && other != 0);
        self.is_reply() && other.is_reply() && (self.shares_proof(other) || (self.gist == other.gist && !disproves))
    }

    pub(super) fn of(message: &Message) -> Self {
        let role = message.role();
        let mut walk = Walk::default();
        // A Responses reply of one item is written with a list round it or without.
        for item in json::one_or_many(message.raw()) {
            walk.value(item, Within::Envelope);
        }
        let digest = walk.hash.digest128();
        let exact = [(digest >> 64) as u64, digest as u64];
        if role != Role::Assistant {
            return Self { role, exact, gist: exact[0], proofs: [0; 2] };
        }
        let call = message.call_ids().iter().find(|id| is_random(id)).map(|id| xxh3_64(id.as_bytes()));
        let proofs = [call, walk.signature.or(walk.item_id)].map(Option::unwrap_or_default);
        Self { role, exact, gist: gist(message), proofs }
    }
}

/// Clients join a reply's texts, trim them, drop its thinking and write its arguments anew.
fn gist(reply: &Message) -> u64 {
    let parts = reply.parts();
    let mut hash = Xxh3Default::new();
    let texts = parts.iter().flat_map(Part::blocks).filter_map(Block::text);
    texts.flat_map(str::split_whitespace).for_each(|word| hash.update(word.as_bytes()));
    let calls = parts.iter().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None });
    for (index, call) in calls.enumerate() {
        // Where results are paired with calls by name, a client makes up ids of its own.
        let id = reply.function_name(index).unwrap_or(&call.id);
        hash.update(format!("\0{id}\0{}", call.name).as_bytes());
    }
    hash.digest()
}

/// Whether an id is long and varied enough to have been drawn at random.
pub(crate) fn is_random(id: &str) -> bool {
    id.split('_').filter(|run| run.len() >= LEAST_RANDOM_LENGTH).any(|run| {
        let mut seen = [false; 1 << u8::BITS];
        run.bytes().for_each(|byte| seen[usize::from(byte)] = true);
        seen.into_iter().filter(|seen| *seen).count() >= LEAST_RANDOM_VARIETY
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Envelope,
    Data,
}

/// Hashes JSON. Each value has a tag and a length, so no two run together.
#[derive(Default)]
struct Walk {
    hash: Xxh3Default,
    signature: Option<u64>,
    item_id: Option<u64>,
}

impl Walk {
    fn add(&mut self, tag: u8, bytes: &[u8]) {
        self.hash.update(&[tag]);
        self.hash.update(&(bytes.len() as u64).to_le_bytes());
        self.hash.update(bytes);
    }

    fn value(&mut self, value: &RawValue, within: Within) {
        match value.get().as_bytes().first() {
            Some(b'"') => self.add(b's', json::string_or_json(value).as_bytes()),
            Some(b'[') => {
                self.add(b'[', &[]);
                json::array(value).into_iter().flatten().for_each(|entry| self.value(entry, within));
                self.add(b']', &[]);
            }
            Some(b'{') if let Some(fields) = json::fields(value.get()) => self.object(fields, within),
            // A number counts as it is written, since a float would lose its last digits.
            _ => self.add(b'x', value.get().as_bytes()),
        }
    }

    fn object(&mut self, mut fields: json::Fields, within: Within) {
        if within == Within::Envelope {
            fields.retain(|key, value| counts(key, value));
        }
        fields.sort_unstable_keys();
        self.add(b'{', &[]);
        for (key, value) in fields {
            self.add(b'k', key.as_bytes());
            match key.as_str() {
                _ if within == Within::Data => self.value(value, within),
                key if DATA_FIELDS.contains(&key) => self.value(value, Within::Data),
                key if CONTENT_FIELDS.contains(&key) => self.content(value),
                key => {
                    let respelled = in_standard_base64(key, value);
                    let value = respelled.as_deref().unwrap_or(value);
                    self.note_proof(key, value);
                    self.value(value, within);
                }
            }
        }
        self.add(b'}', &[]);
    }

    /// A list that is one block of text and nothing more counts as its string.
    fn content(&mut self, content: &RawValue) {
        let Some(blocks) = json::array(content) else { return self.value(content, Within::Envelope) };
        let lone_block = if let [only] = blocks[..] { json::fields(only.get()) } else { None };
        if let Some(text) = lone_block.as_ref().and_then(bare_text) {
            return self.value(text, Within::Envelope);
        }
        self.add(b'[', &[]);
        match lone_block {
            Some(fields) => self.object(fields, Within::Envelope),
            None => blocks.into_iter().for_each(|block| self.value(block, Within::Envelope)),
        }
        self.add(b']', &[]);
    }

    fn note_proof(&mut self, key: &str, value: &RawValue) {
        let slot = match key {
            "id" => &mut self.item_id,
            _ if SIGNATURE_FIELDS.contains(&key) => &mut self.signature,
            _ => return,
        };
        *slot = slot.or_else(|| json::string(value).filter(|id| is_random(id)).map(|id| xxh3_64(id.as_bytes())));
    }
}

/// Gemini's signature is bytes, which Google's own SDK sends back in the URL-safe alphabet of base64. The stand-ins
/// that Google documents for a signature are lower-case words, and stay as they are.
fn in_standard_base64(key: &str, value: &RawValue) -> Option<json::Raw> {
    let text = ["thoughtSignature", "thought_signature"].contains(&key).then(|| json::string(value))??;
    text.contains(char::is_uppercase).then(|| json::raw(&text.replace('-', "+").replace('_', "/")))
}

fn counts(key: &str, value: &RawValue) -> bool {
    key != cache::FIELD && value.get() != "null"
}

/// The string of a block that is text and nothing more.
fn bare_text<'a>(block: &json::Fields<'a>) -> Option<&'a RawValue> {
    let is_text = json::string(block.get("type")?).is_some_and(|kind| TEXT_TYPES.contains(&kind.as_str()));
    let fields = block.iter().filter(|(key, value)| counts(key, value)).count();
    block.get("text").copied().filter(|text| is_text && fields == 2 && counts("text", text))
}
