//! The error classifier, on the shared list of provider errors and on wordings that are not in it.

mod common;

use std::{path::Path, time::Duration};

use foldlog::ProviderError;
use serde::Deserialize;
use serde_json::json;

#[derive(Debug, PartialEq, Deserialize)]
struct Verdict {
    overflow: bool,
    retryable: bool,
    limit: Option<u64>,
    requested: Option<u64>,
}

#[derive(Deserialize)]
struct Case {
    status: u16,
    body: String,
    #[serde(flatten)]
    expected: Verdict,
}

fn check(cases: impl IntoIterator<Item = Case>) {
    let wrong = cases.into_iter().filter_map(|Case { status, body, expected }| {
        let ProviderError { overflow, retryable, limit, requested, .. } = ProviderError::classify(status, &body);
        let got = Verdict { overflow, retryable, limit, requested };
        (got != expected).then(|| format!("{status} {body:?}\n  expected {expected:?}, got {got:?}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
fn every_shared_error_is_classified() {
    let Some(shared) = std::env::var_os("FOLDLOG_SHARED") else {
        return common::left_out("the shared provider errors, because FOLDLOG_SHARED is not set");
    };
    let list = std::fs::read_to_string(Path::new(&shared).join("providers/provider-errors.json")).unwrap();
    let cases: Vec<Case> = serde_json::from_str(&list).unwrap();
    assert!(!cases.is_empty());
    check(cases);
}

#[test]
fn other_wordings_are_classified_in_any_envelope() {
    let lines =
        include_str!("providers/wordings.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    check(lines.flat_map(|line| {
        let [status, kind, limit, requested, text] = line.splitn(5, ' ').collect::<Vec<_>>()[..] else {
            panic!("a line with too few fields: {line}");
        };
        assert!(["overflow", "retry", "fail"].contains(&kind), "{line}");
        let nested = json!({ "error": { "message": text, "type": "error" } }).to_string();
        let bodies = [
            text.to_owned(),
            json!({ "detail": text }).to_string(),
            json!({ "error": { "message": "Upstream failed", "metadata": { "raw": nested } } }).to_string(),
            format!("event: error\r\ndata: {nested}\r\n\r\n"),
            nested,
        ];
        bodies.map(|body| Case {
            status: status.parse().unwrap(),
            body,
            expected: Verdict {
                overflow: kind == "overflow",
                retryable: kind == "retry",
                limit: limit.parse().ok(),
                requested: requested.parse().ok(),
            },
        })
    }));
}

#[test]
fn sizes_are_read_from_fields() {
    let body = json!({ "error": { "code": "contextOverflow", "maxContextLength": 4096, "promptTokens": 5000 } });
    let error = ProviderError::classify(400, &body.to_string());
    assert_eq!((error.overflow, error.limit, error.requested), (true, Some(4096), Some(5000)));
}

#[test]
fn an_echo_of_the_request_is_neither_believed_nor_shown() {
    let body =
        json!({ "detail": [{ "msg": "Field required", "input": "my prompt is too long for the context window" }] });
    let error = ProviderError::classify(422, &body.to_string());
    assert_eq!((error.overflow, &*error.message), (false, "Field required"));
}

#[test]
fn a_status_inside_a_stream_counts() {
    let limited = ProviderError::classify(200, r#"data: {"error":{"code":429,"message":"Hold on"}}"#);
    assert!(limited.retryable && limited.rate_limited);
    assert!(!ProviderError::classify(200, r#"data: {"error":{"code":403,"message":"No"}}"#).retryable);
}

#[test]
fn waits_are_read() {
    for (body, millis) in [
        ("Rate limit reached. Please try again in 174ms.", Some(174)),
        ("Please try again in 1m30.5s. Need more?", Some(90_500)),
        ("Please retry after 86400 seconds.", Some(86_400_000)),
        ("Your limit resets in 2 hours 5 minutes", Some(7_500_000)),
        (r#"{"error":{"details":[{"@type":"google.rpc.RetryInfo","retryDelay":"34s"}]}}"#, Some(34_000)),
        (r#"{"message":"Slow down","retry_after":7}"#, Some(7000)),
        (r#"{"message":"Slow down","retry_after_ms":250}"#, Some(250)),
        ("Try again later, with 5 images at most", None),
    ] {
        assert_eq!(ProviderError::classify(429, body).retry_after, millis.map(Duration::from_millis), "{body}");
    }
}

#[test]
fn any_body_gives_a_short_message() {
    let pieces =
        ["{\"", "error\":", "\"", "}", "[", "9", "99999999999999999999", "k", " tokens ", "超过", "retry in ", "+"];
    let mut random = fastrand::Rng::with_seed(1);
    let noise = (0..300).map(|_| (0..40).map(|_| *random.choice(&pieces).unwrap()).collect());
    for body in noise.chain([String::new(), "{\"a\":".repeat(20_000), "1 > ".repeat(100_000)]) {
        let length = ProviderError::classify(400, &body).message.chars().count();
        assert!((1..=401).contains(&length), "{body}");
    }
}
