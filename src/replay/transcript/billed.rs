//! Calls that several logs record, because a fork's log opens with a copy of its parent's.

use std::collections::HashMap;

use super::Transcript;
use crate::wire::Fingerprint;

/// The model calls of the logs that have been read so far, so that a bill for many logs has each call once.
///
/// ```
/// use foldlog::{Transcript, replay::BilledCalls};
///
/// let log = br#"{"type": "assistant", "message": {"role": "assistant", "content": "Hi", "usage": {"input_tokens": 9}}}"#;
/// let (mut parent, mut fork) = (Transcript::parse(log)?, Transcript::parse(log)?);
/// let mut billed = BilledCalls::default();
/// billed.mark_repeats(&mut parent);
/// billed.mark_repeats(&mut fork);
/// assert!(!parent.entries()[0].is_billed_elsewhere && fork.entries()[0].is_billed_elsewhere);
/// # Ok::<(), foldlog::replay::TranscriptError>(())
/// ```
#[derive(Debug, Default)]
pub struct BilledCalls {
    /// For each reply, with its prompt and output tokens, when the logs have it.
    times: HashMap<(Fingerprint, u64, u64), Vec<CallTime>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum CallTime {
    Logged(Option<u64>),
    /// The log gives its copies of calls the time of the fork, so their own times are not known.
    Unknown,
}

impl BilledCalls {
    /// Sets [`is_billed_elsewhere`](super::TranscriptEntry::is_billed_elsewhere) on each reply that an earlier
    /// transcript had with the same usage and at the same time, and remembers the other replies.
    pub fn mark_repeats(&mut self, transcript: &mut Transcript) {
        let mut new_calls = Vec::new();
        for entry in &mut transcript.messages {
            let Some(usage) = entry.usage else { continue };
            let call = (entry.message.fingerprint(), usage.prompt_tokens, usage.completion_tokens);
            let time = if transcript.has_retimed_copies { CallTime::Unknown } else { CallTime::Logged(entry.time_ms) };
            let may_be_same = |earlier: &CallTime| *earlier == time || [*earlier, time].contains(&CallTime::Unknown);
            entry.is_billed_elsewhere = self.times.get(&call).is_some_and(|times| times.iter().any(may_be_same));
            new_calls.extend((!entry.is_billed_elsewhere).then_some((call, time)));
        }
        for (call, time) in new_calls {
            self.times.entry(call).or_default().push(time);
        }
    }
}
