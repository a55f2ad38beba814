//! Going back to an earlier message, and stopping a turn.

use foldlog::{Api, Error, EventKind, Message, RewindTo, Role, Seq, event::Source, store};
use serde_json::json;

use crate::{provider::with_thinking, rig::*, writers::ALL_FORMS};

pub async fn assert_reload_equals_live(rig: &Rig) {
    let (store, id) = (&*rig.setup.store, rig.session.id());
    assert_eq!(store::load(store, id).await.unwrap(), rig.session.view().await.unwrap());
    store::verify(store, id).await.unwrap();
}

/// The seqs and messages of the current branch.
async fn conversation(rig: &Rig) -> Vec<(Seq, Message)> {
    let view = rig.session.view().await.unwrap();
    let events = rig.events().await.into_iter().filter(|event| !view.is_discarded(event.seq));
    let messages = events.filter_map(|event| match event.kind {
        EventKind::Message { item, .. } => Some((event.seq, item.message)),
        _ => None,
    });
    messages.collect()
}

async fn seq_of(rig: &Rig, text: &str) -> Seq {
    conversation(rig).await.iter().find(|(_, message)| message.text().starts_with(text)).unwrap().0
}

/// Turns of a request, some calls with their results, and an answer. Each text has a marker of its own.
pub fn script(api: Api, random: &mut fastrand::Rng, turns: usize) -> Vec<Message> {
    let mut messages = Vec::new();
    for _ in 0..turns {
        messages.push(Message::user(marked(messages.len(), random.usize(20..500))));
        for _ in 0..random.usize(..4) {
            let id = format!("call{}", messages.len());
            messages.push(calling(api, &[(&id, "read_file", json!({ "path": format!("src/{id}.rs") }))]));
            messages.push(Message::tool_result(api, &id, marked(messages.len(), random.usize(50..1500))));
        }
        messages.push(Message::assistant(marked(messages.len(), random.usize(20..900))));
    }
    messages
}

/// Plays messages as a host would. Gives the request that each reply answered, which the provider has accepted.
async fn play(rig: &mut Rig, messages: &[Message]) -> Vec<String> {
    let mut requests = Vec::new();
    let mut turn = rig.session.resume_turn().await.unwrap();
    for message in messages {
        match message.role() {
            Role::User => {
                turn.end().await.unwrap();
                turn = rig.turn(message.clone()).await;
            }
            Role::Assistant => {
                requests.push(rig.settled_step(&turn).await);
                rig.reply(&turn, message.clone()).await;
            }
            _ => drop(turn.append(message.clone()).await.unwrap()),
        }
    }
    turn.end().await.unwrap();
    requests
}

#[tokio::test(start_paused = true)]
async fn a_rewind_and_the_same_messages_give_requests_as_complete_as_never_having_left() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let api = FORMS[seed as usize % 2];
        let messages = script(api, &mut random, 14);
        let mut rig = Setup::new(api).start().await;
        play(&mut rig, &messages).await;
        assert!(rig.compactions().await > 0 && rig.count("replacement").await > 0, "seed {seed} folds nothing");

        for _ in 0..3 {
            let index = random.usize(1..messages.len());
            let logged = conversation(&rig).await;
            let to =
                if random.bool() { RewindTo::Before(logged[index].0) } else { RewindTo::After(logged[index - 1].0) };
            rig.session.rewind(to).await.unwrap();
            assert_reload_equals_live(&rig).await;
            assert!(markers_in(&rig.surface().await).iter().all(|marker| *marker < index), "seed {seed}");
            if random.bool() {
                rig.reopen().await;
            }

            let requests = play(&mut rig, &messages[index..]).await;
            let replies = (index..messages.len()).filter(|at| messages[*at].role() == Role::Assistant);
            for (request, at) in requests.iter().zip(replies) {
                let sent = markers_in(request);
                let asked = (0..at).filter(|before| messages[*before].role() == Role::User);
                assert!(asked.chain([at - 1]).all(|marker| sent.contains(&marker)), "seed {seed}, reply {at}");
                assert!(sent.iter().all(|marker| *marker < at), "seed {seed}, reply {at}");
            }
            let again: Vec<_> = conversation(&rig).await.into_iter().map(|(_, message)| message).collect();
            assert_eq!(again, messages);
            assert_reload_equals_live(&rig).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn regenerating_any_reply_starts_from_the_very_request_that_it_answered() {
    let mut random = fastrand::Rng::with_seed(1);
    let messages = script(Api::Anthropic, &mut random, 14);
    let mut rig = Setup::new(Api::Anthropic).start().await;
    let requests = play(&mut rig, &messages).await;
    let replies = conversation(&rig).await.into_iter().filter(|(_, message)| message.role() == Role::Assistant);
    let mut steps: Vec<_> = replies.map(|(seq, _)| seq).zip(requests).collect();
    let calls = rig.model.calls();
    // In any order, so that some rewinds go forward into a discarded branch.
    random.shuffle(&mut steps);
    let sent = |body: &str| serde_json::from_str::<serde_json::Value>(body).unwrap()["messages"].take();
    for (reply, request) in steps {
        rig.session.rewind(RewindTo::Before(reply)).await.unwrap();
        assert!(sent(&rig.surface().await) == sent(&request), "reply {reply}");
        assert!(rig.session.status().await.unwrap().awaits_reply);
    }
    assert_eq!(rig.model.calls(), calls);
    assert_reload_equals_live(&rig).await;
}

#[tokio::test(start_paused = true)]
async fn a_discarded_branch_is_out_of_reach_until_it_is_returned_to() {
    let mut rig = Rig::new().await;
    rig.chat("first", "one").await;
    let turn = rig.turn("about pelicans").await;
    rig.use_tool(&turn, "TodoWrite", json!({ "todos": [{ "content": "feed", "status": "pending" }] }), "ok").await;
    turn.end().await.unwrap();
    let edited = seq_of(&rig, "about pelicans").await;
    let old = rig.surface().await;
    rig.session.pin_message(edited).await.unwrap();

    let rewound = rig.session.rewind(RewindTo::Before(edited)).await.unwrap();
    assert!(!rig.chat("about herons", "two").await.contains("pelicans"));
    let view = rig.session.view().await.unwrap();
    assert!(view.todos().is_empty() && view.pins().next().is_none());
    assert_eq!(rig.session.search("pelicans", 0, 10).await.unwrap().hits, []);
    assert_eq!(rig.session.read(edited, 0, 10).await, Err(Error::UnknownSeq(edited)));
    assert_eq!(rig.session.pin_message(edited).await, Err(Error::UnknownSeq(edited)));

    rig.session.rewind(RewindTo::After(rewound.left.unwrap())).await.unwrap();
    assert_eq!(rig.surface().await, old);
    assert_eq!(rig.session.view().await.unwrap().todos().len(), 1);
    assert_eq!(rig.session.search("pelicans", 0, 10).await.unwrap().hits.len(), 1);
    assert_eq!(rig.session.search("herons", 0, 10).await.unwrap().hits, []);
    assert_reload_equals_live(&rig).await;
}

#[tokio::test(start_paused = true)]
async fn undo_after_a_rewind_takes_back_the_compaction_of_this_branch() {
    let mut rig = Rig::new().await;
    rig.load(8, 500).await;
    let whole = rig.surface().await;
    let kept = rig.compact().await;
    rig.load(8, 500).await;
    rig.compact().await;
    rig.session.rewind(RewindTo::Before(seq_of(&rig, &marker(8)).await)).await.unwrap();
    assert_eq!(rig.session.undo(false).await, Ok(kept.id));
    assert_eq!(rig.surface().await, whole);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_calls_off_a_summary_and_refuses_a_turn_or_a_wrong_seq() {
    let mut rig = Rig::new().await;
    rig.load(8, 500).await;
    let to = RewindTo::After(seq_of(&rig, &marker(1)).await);
    let turn = rig.turn("go").await;
    assert_eq!(rig.session.rewind(to).await, Err(Error::Busy));
    turn.end().await.unwrap();
    for seq in [0, 999] {
        assert_eq!(rig.session.rewind(RewindTo::After(seq)).await, Err(Error::UnknownSeq(seq)));
    }

    rig.model.pause(true);
    let session = rig.session.clone();
    let compaction = tokio::spawn(async move { session.compact_now(&never()).await });
    rig.model.called(1).await;
    rig.session.rewind(to).await.unwrap();
    assert_eq!(compaction.await.unwrap(), Err(Error::Cancelled));
    assert_eq!(markers_in(&rig.surface().await), [0, 1]);
    rig.session.rewind(to).await.unwrap();
    assert_eq!(rig.count("rewind").await, 1);
}

#[tokio::test(start_paused = true)]
async fn thinking_comes_back_only_under_the_header_that_it_was_signed_over() {
    let mut rig = Setup::new(Api::Anthropic).start().await;
    let turn = rig.turn("first").await;
    let reply = with_thinking(&Message::assistant("one"), &turn.pre_step().await.unwrap(), "pondering");
    let reply = turn.append(reply).await.unwrap();
    turn.end().await.unwrap();
    rig.load(8, 500).await;
    rig.compact().await;
    rig.session.rewind(RewindTo::After(reply)).await.unwrap();
    assert!(rig.surface().await.contains("pondering"));

    rig.load(2, 10).await;
    rig.session.set_header(rig.setup.header.clone().system("Changed.")).await.unwrap();
    rig.session.rewind(RewindTo::After(reply)).await.unwrap();
    assert!(!rig.surface().await.contains("pondering"));
}

#[tokio::test(start_paused = true)]
async fn an_aborted_turn_is_told_to_the_model_and_is_not_taken_up_again() {
    for api in ALL_FORMS {
        let mut rig = Setup::new(api).start().await;
        let turn = rig.turn("delete the logs").await;
        rig.step(&turn).await;
        rig.reply(&turn, calling(api, &[("a", "bash", json!({})), ("b", "bash", json!({}))])).await;
        turn.append(Message::tool_result(api, "a", "done")).await.unwrap();
        turn.abort(None, None).await.unwrap();
        let status = rig.session.status().await.unwrap();
        assert!(!status.in_turn && !status.awaits_reply);

        let turn = rig.turn("write a poem").await;
        let sent = rig.step(&turn).await;
        assert_eq!((sent.matches("may have partly run").count(), sent.matches("The user stopped").count()), (1, 1));
        turn.abort(Some(Message::assistant("Roses are")), None).await.unwrap();

        rig.reopen().await;
        let sent = rig.chat("thanks", "welcome").await;
        assert!(sent.split_once("Roses are").unwrap().1.contains("The user stopped"));
        let view = rig.session.view().await.unwrap();
        assert_eq!(view.surface().iter().filter(|node| node.source == Source::User).count(), 3);
        assert_reload_equals_live(&rig).await;
    }
}

#[tokio::test(start_paused = true)]
async fn thinking_that_was_cut_off_is_not_sent() {
    let mut rig = Setup::new(Api::Anthropic).start().await;
    let turn = rig.turn("think").await;
    rig.step(&turn).await;
    let partial =
        json!({ "role": "assistant", "content": [{ "type": "thinking", "thinking": "half a th", "signature": "" }] });
    turn.abort(Some(Message::from_value(&partial).unwrap()), None).await.unwrap();
    assert!(!rig.chat("never mind", "fine").await.contains("half a th"));
}
