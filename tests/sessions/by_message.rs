//! Compacting and cancelling through the runtime's actor, with no handle.

use foldlog::{
    Error, History, Message, RewindTo, RuntimeMessage, SessionRequest,
    event::Trigger,
    ractor::{RpcReplyPort, concurrency::oneshot},
};
use serde_json::json;

use crate::rig::{Rig, never, words};

/// Sends at once, and returns the reply to be awaited later.
fn send<T: Send + 'static, R: FnOnce(RpcReplyPort<Result<T, Error>>) -> SessionRequest>(
    rig: &Rig,
    request: R,
) -> impl Future<Output = Result<T, Error>> + use<T, R> {
    let (sender, receiver) = oneshot();
    let message = RuntimeMessage::new(rig.session.id().clone(), request(sender.into()));
    assert!(rig.runtime.actor().send_message(message).is_ok());
    async { receiver.await.unwrap() }
}

#[tokio::test(start_paused = true)]
async fn each_way_to_compact_is_a_message() {
    let mut rig = Rig::new().await;
    rig.load(6, 500).await;
    let idle = send(&rig, |reply| SessionRequest::CompactNow(never(), reply)).await;
    assert_eq!(idle.unwrap().unwrap().trigger, Trigger::Manual);

    let turn = rig.turn("Go on.").await;
    assert_eq!(send(&rig, |reply| SessionRequest::CompactNow(never(), reply)).await, Err(Error::Busy));
    rig.use_tool(&turn, "look", json!({}), &words(2500)).await;
    assert_eq!(send(&rig, SessionRequest::Prune).await, Ok(1));
    let region = send(&rig, |reply| SessionRequest::CompactRegion(0..=4, never(), reply)).await;
    assert_eq!(region.unwrap().trigger, Trigger::Region);

    rig.load(6, 500).await;
    let in_turn = send(&rig, |reply| SessionRequest::CompactInTurn(never(), reply)).await;
    assert_eq!(in_turn.unwrap().unwrap().trigger, Trigger::Model);

    for _ in 0..24 {
        turn.append(Message::assistant(words(500))).await.unwrap();
    }
    let needed =
        send(&rig, |reply| SessionRequest::CompactIfNeeded(foldlog::compaction::Need::Pressure, never(), reply)).await;
    assert_eq!(needed.unwrap().unwrap().trigger, Trigger::Pressure);

    send(&rig, SessionRequest::MarkSafePoint).await.unwrap();
    send(&rig, |reply| SessionRequest::EndTurn(turn.id(), reply)).await.unwrap();
    assert_eq!((rig.count("safe-point").await, turn.pre_step().await), (1, Err(Error::TurnEnded)));
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_is_sent_right_after_a_compaction_does_not_make_it_busy() {
    let mut rig = Rig::new().await;
    rig.load(6, 500).await;
    let compact = send(&rig, |reply| SessionRequest::Compact(String::new(), never(), reply));
    let turn = send(&rig, |reply| SessionRequest::BeginTurn(Some("Go on.".into()), reply));
    let turn = turn.await.unwrap();
    let compaction = compact.await.unwrap().compaction.unwrap();
    assert!(compaction.command.unwrap() < turn.id());
    assert!(rig.step(&turn).await.contains("Go on."));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_stops_what_was_sent_before_it_and_nothing_after() {
    let mut rig = Rig::new().await;
    rig.load(6, 500).await;
    rig.model.pause(true);
    let before = send(&rig, |reply| SessionRequest::CompactRegion(0..=3, never(), reply));
    let cancel = send(&rig, SessionRequest::Cancel);
    assert_eq!((before.await, cancel.await), (Err(Error::Cancelled), Ok(())));

    rig.model.pause(false);
    let cancel = send(&rig, SessionRequest::Cancel);
    let after = send(&rig, |reply| SessionRequest::CompactRegion(0..=3, never(), reply));
    assert!(after.await.is_ok() && cancel.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn sync_abort_and_rewind_are_messages() {
    let rig = Rig::new().await;
    let history = History::new(vec!["One.".into(), Message::assistant("Yes."), "Two.".into()]);
    let header = Box::new(rig.setup.header.clone());
    let turn = send(&rig, |reply| SessionRequest::Sync(header, history, reply)).await.unwrap().turn;
    assert!(turn.pre_step().await.unwrap().to_json().contains("Two."));

    send(&rig, |reply| SessionRequest::Abort(turn.id(), None, None, reply)).await.unwrap();
    assert!(rig.surface().await.contains("The user stopped"));

    let reply_seq = rig.session.view().await.unwrap().surface()[1].original;
    send(&rig, |reply| SessionRequest::Rewind(RewindTo::After(reply_seq), reply)).await.unwrap();
    assert_eq!(rig.session.view().await.unwrap().surface().len(), 2);
}
