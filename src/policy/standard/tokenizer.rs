//! Counts tokens as OpenAI's `o200k_base` does, and remembers the count of each word.
//!
//! The tokenizer reads about 10 MB a second, but most of a text is words that have come before. So a text is cut
//! where no token can span the cut, and only a word that is not remembered goes to the tokenizer.

use std::{
    hash::BuildHasher,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::quality::RandomState;

/// The tokenizer's pattern exhausts its stack on a long run of white space, so a text is counted in pieces.
const PIECE_BYTES: usize = 16 << 10;
/// This many pieces are 8 MB, which no window holds. Of a longer text, only so many are counted, evenly spread.
const MOST_PIECES: usize = 512;
/// The table takes 2 MB, and has room for the words of a large project.
const SLOTS: usize = 1 << 18;
/// The low bits of a slot hold a word's count, which is at most `PIECE_BYTES`. The others hold its hash.
const COUNT_MASK: u64 = 2 * PIECE_BYTES as u64 - 1;

static COUNTS: LazyLock<WordCounts> = LazyLock::new(|| WordCounts {
    hasher: RandomState::default(),
    slots: (0..SLOTS).map(|_| AtomicU64::new(0)).collect(),
});

/// The counts of recent words, by their hashes. A new word takes the place of the word that was in its slot.
struct WordCounts {
    hasher: RandomState,
    slots: Box<[AtomicU64]>,
}

impl WordCounts {
    fn count(&self, word: &str) -> u64 {
        let hash = self.hasher.hash_one(word);
        let slot = &self.slots[hash as usize % SLOTS];
        let known = slot.load(Relaxed);
        if known & !COUNT_MASK == hash & !COUNT_MASK {
            return known & COUNT_MASK;
        }
        let count = tiktoken_rs::o200k_base_singleton().count_ordinary(word) as u64;
        slot.store(hash & !COUNT_MASK | count, Relaxed);
        count
    }
}

pub(super) fn count(text: &str) -> u64 {
    let counts = &*COUNTS;
    let stride = text.len().div_ceil(PIECE_BYTES * MOST_PIECES).max(1);
    let pieces = split(text, |rest| rest.floor_char_boundary(PIECE_BYTES)).step_by(stride);
    let words = pieces.flat_map(|piece| split(piece, word_end));
    let (bytes, tokens) = words.fold((0, 0), |(bytes, tokens), word| (bytes + word.len(), tokens + counts.count(word)));
    if bytes == text.len() { tokens } else { tokens * text.len() as u64 / bytes as u64 }
}

/// `text` in parts. `end_of_first` is given what is left, and says where the next part ends.
fn split(mut text: &str, end_of_first: impl Fn(&str) -> usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first;
        (first, text) = text.split_at(end_of_first(text));
        (!first.is_empty()).then_some(first)
    })
}

/// The end of the first word, which includes the spaces and signs before it.
///
/// The tokenizer always cuts between a letter or digit and a following space or sign. The exception is an apostrophe,
/// as in "it's". Characters beyond ASCII may be letters, so no word ends at one.
fn word_end(text: &str) -> usize {
    let is_sign = |byte: u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && byte != b'\'';
    let last = text.as_bytes().windows(2).position(|pair| pair[0].is_ascii_alphanumeric() && is_sign(pair[1]));
    last.map_or(text.len(), |last| last + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn counting_by_words_gives_the_tokenizers_own_count(
            text in "([a-zA-Z]{1,6}|[0-9]{1,4}|[ \t\r\n]{1,3}|'s|'LL|[!-/:-@_]|[é中٣\u{301}\u{a0}→]){0,40}",
        ) {
            let whole = tiktoken_rs::o200k_base_singleton().count_ordinary(&text) as u64;
            prop_assert_eq!([count(&text), count(&text)], [whole; 2]);
        }
    }

    #[test]
    fn a_text_that_no_window_holds_is_counted_by_samples() {
        let line = "one two three four five six ten\n";
        let lines = PIECE_BYTES * MOST_PIECES / line.len() + 1;
        assert_eq!(count(&line.repeat(lines)), count(line) * lines as u64);
    }
}
