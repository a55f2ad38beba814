//! Relays the upstream's answers as they arrive, as one reply.
//!
//! Three things are held back for a while. What comes before any of the reply, so that a refusal can keep its
//! status. Tool calls in a folded conversation, and text that must have a format, until they are checked. And the end, until the reply is logged.

use std::mem;

use futures_util::{StreamExt, stream};
use http::{Response, header, response::Parts};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{
    ProxyError,
    error::error_body,
    response_sender::{ResponseSender, ResponseTail},
    tuning::{ENDING_WAIT, HEAD_WAIT, HOLD_WAIT, KEEP_ALIVE_AFTER},
    upstream_request::whole,
};
use crate::{
    limits::BODY_BYTES,
    model::{ProviderError, Usage},
    provider::{ByteStream, IN_STREAM, SendError, TransportError, read_whole},
    wire::{Edit, Form, Hidden, Message, RawEvent, Reply, Splice, Splitter, Stage, StreamFault, StreamReader},
};

/// What one call came to.
pub(super) enum CallOutcome {
    Reply(Reply),
    /// An error, before any of this call's reply was relayed.
    Refused(ProviderError),
    /// Whatever it was, the client gets it as it is. It may have told its usage before it broke off.
    Unread(Option<Usage>),
}

/// What is left of one call's answer.
pub(super) enum AnswerRest {
    Failure(ProxyError),
    /// An answer that was not streamed, and whether it is a reply.
    Whole(Parts, Vec<u8>, bool),
    /// The events that are held, and all that follows them.
    Events(Vec<RawEvent>, ByteStream),
}

pub(super) struct ReplyRelay<'a> {
    form: &'static dyn Form,
    /// Whether the client has asked for events.
    wants_stream: bool,
    sender: &'a mut ResponseSender,
    splice: Box<dyn Splice>,
    pub(super) hidden: Hidden,
    /// From which stage on a reply is held until it is known to be the client's.
    pub(super) held_from: Stage,
    /// What the stream that is being read has reported so far.
    pub(super) usage_so_far: Option<Usage>,
    /// When the client was last sent anything.
    last_sent: Instant,
    /// The head of a stream that the client has not been sent yet, and when it is due.
    head: Option<(Parts, Instant)>,
    /// What is ready to follow that head.
    ready: Vec<u8>,
    /// Whether any of the reply itself is ready or sent.
    has_content: bool,
    /// Whether any of what was held has had to be sent, so that another call can no longer take its place.
    pub(super) has_sent_held: bool,
    /// The output of the calls that the client does not know of.
    earlier_output: u64,
    /// Reads all that the client gets.
    shown: StreamReader,
}

/// One call's stream, as far as it has come.
struct StreamProgress {
    reply: StreamReader,
    fault: Option<StreamFault>,
    held: Vec<RawEvent>,
    /// The furthest that an event has shown.
    stage: Stage,
    /// When the calls that are held must be sent, or the wait for usage ends.
    due: Option<Instant>,
}

impl<'a> ReplyRelay<'a> {
    pub(super) fn new(form: &'static dyn Form, wants_stream: bool, sender: &'a mut ResponseSender) -> Self {
        Self {
            form,
            wants_stream,
            sender,
            splice: form.splice(),
            hidden: Hidden::default(),
            held_from: Stage::Ending,
            usage_so_far: None,
            last_sent: Instant::now(),
            head: None,
            ready: Vec::new(),
            has_content: false,
            has_sent_held: false,
            earlier_output: 0,
            shown: StreamReader::new(form.rules().api),
        }
    }

    pub(super) fn is_streaming(&self) -> bool {
        self.sender.is_streaming()
    }

    /// Reads the answer to a call, and relays what need not wait.
    pub(super) async fn read(&mut self, answer: Response<ByteStream>) -> (CallOutcome, AnswerRest) {
        let (mut head, body) = answer.into_parts();
        let kind =
            head.headers.get(header::CONTENT_TYPE).map_or(Vec::new(), |kind| kind.as_bytes().to_ascii_lowercase());
        // Some servers name no type for their events, or a wrong one.
        let is_stream =
            kind.starts_with(b"text/event-stream") || (self.wants_stream && !kind.starts_with(b"application/json"));
        if !head.status.is_success() || !is_stream {
            return self.read_whole(head, body).await;
        }
        head.headers.remove(header::CONTENT_LENGTH);
        if !self.is_streaming() {
            self.head = Some((head, self.head.as_ref().map_or_else(|| Instant::now() + HEAD_WAIT, |(_, due)| *due)));
        }
        self.read_stream(body).await
    }

    async fn read_whole(&mut self, head: Parts, body: ByteStream) -> (CallOutcome, AnswerRest) {
        let body = match read_whole(body, BODY_BYTES).await {
            Ok(body) => body,
            Err(SendError::Broken(cause)) => {
                return (CallOutcome::Unread(None), AnswerRest::Failure(TransportError::new(cause).into()));
            }
            Err(error) => return (CallOutcome::Unread(None), AnswerRest::Failure(TransportError::new(error).into())),
        };
        let outcome = if head.status.is_success() {
            let mut reply = StreamReader::new(self.form.rules().api);
            outcome_of(reply.push(&body).and_then(|()| reply.finish()), true, None)
        } else {
            CallOutcome::Refused(ProviderError::classify(head.status.as_u16(), &String::from_utf8_lossy(&body)))
        };
        let is_reply = matches!(outcome, CallOutcome::Reply(_));
        (outcome, AnswerRest::Whole(head, body, is_reply))
    }

    async fn read_stream(&mut self, mut body: ByteStream) -> (CallOutcome, AnswerRest) {
        let reply = StreamReader::new(self.form.rules().api);
        let mut progress = StreamProgress { reply, fault: None, held: Vec::new(), stage: Stage::Preamble, due: None };
        let mut splitter = Splitter::default();
        while !progress.reply.is_over() && !splitter.is_overrun && !progress.is_refused() {
            let due = progress.due.into_iter().chain(self.head.as_ref().map(|(_, due)| *due)).min();
            let next = match due {
                Some(due) if due <= Instant::now() => None,
                Some(due) => timeout_at(due, body.next()).await.ok(),
                None => Some(body.next().await),
            };
            match next {
                Some(Some(Ok(bytes))) => {
                    splitter.push(&bytes).into_iter().for_each(|event| self.add(event, &mut progress));
                    self.keep_alive();
                }
                Some(Some(Err(error))) => {
                    body = stream::iter([Err(error)]).boxed();
                    break;
                }
                Some(None) => {
                    splitter.finish().into_iter().for_each(|event| self.add(event, &mut progress));
                    body = stream::empty().boxed();
                    break;
                }
                None if due != progress.due => self.begin(),
                None if progress.stage == Stage::Ending => break,
                None => progress.due = None,
            }
            let has_begun = progress.stage > Stage::Preamble || self.is_streaming();
            if has_begun && progress.due.is_none() && !progress.is_refused() {
                mem::take(&mut progress.held).into_iter().for_each(|event| self.pass(event));
            }
            self.flush().await;
        }
        let StreamProgress { reply, fault, held, stage, .. } = progress;
        let usage = self.usage_so_far.take();
        let outcome = outcome_of(fault.map_or_else(|| reply.finish(), Err), stage == Stage::Preamble, usage);
        (outcome, AnswerRest::Events(held, whole(splitter.into_rest()).chain(body).boxed()))
    }

    fn add(&mut self, event: RawEvent, progress: &mut StreamProgress) {
        if progress.fault.is_none() {
            progress.fault = progress.reply.push_split(&event).err();
            self.usage_so_far = progress.reply.usage();
        }
        let stage = event.data.as_ref().filter(|_| !progress.is_refused()).map(|data| self.splice.stage(data));
        if let Some(stage) = stage.filter(|stage| *stage > progress.stage) {
            let wait = match stage {
                Stage::Ending => Some(ENDING_WAIT),
                _ => (stage >= self.held_from).then_some(HOLD_WAIT),
            };
            // What came before is not held with this.
            if wait.is_some() && progress.due.is_none() {
                mem::take(&mut progress.held).into_iter().for_each(|event| self.pass(event));
            }
            (progress.stage, progress.due) = (stage, wait.map(|wait| Instant::now() + wait));
        }
        progress.held.push(event);
    }

    /// Edits an event and makes it ready.
    fn pass(&mut self, mut event: RawEvent) {
        if let Some(data) = &mut event.data {
            let edit = self.splice.edit(data, &self.hidden);
            if edit == Edit::Dropped {
                return;
            }
            let stage = self.splice.stage(data);
            self.has_content |= stage > Stage::Preamble;
            self.has_sent_held |= stage >= self.held_from;
            if self.add_earlier_output(data) || edit == Edit::Changed {
                event.rewrite();
            }
        }
        // After an error it gives no reply, and none is logged as shown.
        let _ = self.shown.push_split(&event);
        self.ready.extend(event.bytes);
    }

    /// The client pays for all the output. Says whether `reply` has a count of it.
    fn add_earlier_output(&self, reply: &mut Value) -> bool {
        let mut has_count = false;
        for pointer in self.form.output_counts().iter().filter(|_| self.earlier_output > 0) {
            if let Some(count) = reply.pointer_mut(pointer).filter(|count| count.is_u64()) {
                *count = count.as_u64().unwrap_or_default().saturating_add(self.earlier_output).into();
                has_count = true;
            }
        }
        has_count
    }

    /// Tells the client that the upstream is still sending, while what it sends is held or hidden.
    fn keep_alive(&mut self) {
        if self.held_from < Stage::Ending && self.last_sent.elapsed() >= KEEP_ALIVE_AFTER {
            self.ready.extend(self.splice.keep_alive().as_bytes());
            self.begin();
        }
    }

    fn begin(&mut self) {
        if let Some((head, _)) = self.head.take() {
            self.sender.start(head);
        }
    }

    async fn flush(&mut self) {
        if self.has_content {
            self.begin();
        }
        if self.is_streaming() && !self.ready.is_empty() {
            self.last_sent = Instant::now();
            self.sender.send(mem::take(&mut self.ready)).await;
        }
    }

    /// Relays what the client is to get of a reply that another will follow, and that had this much output.
    pub(super) async fn go_on(&mut self, rest: AnswerRest, output: u64) {
        match rest {
            // A reply that must have a format can have no other text before it.
            _ if self.held_from == Stage::Content => {}
            AnswerRest::Failure(_) => {}
            AnswerRest::Whole(_, body, _) => {
                if let Ok(mut reply) = serde_json::from_slice(&body) {
                    self.splice.edit_whole(&mut reply, &self.hidden);
                }
            }
            AnswerRest::Events(events, _) => {
                let is_ending =
                    |event: &RawEvent| event.data.as_ref().is_some_and(|data| self.splice.stage(data) == Stage::Ending);
                let end = events.iter().position(is_ending).map_or(events.len(), |ending| ending + 1);
                for mut event in events.into_iter().take(end) {
                    if let Some(data) = event.data.as_mut().filter(|data| self.splice.stage(data) == Stage::Ending) {
                        if !self.splice.remove_ending(data) {
                            continue;
                        }
                        event.rewrite();
                    }
                    self.pass(event);
                }
                self.has_sent_held = false;
                self.flush().await;
            }
        }
        self.earlier_output = self.earlier_output.saturating_add(output);
        self.next_call();
    }

    /// What it reads from now on is the answer to another call.
    pub(super) fn next_call(&mut self) {
        self.splice.next_call();
        self.hidden.all = false;
    }

    /// The end of the response, and the reply as the client has it then.
    pub(super) fn end(&mut self, rest: AnswerRest) -> (ResponseTail, Option<Message>) {
        let ending = match rest {
            AnswerRest::Failure(error) => return (self.failure(error), None),
            AnswerRest::Whole(head, body, is_reply) if self.is_streaming() => {
                let error = serde_json::from_slice::<Value>(&body).ok().filter(|json| json["error"].is_object());
                let said = ProviderError::classify(head.status.as_u16(), &String::from_utf8_lossy(&body));
                match error.or_else(|| (!is_reply).then(|| self.form.error(said.status, &said.message))) {
                    Some(error) => ResponseTail::Rest(whole(self.splice.error_event(&error))),
                    None => return (self.failure(ProxyError::BrokenOff), None),
                }
            }
            AnswerRest::Whole(mut head, mut body, is_reply) => {
                if let Some(mut reply) = serde_json::from_slice(&body).ok().filter(|_| is_reply) {
                    let edit = self.splice.edit_whole(&mut reply, &self.hidden);
                    if self.add_earlier_output(&mut reply) || edit == Edit::Changed {
                        body = reply.to_string().into();
                    }
                }
                head.headers.insert(header::CONTENT_LENGTH, body.len().into());
                self.shown = StreamReader::new(self.form.rules().api);
                let _ = self.shown.push(&body);
                ResponseTail::Whole(Ok(Response::from_parts(head, whole(body))))
            }
            AnswerRest::Events(events, later) => {
                events.into_iter().for_each(|event| self.pass(event));
                self.begin();
                ResponseTail::Rest(whole(mem::take(&mut self.ready)).chain(later).boxed())
            }
        };
        let shown = mem::replace(&mut self.shown, StreamReader::new(self.form.rules().api));
        (ending, shown.finish().ok().map(|reply| reply.message))
    }

    /// Ends the response with an error of the proxy's own.
    pub(super) fn failure(&self, error: ProxyError) -> ResponseTail {
        if self.is_streaming() {
            ResponseTail::Rest(whole(self.splice.error_event(&error_body(self.form, &error))))
        } else {
            ResponseTail::Whole(Err(error))
        }
    }
}

impl StreamProgress {
    fn is_refused(&self) -> bool {
        matches!(self.fault, Some(StreamFault::Provider(_)))
    }
}

fn outcome_of(read: Result<Reply, StreamFault>, is_unsent: bool, usage: Option<Usage>) -> CallOutcome {
    match read {
        Ok(reply) => CallOutcome::Reply(reply),
        Err(StreamFault::Provider(error)) if is_unsent => {
            CallOutcome::Refused(ProviderError::classify(IN_STREAM, &error))
        }
        Err(_) => CallOutcome::Unread(usage),
    }
}
