//! Every number that was chosen by judgement or by measurement, with its reason.
//!
//! None of them changes the fold of a log, so each can be changed without touching stored sessions.
//! What users can set is in `settings`, and what providers state is in `wire`.

/// Counting, calibration and the window.
pub(crate) mod meter {
    use crate::model::{Estimate, Share, Tokens};

    /// What a block or a message costs beyond its text.
    pub(crate) const FRAME: Estimate = Estimate(4);
    /// An image or a file whose size cannot be read: an image at the large providers' default resolution.
    pub(crate) const MEDIA: Estimate = Estimate(1600);
    /// The most that a stand-in for a missing result adds, or the label of a result with no call.
    pub(crate) const STAND_IN: Estimate = Estimate(20);
    /// The most that a short reply between two user messages adds.
    pub(crate) const BRIDGE: Estimate = Estimate(8);
    /// Less room than this cannot hold even a shortened checkpoint and a shortened request.
    pub(crate) const LEAST_ROOM: Estimate = Estimate(96);
    /// About the most that a provider's chat template adds to a request. A smaller difference between
    /// its count and ours says little about its tokenizer.
    pub(crate) const TEMPLATE: Tokens = Tokens(1000);
    /// No tokenizer counts text this many times as high as another. Usage beyond it counts something else.
    pub(crate) const MAX_DENSITY: f64 = 4.0;
    /// Tokenizers seldom differ by more. Growth beyond it is put down to media or thinking, if any came in.
    pub(crate) const USUAL_DENSITY: f64 = 1.5;
    /// Less than this beyond that density may be only the frames of a few messages.
    pub(crate) const LEAST_UNSEEN: Tokens = Tokens(64);
    /// Encrypted content is about this many characters of base64 to a token, at the most.
    pub(crate) const CIPHER_PER_TOKEN: usize = 8;
    /// The signature of the shortest thinking has about this many characters...
    pub(crate) const SIGNATURE_ENVELOPE: usize = 300;
    /// ...and grows by so many with each token. That is 3.5 for each of Claude's own tokens, which are smaller.
    pub(crate) const SIGNATURE_PER_TOKEN: usize = 4;
    /// The most that a note adds to a result which points to one that was removed.
    pub(crate) const POINTER: Estimate = Estimate(28);
    /// The part of a limit on bytes that is left for a body's own fields, for repairs and for cache marks.
    pub(crate) const BYTES_MARGIN: Share = Share(1, 50);
    /// The part of the window that is left free for errors of counting.
    pub(crate) const WINDOW_MARGIN: Share = Share(1, 100);
    /// Pressure begins at this share of the largest prompt at the latest, however large the output cap.
    pub(crate) const LATEST_THRESHOLD: Share = Share(9, 10);
    /// How many replies a first guess at the window lasts. Testing it again costs one refusal.
    pub(crate) const GUESS_REPLIES: u32 = 8;
    /// Each later guess lasts this many times as long, since a fault that comes back is seldom a passing one...
    pub(crate) const GUESS_GROWTH: u32 = 8;
    /// ...up to this many times over.
    pub(crate) const MOST_GUESS_GROWTHS: u32 = 3;
    /// A count that was inferred from a refusal loses one part in this many of its excess with each
    /// turn, so that a passing fault does not cramp a session for ever.
    pub(crate) const RECOUNT_DECAY_PARTS: u64 = 20;
    /// A server is taken to drop history if its count grows by less than this share of ours...
    pub(crate) const TRUNCATED_GROWTH: Share = Share(1, 4);
    /// ...and is below this share of ours in all.
    pub(crate) const TRUNCATED_TOTAL: Share = Share(3, 4);
    /// Local servers' windows are multiples of this, and a count of text seldom is.
    pub(crate) const WINDOW_STEP: u64 = 1024;
    /// A cap of more than this share of such a server's window was not chosen for it.
    pub(crate) const LARGE_CAP: Share = Share(1, 3);
}

/// Learning from a request that was refused as too long.
pub(crate) mod overflow {
    use crate::model::Share;

    /// How much a count is raised each time that it proves too low.
    pub(crate) const RECOUNT_RAISE: Share = Share(1, 4);
    /// With no figures to go on, the next window to try is this share of the refused request.
    pub(crate) const NEXT_GUESS: Share = Share(3, 4);
    /// After so many refusals in a row, the provider's figures have not helped, and the window is guessed.
    pub(crate) const RETRIES_BEFORE_GUESSING: u32 = 3;
    /// After as many, a guess falls faster: a request can be many times over a small window or a gateway's limit.
    pub(crate) const LATE_GUESS: Share = Share(1, 2);
    /// No limit on bytes or characters is guessed to be lower. So small a request was refused for something else.
    pub(crate) const LEAST_GUESSED_LENGTH: u64 = 16_000;
    /// A guessed limit on bytes leaves this much beside the header and pins: a short checkpoint and a request.
    pub(crate) const LEAST_BYTES_FOR_HISTORY: u64 = 4000;
}

/// The default preset's choice of a remedy.
pub(crate) mod ladder {
    use crate::model::Share;

    /// The least that masking must free, as a share of the window, to be worth breaking the cache.
    pub(crate) const LEAST_BATCH: Share = Share(1, 10);
    /// An edit under pressure must get this share of the least batch below the threshold, or the next
    /// step would need another.
    pub(crate) const RELIEF: Share = Share(1, 2);
    /// A batch that makes the provider read this share of the working set again may as well be a summary.
    pub(crate) const DEEP_EDIT: Share = Share(1, 2);
    /// The tail takes at most this share of the room, whatever the settings say.
    pub(crate) const MOST_TAIL: Share = Share(1, 2);
    /// A summary that cannot make the request fit is still made if it frees this share of the room.
    pub(crate) const PARTIAL_SUMMARY: Share = Share(1, 4);
    /// Masking to fit frees this share of the window more than is needed, as its lists take some back.
    pub(crate) const SQUEEZE_MARGIN: Share = Share(3, 100);

    /// Old media go until a request is at this share of the limit, so that the next ones do not break the cache again.
    pub(crate) const AFTER_UNLOADING: Share = Share(3, 4);
    /// Media above this size go before any text is given up. No image at a default resolution is so large.
    pub(crate) const LARGE_MEDIA: crate::model::Estimate = crate::model::Estimate(5000);
    /// New media must leave this share of a limit on bytes for the conversation.
    pub(crate) const BYTES_FOR_TEXT: Share = Share(1, 16);

    // How often one step may use each remedy. Sizes after an edit are only predicted, so a remedy may
    // fall short and be needed again. The bounds are what makes every step end.

    /// Removals of media: for the limits, then of new ones for the window, then of old ones.
    pub(crate) const UNLOADINGS: u8 = 3;
    /// Maskings that are expected to be enough.
    pub(crate) const SUFFICIENT_MASKINGS: u8 = 3;
    /// Those, and one more that frees whatever it can.
    pub(crate) const MASKINGS: u8 = 4;
    /// Waits for compactions that others began.
    pub(crate) const WAITS: u8 = 4;
    /// Summaries by a model, and likewise digests: one that spares the tail, and one that does not.
    pub(crate) const SUMMARIES: u8 = 2;
    /// Shortenings between two summaries of everything.
    pub(crate) const SHORTENINGS: u8 = 3;
    /// Summaries of everything: by the model, by the digest, and by the digest keeping only the latest words.
    pub(crate) const FULL_FOLDS: u8 = 3;
}

/// The defaults of the numbers that the tuner varies. `examples/tune.rs` chose them, on recorded sessions.
pub(crate) mod tuned {
    /// How many times over the cached reads of a batch must have paid for breaking the cache. What is
    /// masked may be wanted again, and the session may end before the saving comes in.
    pub(crate) const PAYBACK: f64 = 1.5;
    /// The same where edits wait for a turn to open. The next chance may be many steps away, so it is lower.
    pub(crate) const TURN_PAYBACK: f64 = 1.0;
    /// The working set of an agent that edits much is larger by this many times the setting...
    pub(crate) const EDITING_GROWTH: f64 = 2.4;
    /// ...once this share of its calls are edits. One that only reads seldom quotes what it has read.
    pub(crate) const BUSY_EDITING: f64 = 0.2;
    /// A batch of this size is worth breaking the cache for, however large the window.
    pub(crate) const BATCH_TOKENS: u64 = 20_000;
    /// The list of names that a batch or a checkpoint leaves: about 150. More were seldom used.
    pub(crate) const NAMES_TOKENS: u64 = 600;
    /// The first so many tokens of the room are for the checkpoint and new results. In a small window each
    /// edit comes soon after the last, and writes all that is kept again.
    pub(crate) const RESERVED_TOKENS: u64 = 8000;
    /// The working set takes at most this share of the rest.
    pub(crate) const WORKING_SET_ROOM: f64 = 0.25;
    /// With the files in use, it may take this share of all the room.
    pub(crate) const IN_USE_ROOM: f64 = 0.17;
}

/// The names that are listed when their text leaves.
pub(crate) mod names {
    /// A name that the model or the user wrote counts this many times as much as one in a result.
    pub(crate) const OWN_WEIGHT: f64 = 3.0;
    /// A mention counts half as much after so many messages.
    pub(crate) const HALF_AGE: f64 = 40.0;
}

/// Masking, and what it spares.
pub(crate) mod mask {
    use crate::model::{Estimate, Share, Tokens};

    /// About what is left of a masked result.
    pub(crate) const RESULT_LEFT: Estimate = Estimate(40);
    /// A call of up to this size stays whole.
    pub(crate) const LEAST_ARGUMENTS: Estimate = Estimate(128);
    /// An argument of up to this many bytes is a name or a command, and stays.
    pub(crate) const SHORT_ARGUMENT: usize = 160;
    /// About what a result takes to say that its call has lost arguments.
    pub(crate) const ARGUMENTS_NOTE: Estimate = Estimate(24);

    /// A view of a file is superseded when later ones repeat all but this share of its text.
    pub(crate) const LEAST_NOVELTY: f64 = 0.3;
    /// Up to this staleness, which is about ten steps, a file is still being worked on.
    pub(crate) const IN_USE_STALENESS: f64 = 20.0;
    /// A file in use may stretch the working set to this many times the setting, or the next edit would be blind.
    pub(crate) const STRETCH: u64 = 2;
    /// A view counts as just read until so many steps have done something other than read.
    pub(crate) const JUST_READ_STEPS: u32 = 3;
    /// A file's views stay for so many steps after an edit of it. Its client tells the model not to read it again.
    pub(crate) const JUST_EDITED_STEPS: u32 = 4;
    /// They leave this share of `JUST_READ_ROOM` free, or a small window would be edited at every step.
    pub(crate) const LEFT_FOR_READING: Share = Share(1, 2);
    /// So many of the latest failures stay. Older ones were mostly slips, which a different command has put right.
    pub(crate) const MOST_FAILURES: usize = 3;
    /// So many of the latest jobs outlast a summary. Clients do not always say when one has ended.
    pub(crate) const MOST_JOBS: usize = 12;
    /// A placeholder has this many code points of a command or a path: enough to know it again.
    pub(crate) const SUBJECT_CHARS: usize = 48;
    /// It has this many of the line with a job's handle, which may also say where its output is.
    pub(crate) const HANDLE_CHARS: usize = 400;
    /// With what was just read, the working set may take this share of the room. The rest is for new results.
    pub(crate) const JUST_READ_ROOM: Share = Share(2, 3);

    /// The list of paths that a batch leaves behind. Every batch adds one, so it is short.
    /// Names may take as much of the window again.
    pub(crate) const BATCH_LEDGER: (Tokens, Share) = (Tokens(250), Share(1, 100));
    /// The list of paths in a checkpoint: at most so many tokens, and at most this share of the window.
    pub(crate) const CHECKPOINT_LEDGER: (Tokens, Share) = (Tokens(1800), Share(2, 100));
}

/// The user's words in a checkpoint.
pub(crate) mod words {
    use crate::model::{Estimate, Share, Tokens};

    /// The user's texts stay whole up to this share of the window. They are about 2% of a transcript.
    pub(crate) const WHOLE: Share = Share(1, 16);
    /// With what is left of those that are cut, they take at most this share.
    pub(crate) const ALL: Share = Share(1, 12);
    /// All quotes together take at most this share of the room, which matters beside a large system prompt.
    pub(crate) const MOST_ROOM: Share = Share(1, 4);
    /// The window to go by until it is known.
    pub(crate) const UNKNOWN_WINDOW: Tokens = Tokens(100_000);
    /// A longer text was pasted or generated, and not typed.
    pub(crate) const LONG_PASTE: Estimate = Estimate(1000);
    /// Less than this of a text would be little but the marker.
    pub(crate) const LEAST_CUT: Estimate = Estimate(80);
    /// About what the tags round a quote take.
    pub(crate) const MARKUP: Estimate = Estimate(14);
    /// How many of the texts that there was no room for are named by their seqs.
    pub(crate) const NAMED_LEFT_OUT: usize = 8;

    /// An answer of up to this size may make no sense without the reply before it.
    pub(crate) const SHORT_ANSWER: Estimate = Estimate(30);
    /// One of up to this size, such as "go on" or "option 2", makes none, and is no new request.
    pub(crate) const BARE_ANSWER: Estimate = Estimate(8);
    /// What is quoted of a reply that asks something: a question and a few options.
    pub(crate) const ASKING_REPLY: Estimate = Estimate(400);
    /// What is quoted of any other: its last sentences.
    pub(crate) const PLAIN_REPLY: Estimate = Estimate(80);
    /// The quoted replies take at most this share of the window...
    pub(crate) const REPLIES: Share = Share(1, 32);
    /// They take at most this share of what a checkpoint stands for, so that it is still much smaller.
    pub(crate) const REPLIES_OF_SPAN: Share = Share(1, 4);
    /// ...and at most this. What older answers settled is in the summary.
    pub(crate) const MOST_REPLIES: Estimate = Estimate(1500);
}

/// Answers, plans, skills and found tools.
pub(crate) mod guidance {
    use crate::model::Share;

    /// Guidance takes at most this share of the window, which holds a skill and a plan in 32,000 tokens...
    pub(crate) const MOST_WINDOW: Share = Share(1, 6);
    /// ...and of the room.
    pub(crate) const MOST_ROOM: Share = Share(1, 4);
    /// System messages and notices take at most this share of the room, before any guidance.
    pub(crate) const NOTICES_ROOM: Share = Share(1, 3);
    /// The step that started a job stays if it takes at most this share of the room.
    pub(crate) const JOB_ROOM: Share = Share(1, 12);
    /// The todo list in a checkpoint takes at most this share of the window, which holds 15 items in 4,000 tokens.
    pub(crate) const MOST_TODOS: Share = Share(1, 12);
    /// A skill lapses after so many further requests. The first few are often about the same work.
    pub(crate) const SKILL_REQUESTS: usize = 3;
}

/// How many code points the digest shows of each thing: enough to know it again.
pub(crate) mod digest {
    /// The assistant's last words, which usually say where the work stands.
    pub(crate) const LATEST_CHARS: usize = 900;
    pub(crate) const SAID_CHARS: usize = 280;
    /// The checkpoint has the whole of a request.
    pub(crate) const REQUEST_CHARS: usize = 60;
    /// Where the checkpoint quotes no request, the digest has a paragraph of each...
    pub(crate) const UNQUOTED_REQUEST_CHARS: usize = 600;
    /// ...and they get this many parts of it, which is at least a third.
    pub(crate) const UNQUOTED_REQUEST_PARTS: u64 = 12;
    pub(crate) const CALL_CHARS: usize = 120;
    pub(crate) const ERROR_CHARS: usize = 100;
}

/// Cutting messages that do not fit.
pub(crate) mod shorten {
    use crate::model::{Estimate, Share};

    /// The least that is left of a piece: the marker and its frame.
    pub(crate) const FLOOR: Estimate = Estimate(32);
    /// What old text keeps if cutting it alone is enough: a few lines, which still tell what it was.
    pub(crate) const OLD_TEXT_FLOOR: Estimate = Estimate(128);
    /// What a cut piece costs beyond its text, with a little to spare.
    pub(crate) const FRAME: Estimate = Estimate(10);
    /// The user's request is spared up to this share of the room...
    pub(crate) const REQUEST_ROOM: Share = Share(1, 2);
    /// ...or of the window, if that is more. So a request of a quarter of the window is always whole.
    pub(crate) const REQUEST_WINDOW: Share = Share(2, 7);
    /// A request that must be cut anyway keeps this share of the room before the user's earlier words are cut.
    pub(crate) const CUT_REQUEST_ROOM: Share = Share(1, 4);
    /// Earlier messages of the same turn share this much of the room, so that they do not crowd out its results.
    pub(crate) const EARLIER_REQUEST_ROOM: Share = Share(1, 4);
    /// Each further shortening for a limit on bytes takes this many times what seems needed.
    /// The last then suffices for text with a quarter of the average bytes to a token.
    pub(crate) const BYTES_RETRY_FACTOR: u64 = 2;
    /// A step's first cut leaves this share of the room if some tokens are unseen. The next cut sees how many went.
    pub(crate) const FIRST_CUT_LEAVES: Share = Share(3, 4);
    /// A checkpoint or an earlier message of the user's keeps this share of the room until all results are cut.
    pub(crate) const WORDS_ROOM: Share = Share(1, 4);
    /// A checkpoint keeps up to this share if its quotes need that.
    pub(crate) const MOST_WORDS_ROOM: Share = Share(1, 2);
    /// What it needs besides them: its preamble, and a few lines of its summary.
    pub(crate) const BESIDE_QUOTES: Estimate = Estimate(300);
    /// Beside images, the text of a result takes at most this share of what the result may keep.
    pub(crate) const TEXT_BESIDE_MEDIA: Share = Share(1, 2);
}

/// Summaries, digests and checkpoints.
pub(crate) mod summary {
    use crate::model::{Estimate, Share, Tokens};

    /// A smaller span is not worth a call: the shortest summary, with its frame, would be about as large.
    pub(crate) const LEAST_SPAN: Estimate = Estimate(250);
    /// A shorter reply is taken for a refusal. Length is the test, as wording varies with language and model.
    pub(crate) const LEAST_SUMMARY: Estimate = Estimate(40);
    /// Of a long history that is new to a proxy, a summary reads this many windows from the start, which states the task.
    pub(crate) const WINDOWS_READ_AT_START: u64 = 1;
    /// And this many from the end. Recall reaches the rest.
    pub(crate) const WINDOWS_READ_AT_END: u64 = 7;
    /// About what a checkpoint's preamble and tags take.
    pub(crate) const CHECKPOINT_FRAME: Estimate = Estimate(110);
    /// The part of a summarizer's window that is left free for its template and for errors of counting.
    pub(crate) const WINDOW_MARGIN: Share = Share(1, 50);
    /// A summary takes at most this share of the window.
    pub(crate) const MOST_WINDOW: Share = Share(1, 8);
    /// The room for reasoning beside it takes at most this share.
    pub(crate) const MOST_REASONING: Share = Share(1, 4);
    /// A word is about 1.5 tokens, so asking for a word for each 3 tokens of the cap leaves half of it to spare.
    pub(crate) const CAP_PER_WORD: u64 = 3;
    /// At most a word for so many tokens of the span is asked for, so that the summary is much smaller.
    pub(crate) const SPAN_PER_WORD: u64 = 4;
    /// Fewer words than this could be taken for a refusal.
    pub(crate) const LEAST_WORDS: u64 = 60;
    /// In a smaller window the full instruction does not fit after the session's prefix, so the call would miss the cache.
    pub(crate) const BRIEF_INSTRUCTION_BELOW: Tokens = Tokens(4000);
    /// The words around a piece of a span, and the message's frame.
    pub(crate) const PIECE_FRAME: Estimate = Estimate(16);
    /// How often one compaction may find the summarizer's window smaller than was thought.
    pub(crate) const WINDOW_SHRINKS: u32 = 10;
    /// If the refusal states no window, the next to try is this share of the refused call.
    pub(crate) const NEXT_WINDOW: Share = Share(2, 3);

    /// At most this many windows of what digests stood for are read back, which bounds the calls after an outage.
    pub(crate) const BACKLOG_WINDOWS: u64 = 8;
    /// In that backlog, a message that was shortened is read whole only up to this many windows.
    pub(crate) const WHOLE_MESSAGE_WINDOWS: u64 = 2;

    /// A digest takes at most this share of the window...
    pub(crate) const DIGEST_WINDOW: Share = Share(1, 16);
    /// ...and of what it replaces.
    pub(crate) const DIGEST_SPAN: Share = Share(1, 3);
    /// A model's earlier summary is better than the digest's lists, so it may take this share of the digest.
    pub(crate) const EARLIER_SUMMARY: Share = Share(2, 3);
}

/// Answers of the recall tools.
pub(crate) mod recall {
    use crate::model::{Estimate, Share};

    /// The largest answer, however large the window. The model can ask for the next page.
    pub(crate) const MOST_ANSWER: Estimate = Estimate(4000);
    /// What an answer's own words and its frame can take.
    pub(crate) const FRAME: Estimate = Estimate(48);
    /// The answers of one step together take at most this share of the room that is left.
    pub(crate) const ROOM: Share = Share(1, 2);
    /// The room that is taken to be left in a full window, if the next step will make it: enough for a page...
    pub(crate) const ROOM_TO_MAKE: Estimate = Estimate(2000);
    /// ...but at most this share of what the conversation may take.
    pub(crate) const SHARE_TO_MAKE: Share = Share(1, 4);
    /// The most messages that one search lists.
    pub(crate) const HITS: usize = 12;
    /// The most words of a query that are looked for one by one.
    pub(crate) const MOST_WORDS: usize = 16;
    /// Code points shown on each side of a match.
    pub(crate) const CONTEXT: usize = 80;
}

/// Waiting, retrying and giving up.
pub(crate) mod runtime {
    use std::time::Duration;

    use crate::model::Estimate;

    /// How often a request is made in all, if an actor dies with it.
    pub(crate) const ATTEMPTS: usize = 3;
    /// A larger surface is examined off the async workers, as that can take over a millisecond.
    pub(crate) const INLINE_SURFACE: Estimate = Estimate(20_000);
    /// How often a summary call is made again after a failure that may pass.
    pub(crate) const CALL_RETRIES: usize = 2;
    /// The wait before the first of them. It doubles after that.
    pub(crate) const FIRST_RETRY_DELAY: Duration = Duration::from_millis(200);
    /// Providers ask for waits as long as a day. Past this, the call is given up, as OpenAI's own SDK does.
    pub(crate) const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(120);
    /// A call that is never silent still ends after this many times the timeout. By default that is an
    /// hour, in which a model that writes three tokens a second reaches the default cap.
    pub(crate) const LONGEST_CALL_TIMEOUTS: u32 = 12;
    /// A tenant may have one in this many of a shared summarizer's calls in flight.
    pub(crate) const TENANT_SHARE_PARTS: usize = 2;
    /// So many failed calls in a row, over all of a tenant's sessions, show that the summarizer itself is down.
    pub(crate) const SHARED_FAILURES: u32 = 6;
    /// How long a failed summarizer is first left alone.
    pub(crate) const FIRST_REST: Duration = Duration::from_secs(10);
    /// A busy session tries it again sooner, after logging this many events.
    pub(crate) const FIRST_REST_EVENTS: u64 = 16;
    /// Each further failure multiplies both by this.
    pub(crate) const REST_GROWTH: u32 = 4;
    /// An outage that has ended is noticed within this time.
    pub(crate) const LONGEST_REST: Duration = Duration::from_secs(600);
}

/// Where cache marks go.
pub(crate) mod cache {
    use crate::model::Estimate;

    /// A result of up to this size is too small to be masked later.
    pub(crate) const SETTLED_RESULT: Estimate = Estimate(56);
    /// The same for a call's arguments.
    pub(crate) const SETTLED_ARGUMENTS: Estimate = Estimate(128);
    /// The history is cached for an hour only after so many pauses. One is no habit.
    pub(crate) const LEAST_PAUSES: u32 = 2;
    /// A smaller system prompt with its tools is cheap to write again, and some models would not cache it.
    pub(crate) const LEAST_LASTING_OPENING: Estimate = Estimate(4096);
}

/// Estimating a bill.
pub(crate) mod cost {
    use crate::model::{Share, Tokens};

    /// Claude Code and Codex summarize their own history at about this share of the window.
    pub(crate) const OWN_SUMMARY_AT: Share = Share(9, 10);
    /// A recorded prompt under this share of the one before follows such a summary. Dropped thinking frees less.
    pub(crate) const OWN_SUMMARY_FALL: Share = Share(3, 5);
    /// The length that such a summary is taken to have, as a share of the window.
    pub(crate) const OWN_SUMMARY_WINDOW: Share = Share(1, 40);
    /// Few in the recorded sessions are longer than this, whatever the window.
    pub(crate) const LONGEST_OWN_SUMMARY: Tokens = Tokens(5000);
    /// The usual length of a token of prose, by which a summary with no usage is sized.
    pub(crate) const BYTES_PER_TOKEN: u64 = 4;
    /// A shorter line, such as a closing brace, is no sign that a file was seen.
    pub(crate) const LEAST_QUOTED_BYTES: usize = 24;
    /// The call with which a model looks something up.
    pub(crate) const LOOKUP_CALL: Tokens = Tokens(80);
    /// What it gets back: about 150 lines of code.
    pub(crate) const LOOKUP_RESULT: Tokens = Tokens(1600);
}

/// Telling a client's housekeeping from a change that takes something back.
pub(crate) mod sync {
    use crate::model::Share;

    /// Gemini CLI cuts old results to 2 KiB. No client cuts a shorter one to save room.
    pub(crate) const LEAST_CUT_RESULT: usize = 2048;
    /// A result that keeps this many bytes of its start was cut for its length, and not for what it said.
    pub(crate) const LEAST_EXCERPT: usize = 512;
    /// A result that keeps more than this of its length was edited, and not cut.
    pub(crate) const CUT_RESULT: Share = Share(3, 4);
}

/// A whole turn in one call.
pub(crate) mod agent {
    use std::time::Duration;

    /// Stops a model that calls tools for ever. A host whose turns are longer raises it, or resumes.
    pub(crate) const MOST_STEPS: usize = 200;
    /// The cap on a reply is at most one part in this many of the window, so that the history keeps the rest.
    pub(crate) const WINDOW_PER_CAP: u64 = 4;
    /// With delays that double from the first, they outlast an outage of a few seconds.
    pub(crate) const RETRIES: usize = 4;
    pub(crate) const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
    /// Limits on rate are by the minute. A provider that asks for longer has a limit that the user should hear of.
    pub(crate) const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(60);
    /// A model that hides its thinking can send nothing for minutes. The vendors' own clients wait this long.
    pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(600);
    /// Updates that may wait for a slow reader before the run is made to wait.
    pub(crate) const QUEUED_UPDATES: usize = 64;
}
