//! Names that a model must see to use, because it could not guess them.

use super::text::pattern;

/// A shorter name is usually a word or two, which a model can guess.
const LEAST_BYTES: usize = 14;
/// A shorter run of hexadecimal digits is a number or a colour. Git's short hashes have this many.
const LEAST_HASH_BYTES: usize = 7;
/// A longer word is data.
const MOST_BYTES: usize = 64;

/// The long compound identifiers and the hashes in a text, in order.
pub(crate) fn names_in(text: &str) -> impl Iterator<Item = &str> {
    // Going by bytes is faster than by characters, and the bytes of a word are all ASCII.
    let words = text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
    let of_fit_length = words.filter(|word| (LEAST_HASH_BYTES..=MOST_BYTES).contains(&word.len()));
    of_fit_length.filter_map(|word| str::from_utf8(word).ok()).filter(|word| is_compound(word) || is_hash(word))
}

/// Such as `parse_header_line` or `ParseHeaderLine`.
fn is_compound(word: &str) -> bool {
    word.len() >= LEAST_BYTES
        && pattern!(r"(?-u)^_*[[:alpha:]]\w*(?:[[:alnum:]]_[[:alnum:]]|[a-z][A-Z])").is_match(word)
}

fn is_hash(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_hexdigit())
        && word.bytes().any(|byte| byte.is_ascii_digit())
        && word.bytes().any(|byte| byte.is_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::names_in;

    #[test]
    fn plain_words_and_numbers_are_no_names() {
        let text =
            "At 3f2a9c1, internationalization calls parse_header_line(20260101) and a.ReadSessionState, not read_all.";
        assert_eq!(names_in(text).collect::<Vec<_>>(), ["3f2a9c1", "parse_header_line", "ReadSessionState"]);
    }
}
