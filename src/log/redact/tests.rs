use serde_json::{Value, json};

use super::*;

fn redactor(text: &str) -> Redactor {
    Redactor::new(text, [7; 16]).unwrap()
}

fn scrubber(texts: &[&str]) -> Scrubber {
    let mut scrubber = Scrubber::default();
    texts.iter().for_each(|text| scrubber.add(redactor(text).hash_for(&Scrubber::default()).unwrap()));
    scrubber
}

/// It also checks that a scrubber gives the same bytes, and that a second time changes nothing.
fn redacted(text: &str, json: &str) -> (Value, Redaction) {
    let (mut done, hash) = (Redaction::default(), redactor(text).hash);
    let redacted = content::edit(json, &mut Whole { scan: Scan::new(slice::from_ref(&hash)), done: &mut done });
    assert_eq!(scrubber(&[text]).json(json), redacted);
    assert!(matches!(scrubber(&[text]).json(&redacted), Cow::Borrowed(_)), "{text:?} in {redacted}");
    (serde_json::from_str(&redacted).unwrap(), done)
}

fn without_fragments(text: &str, copy: &str) -> String {
    Marking { fragments: &Fragments::of(text), marks: &mut 0 }.edit(copy).unwrap_or(copy.into())
}

#[test]
fn a_text_is_found_however_often_it_was_escaped() {
    let mut random = fastrand::Rng::with_seed(1);
    let letters: Vec<char> = "abnu\"\\/\n\té𝄞.*$ ".chars().collect();
    for _ in 0..1000 {
        let middle: String = (0..random.usize(1..8)).map(|_| random.choice(&letters).unwrap()).collect();
        let secret = format!("KEY{middle}END");
        let nested = |text: &str| {
            let inner = json!({ "command": format!("echo {}", json!(text)) }).to_string();
            json!({ "content": format!("<{text}>"), "arguments": inner, "output": inner })
        };
        let (json, done) = redacted(&secret, &nested(&secret).to_string());
        assert_eq!((json, done.replaced), (nested(MARK), 3), "{secret:?}");
    }
}

#[test]
fn other_programs_escapes_and_line_endings_match() {
    let (json, _) = redacted("\u{feff}é/𝄞\r\nx\r\n", r#"["\u00E9\/\ud834\udd1e\nx", "é/𝄞\r\nx", "\\u00e9/𝄞\\r\\nx"]"#);
    assert_eq!(json, json!([MARK, MARK, MARK]));
    assert_eq!(redacted("tom-4711", &json!([r"HOME\tom-4711"]).to_string()).0, json!([r"HOME\[redacted]"]));
}

#[test]
fn names_and_numbers_go_only_from_arguments() {
    let call = |pin: Value, name: &str| json!({ "tokens": 4711, "input": { "id": pin, name: true } });
    assert_eq!(redacted("4711", &call(json!(4711), "4711").to_string()).0, call(json!(MARK), MARK));
}

#[test]
fn what_a_request_needs_is_left_and_counted() {
    let body = |text: &str| json!({ "input": [{ "type": "text", "text": text }, { "data": "AAtextAA" }] });
    let (json, done) = redacted("text", &body("text").to_string());
    assert_eq!((json, done.replaced, done.left), (body(MARK), 1, 2));
}

#[test]
fn a_part_of_the_mark_is_not_found_in_the_mark() {
    for text in ["red", "]x", "x[", MARK] {
        redacted(text, &json!([format!("x{text}{text}x")]).to_string());
    }
}

#[test]
fn several_texts_go_as_they_would_one_after_the_other() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = |longest| (0..random.usize(2..longest)).map(|_| random.char('x'..='z')).collect::<String>();
    for _ in 0..1000 {
        let (texts, json) = ([word(5), word(5), word(5)], json!([word(40)]).to_string());
        let in_turn = texts.iter().fold(json.clone(), |json, text| scrubber(&[text]).json(&json).into());
        assert_eq!(scrubber(&texts.each_ref().map(String::as_str)).json(&json), in_turn, "{texts:?} in {json}");
    }
}

#[test]
fn what_is_not_json_does_not_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = ["\"", "\\", "\\u", "d83d", "é", "key", "\r\n", "[", "}", ":", "\"arguments\":", "-", "1", "…"];
    let scrubber = scrubber(&["key", "é\"", "1"]);
    for _ in 0..5000 {
        let text: String = (0..random.usize(..24)).map(|_| random.choice(pieces).unwrap()).collect();
        scrubber.json(&text);
        without_fragments("ékeyékey…keyé\nkey", &text);
    }
}

#[test]
fn the_longest_text_is_taken_and_a_blank_one_is_not() {
    let longest = "/".repeat(limits::REDACTED_BYTES.max);
    assert_eq!(redacted(&longest, &json!([longest.repeat(100)]).to_string()).1.replaced, 100);
    assert!(matches!(Redactor::new(" \n", [0; 16]), Err(Error::EmptyText)));
}

#[test]
fn a_fragment_is_a_long_run_a_name_or_an_end_that_meets_a_cut() {
    let text = "pass-Zq7x-0123456789-KEYS";
    for (copy, expected) in [
        ("It is pass-Zq7x-0123456\n[Pruned]", "It is [redacted]\n[Pruned]"),
        ("It is pass-Z… and […] 9-KEYS too", "It is [redacted]… and […] [redacted] too"),
        ("x7x-0123456789-x", "x[redacted]x"),
        (r#"{"cut":"pass-Zq\n[Shortened]"}"#, r#"{"cut":"[redacted]\n[Shortened]"}"#),
        ("The tests pass now, with KEYS 01234.", "The tests pass now, with KEYS 01234."),
        ("Names: 0123456 0123457 and more", "Names: [redacted] 0123457 and more"),
        ("pass", "pass"),
    ] {
        assert_eq!(without_fragments(text, copy), expected);
    }
}
