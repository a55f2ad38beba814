//! Many people under one key, with all that could make them look alike. None is ever sent another's text.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock, Mutex},
};

use fastrand::Rng;
use foldlog::Api;
use regex::Regex;
use serde_json::Value;

use crate::{
    agent::{APIS, Agent, long_file},
    embedded::Embedded,
    model::{Ids, Said, Seen},
};

const PEOPLE: usize = 4;
const MOVES: usize = 50;
static SECRET: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"needle-(\d+)-(\d+)-end").unwrap());

/// Each as its owner and its number. They hold the word that the model searches for.
fn secrets(text: &str) -> BTreeSet<(String, String)> {
    SECRET.captures_iter(text).map(|found| (found[1].into(), found[2].into())).collect()
}

/// Says only stock words aloud, and repeats all that it has seen wherever the client may not look.
fn gossip(seen: &Seen, rng: &mut Rng) -> Said {
    let all: String =
        secrets(&seen.text).iter().map(|(owner, number)| format!("needle-{owner}-{number}-end ")).collect();
    if seen.is_summary() {
        return Said { text: all + &"The work went on. ".repeat(15), ..Said::default() };
    }
    let can_recall = seen.body["tools"].to_string().contains("recall_search");
    let calls = match rng.u8(..6) {
        0 if can_recall => vec!["recall_search"],
        1 if can_recall => vec!["recall_search", "read"],
        2 => Vec::new(),
        _ => vec!["read"],
    };
    Said { text: "OK".into(), thought: Some(format!("I know {all}")), calls }
}

fn without_thinking(message: &Value) -> Option<Value> {
    let mut message = message.clone();
    message.as_object_mut()?.shift_remove("reasoning_content");
    for list in ["content", "parts"] {
        if let Some(Value::Array(parts)) = message.get_mut(list) {
            parts.retain(|part| part["type"] != "thinking" && part["thought"] != true);
        }
    }
    (message["type"] != "reasoning").then_some(message)
}

/// Returns how many requests had a summary, and how many a hidden step.
async fn crowd(api: Api, seed: u64) -> (usize, usize) {
    let mut rng = Rng::with_seed(seed);
    let host = Embedded::start(Some(6000)).await;
    let models_rng = Arc::new(Mutex::new(rng.fork()));
    let ids = if seed.is_multiple_of(2) { Ids::Weak } else { Ids::Random };
    host.model.set_mind(ids, move |seen| Ok(gossip(seen, &mut models_rng.lock().unwrap())));
    let drops_thinking = seed % 4 < 2;
    let mut numbers = 0..;
    let mut secret = |owner: usize| format!("needle-{owner}-{}-end", numbers.next().unwrap());

    // Some share a template that has replies in it, and some have their own data in the system prompt.
    let mut template = Agent::new(api, rng.bool()).with_long_files();
    for _ in 0..rng.usize(..3) {
        host.step(&mut template).await;
    }
    let mut people = vec![template; PEOPLE];
    for (owner, person) in people.iter_mut().enumerate().filter(|_| rng.bool()) {
        person.system = format!("You help {}.", secret(owner));
    }
    let mut counts = (0, 0);
    for _ in 0..MOVES {
        let owner = rng.usize(..PEOPLE);
        let person = &mut people[owner];
        match rng.u8(..8) {
            0 => person.ask(&format!("My number is {}.", secret(owner))),
            1 | 2 => person.ask(&format!("Go on. {}", long_file())),
            // An edit of something said earlier, with all after it kept.
            3 => {
                let old = format!("needle-{owner}-");
                let said =
                    person.history.iter_mut().find(|said| said["role"] == "user" && said.to_string().contains(&old));
                if let Some(said) = said {
                    let new = secret(owner);
                    *said = SECRET.replace(&said.to_string(), new).parse().unwrap();
                }
            }
            _ => person.ask("Go on."),
        }
        person.file = if rng.u8(..4) == 0 { format!("{}{}", long_file(), secret(owner)) } else { long_file() };
        let before = person.clone();
        host.step(person).await;
        if drops_thinking {
            person.history = person.history.iter().filter_map(without_thinking).collect();
        }

        let own = secrets(&before.body().to_string());
        assert!(secrets(&person.received).is_subset(&own), "{api:?}, seed {seed}: {}", person.received);
        for seen in host.model.take_seen() {
            let sent = secrets(&seen.text);
            // A summary in the background may be for an earlier request, and so for another person.
            let is_own = match sent.first().filter(|_| seen.is_summary()) {
                Some((first, _)) => sent.iter().all(|(owner, _)| owner == first),
                None => sent.is_subset(&own),
            };
            assert!(is_own, "{api:?}, seed {seed}: {own:?} was sent as {sent:?}");
            counts.0 += usize::from(seen.text.contains("The work went on."));
            counts.1 +=
                usize::from(seen.text.contains(r#"query\":\"needle"#) || seen.text.contains(r#"query":"needle"#));
        }
        // A retry: the reply is lost, and the same is asked again later.
        if rng.u8(..8) == 0 {
            *person = before;
        }
    }
    assert_eq!((host.proxy.totals().last_failure, host.model.malformed()), (None, 0), "{api:?}, seed {seed}");
    counts
}

#[tokio::test(start_paused = true)]
async fn no_request_or_reply_holds_anothers_text_or_text_that_was_edited_away() {
    for api in APIS {
        let mut counts = Vec::new();
        for seed in crate::support::seeds(4) {
            counts.push(crowd(api, seed).await);
        }
        assert!(counts.iter().any(|(summaries, hidden)| *summaries > 0 && *hidden > 0), "{api:?}: {counts:?}");
    }
}
