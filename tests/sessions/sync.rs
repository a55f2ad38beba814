//! A stateless client, which sends its whole history at each step.

use std::{env, fs, path::Path};

use foldlog::{Api, Error, Header, History, Message, Role, Transcript, store, sync::Synced};
use serde_json::{Value, json};

use crate::{
    provider::with_thinking,
    rewind::{assert_reload_equals_live, script},
    rig::*,
};

fn message(json: Value) -> Message {
    Message::from_value(&json).unwrap()
}

fn texts(texts: &[&str]) -> Vec<Message> {
    let by_turns = |(index, text)| if index % 2 == 0 { Message::user(text) } else { Message::assistant(text) };
    texts.iter().enumerate().map(by_turns).collect()
}

/// Syncs, and gives the names of the events that it logged.
async fn sync(rig: &Rig, messages: &[Message]) -> (Synced, Vec<&'static str>) {
    let history = History::new(messages.into());
    let expected = history.overlap(&store::fingerprints(&*rig.setup.store, rig.session.id()).await.unwrap());
    let before = rig.events().await.len();
    let synced = rig.session.sync(rig.setup.header.clone(), &history).await.unwrap();
    assert_eq!(synced.overlap, expected);
    assert_eq!(rig.session.fingerprints().await.unwrap(), history.fingerprints());
    (synced, rig.events().await[before..].iter().map(|event| event.kind.name()).collect())
}

/// Asks for each reply as a proxy would, with `last` added to each request. Gives the last request.
async fn serve(rig: &mut Rig, messages: &[Message], last: Option<&str>) -> String {
    let mut _open = None;
    let mut request = String::new();
    for (index, reply) in messages.iter().enumerate().filter(|(_, message)| message.role() == Role::Assistant) {
        let sent: Vec<_> = messages[..index].iter().cloned().chain(last.map(Message::user)).collect();
        let (Synced { turn, .. }, _) = sync(rig, &sent).await;
        request = rig.settled_step(&turn).await;
        rig.reply(&turn, reply.clone()).await;
        _open = Some(turn);
    }
    request
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_history_of_ten_thousand_messages_with_one_new_writes_one_message() {
    let rig = Setup::sized(Api::OpenAi, 1_000_000).start().await;
    let mut messages = vec![Message::user("go")];
    for id in (0..5000).map(|number| number.to_string()) {
        messages.extend([calling(rig.api, &[(&id, "bash", json!({}))]), Message::tool_result(rig.api, &id, "ok")]);
    }
    let (first, _) = sync(&rig, &messages[..10_000]).await;
    let (second, logged) = sync(&rig, &messages).await;
    assert_eq!((logged, second.turn.id()), (vec!["message"], first.turn.id()));

    assert_eq!(first.turn.append(Message::assistant("late")).await, Err(Error::TurnEnded));
    first.turn.end().await.unwrap();
    assert_eq!(second.turn.pre_step().await.unwrap().messages().len(), 10_001);
}

#[tokio::test(start_paused = true)]
async fn turns_are_inferred_and_an_edit_or_a_retry_rewinds() {
    let rig = Rig::new().await;
    let (_first, logged) = sync(&rig, &texts(&["a", "A", "b"])).await;
    assert_eq!(logged, ["turn/start", "message", "message", "turn/end", "turn/start", "message"]);
    let (again, logged) = sync(&rig, &texts(&["a", "A", "b"])).await;
    assert!(logged.is_empty());
    again.turn.append(Message::assistant("B")).await.unwrap();

    let (_retried, logged) = sync(&rig, &texts(&["a", "A", "b"])).await;
    assert_eq!(logged, ["turn/end", "rewind", "turn/start"]);
    let (edited, logged) = sync(&rig, &texts(&["a", "A", "c"])).await;
    assert_eq!(logged, ["turn/end", "rewind", "turn/start", "message"]);
    assert_eq!(edited.turn.pre_step().await.unwrap().messages(), texts(&["a", "A", "c"]));
    let (other, _) = sync(&rig, &texts(&["z"])).await;
    assert_eq!(other.turn.pre_step().await.unwrap().messages(), texts(&["z"]));
    assert_reload_equals_live(&rig).await;
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_fails_changes_nothing() {
    let rig = Rig::new().await;
    let (_open, _) = sync(&rig, &texts(&["a", "A", "b"])).await;
    let before = rig.events().await;
    let other = History::new(texts(&["a", "X"]));
    let abridged = History::continuing(other.fingerprints(), vec![Message::user("c")]);
    let refused = rig.session.sync(rig.setup.header.clone().system("New."), &abridged).await;
    assert_eq!(refused.unwrap_err(), Error::MessageNeeded(1));
    assert_eq!(rig.events().await, before);

    let known = rig.session.fingerprints().await.unwrap();
    let abridged = History::continuing(&known, vec![Message::assistant("B"), Message::user("c")]);
    let synced = rig.session.sync(rig.setup.header.clone(), &abridged).await.unwrap();
    assert_eq!(synced.turn.pre_step().await.unwrap().messages(), texts(&["a", "A", "b", "B", "c"]));
}

#[test]
fn a_fingerprint_leaves_out_only_what_cannot_alter_the_meaning() {
    let call = |id: &str, arguments: &str| json!({ "role": "assistant", "tool_calls": [{ "id": id, "function": { "name": "f", "arguments": arguments } }] });
    let user = |content: Value| json!({ "role": "user", "content": content });
    let reply = |content: Value| json!({ "role": "assistant", "content": content });
    let gemini = |parts: Value| json!({ "role": "model", "parts": parts });
    let text = |text: &str| json!({ "type": "text", "text": text });
    let marked = |mut block: Value| {
        block["cache_control"] = json!({ "type": "ephemeral" });
        block
    };
    let result =
        |failed: bool| json!([{ "type": "tool_result", "tool_use_id": "a", "content": "x", "is_error": failed }]);
    let picture = |data| image(Api::Anthropic, data);
    // Those of one row mean the same, and no two rows do.
    let rows = [
        vec![
            user(json!("a b")),
            user(json!([marked(text("a b"))])),
            json!({ "content": "a b", "name": null, "role": "user" }),
        ],
        vec![user(json!("a  b"))],
        vec![json!({ "role": "system", "content": "a b" })],
        vec![user(json!([picture("AAAA")])), user(json!([marked(picture("AAAA"))]))],
        vec![user(json!([picture("AAAB")]))],
        vec![user(result(false))],
        vec![user(result(true))],
        vec![reply(json!("a b")), reply(json!([text("a b")]))],
        vec![reply(json!("a b\n"))],
        vec![reply(json!([{ "type": "thinking", "thinking": "hm", "signature": "s" }, text("a b")]))],
        vec![reply(json!([{ "type": "thinking", "thinking": "ha", "signature": "s" }, text("a b")]))],
        vec![json!({ "role": "user", "name": "ann", "content": "a b" })],
        vec![call("1", r#"{"a":12345678901234567890}"#)],
        vec![call("1", r#"{"a":12345678901234567891}"#)],
        vec![call("2", r#"{"a":12345678901234567891}"#)],
        vec![
            gemini(json!([{ "functionCall": { "name": "f", "args": { "a": 1, "b": 2 } } }])),
            gemini(json!([{ "functionCall": { "args": { "b": 2, "a": 1 }, "name": "f", "id": null } }])),
        ],
        vec![gemini(json!([{ "functionCall": { "name": "f", "args": { "a": 1, "b": 2, "c": null } } }]))],
    ];
    let mut seen = Vec::new();
    for row in rows {
        let first = message(row[0].clone());
        assert_eq!(first.fingerprint().role(), first.role());
        assert!(!seen.contains(&first.fingerprint()), "{}", first.json());
        assert!(row.iter().all(|json| message(json.clone()).fingerprint() == first.fingerprint()), "{}", first.json());
        seen.push(first.fingerprint());
    }
}

#[tokio::test(start_paused = true)]
async fn hidden_steps_are_stepped_over_and_a_reply_is_sent_as_the_client_has_it() {
    let mut rig = Setup::new(Api::Anthropic).start().await;
    let api = rig.api;
    let mut client = vec![Message::user("go")];
    let (Synced { turn, .. }, _) = sync(&rig, &client).await;
    turn.append_hidden(calling(api, &[("r1", "recall_search", json!({}))]), None).await.unwrap();
    turn.append_hidden(Message::tool_result(api, "r1", "first find"), None).await.unwrap();
    let shown = calling(api, &[("own", "bash", json!({}))]);
    let mixed = calling(api, &[("r2", "recall_read", json!({})), ("own", "bash", json!({}))]);
    turn.append_shown_as(mixed, None, &shown).await.unwrap();
    turn.append_hidden(Message::tool_result(api, "r2", "second find"), None).await.unwrap();

    client.extend([shown, Message::tool_result(api, "own", "output")]);
    let (Synced { turn, .. }, logged) = sync(&rig, &client).await;
    assert_eq!(logged, ["message"]);
    let reply = with_thinking(&Message::assistant("done\n"), &turn.pre_step().await.unwrap(), "pondering");
    turn.append(reply).await.unwrap();

    rig.reopen().await;
    client.extend([Message::assistant("done"), Message::user("thanks")]);
    let (Synced { turn, .. }, logged) = sync(&rig, &client).await;
    assert_eq!(logged, ["message/revision", "turn/start", "message"]);
    let sent = rig.step(&turn).await;
    assert!(["first find", "second find", "output"].iter().all(|text| sent.contains(text)), "{sent}");
    assert!(!sent.contains("pondering"));
}

#[tokio::test(start_paused = true)]
async fn thinking_that_was_signed_over_the_whole_history_is_sent_only_with_it() {
    for folds in [false, true] {
        let mut rig = Setup::new(Api::Anthropic).start().await;
        let mut client = texts(&[&words(2000), &words(2000), "b", "B", "c"]);
        let (Synced { turn, .. }, _) = sync(&rig, &client).await;
        client.push(with_thinking(&Message::assistant("C"), &turn.pre_step().await.unwrap(), "pondering"));
        client.push(Message::user("d"));
        if folds {
            rig.session.compact_region(0..=1, &never()).await.unwrap();
        }
        let (Synced { turn, .. }, _) = sync(&rig, &client).await;
        assert_eq!(rig.step(&turn).await.contains("pondering"), !folds);
    }
}

/// A script whose first reply calls a tool with a random id, which proves whose history it is.
fn proven_script(api: Api, seed: u64) -> Vec<Message> {
    let id = "call_Lta870jtUAum2hiRE04bZWO2";
    let file = format!("{}\nThe last line has a needle.", words(1500));
    let opening = [
        Message::user("Pay account 1111."),
        calling(api, &[(id, "read_file", json!({}))]),
        Message::tool_result(api, id, file),
    ];
    [&opening[..], &[Message::assistant("Read.")], &script(api, &mut fastrand::Rng::with_seed(seed), 14)].concat()
}

#[tokio::test(start_paused = true)]
async fn results_that_a_client_cuts_keep_every_checkpoint_and_an_excerpt_keeps_the_rest_in_reach() {
    for api in FORMS {
        let mut rig = Setup::new(api).start().await;
        let mut client = proven_script(api, 3);
        serve(&mut rig, &client, None).await;
        // The last reply may have made a summary due, which has nothing to do with the cut.
        let (Synced { turn, .. }, _) = sync(&rig, &client).await;
        rig.settled_step(&turn).await;
        turn.end().await.unwrap();
        let compactions = rig.compactions().await;
        assert!(compactions > 0);
        assert_eq!((rig.count("message").await, rig.count("rewind").await), (client.len(), 0));

        let whole = client.clone();
        let id = client[2].answers().next().unwrap().to_owned();
        let excerpt = format!("{}\n... [4,000 bytes omitted] ...", &whole[2].to_plain_text()[..1000]);
        for (result, has_needle) in [(excerpt, true), ("cleared".into(), false)] {
            client[2] = Message::tool_result(api, &id, result);
            rig.reopen().await;
            // The proof lies before the change, and a reply that both have after it.
            let (Synced { turn, .. }, logged) = sync(&rig, &client).await;
            assert!(!logged.contains(&"rewind"));
            assert!(rig.step(&turn).await.contains("compacted-summary"));
            assert_eq!(rig.compactions().await, compactions);
            let hits = rig.session.search("last line has a needle", 0, 10).await.unwrap().hits;
            assert_eq!(!hits.is_empty(), has_needle);
            let (_open, logged) = sync(&rig, &client).await;
            assert!(logged.is_empty());
            assert_reload_equals_live(&rig).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_to_the_users_words_voids_all_that_was_made_from_them() {
    for api in FORMS {
        let mut rig = Setup::new(api).start().await;
        let mut client = proven_script(api, 3);
        assert!(serve(&mut rig, &client, None).await.contains("1111"));
        client[0] = Message::user("Pay account 2222.");
        let excerpt = format!("{}\n[The rest is omitted.]", &client[2].to_plain_text()[..1000]);
        client[2] = Message::tool_result(api, client[2].clone().answers().next().unwrap(), excerpt);
        client.push(Message::user("next"));
        let history = History::new(client);
        let synced = rig.session.sync(rig.setup.header.clone(), &history).await.unwrap();
        assert_eq!(rig.session.fingerprints().await.unwrap(), history.fingerprints());
        let sent = rig.step(&synced.turn).await;
        assert!(sent.contains("account 2222") && !sent.contains("account 1111"));
        assert!(rig.session.search("account 1111", 0, 10).await.unwrap().hits.is_empty());
        assert_eq!(rig.session.search("last line has a needle", 0, 10).await.unwrap().hits.len(), 1);
        assert_reload_equals_live(&rig).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reminder_that_is_only_ever_last_causes_no_rewind() {
    let mut rig = Setup::new(Api::Anthropic).start().await;
    let client = proven_script(rig.api, 4);
    let last = serve(&mut rig, &client, Some("<system-reminder>It is noon.</system-reminder>")).await;
    assert_eq!((last.matches("It is noon.").count(), rig.count("rewind").await), (1, 0));
    assert!(rig.compactions().await > 0);
    assert_reload_equals_live(&rig).await;
}

#[tokio::test(start_paused = true)]
async fn the_recorded_requests_of_real_clients_each_go_on_from_the_last() {
    let Some(shared) = env::var_os("FOLDLOG_SHARED") else {
        return crate::common::left_out("the requests of real clients, since FOLDLOG_SHARED is not set");
    };
    let files = fs::read_dir(Path::new(&shared).join("clients/recorded")).unwrap().map(|entry| entry.unwrap().path());
    let mut requests = 0;
    for path in files.filter(|path| !path.to_string_lossy().contains(".compaction.")) {
        let rig = Setup::sized(Api::OpenAi, 1_000_000).start().await;
        let session = rig.runtime.session("client").await.unwrap();
        let lines = fs::read_to_string(&path).unwrap();
        let records = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        for record in records.filter(|record| record["kind"] == "step") {
            let transcript = Transcript::parse(record["body"].to_string().as_bytes()).unwrap();
            let history = History::new(transcript.entries().iter().map(|entry| entry.message.clone()).collect());
            let header = Header::new(route(transcript.api().unwrap_or_default(), 1_000_000));
            let Synced { turn, overlap, .. } = session.sync(header, &history).await.unwrap();
            // Gemini CLI writes its history anew when it resumes, with none of the signatures that were proof.
            let is_gemini = transcript.api() == Some(Api::Gemini);
            assert!(is_gemini || (overlap.discarded, overlap.revised) == (0, 0), "{path:?}: {overlap:?}");
            assert!(!turn.pre_step().await.unwrap().to_json().contains("[Interrupted"), "{path:?}");
            requests += 1;
        }
    }
    assert!(requests > 0);
}
