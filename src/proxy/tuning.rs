//! The proxy's numbers, each with its reason.

use std::time::Duration;

/// Gemini CLI hangs up after 60 seconds without headers, and the upstream needs some of those.
pub(super) const SUMMARY_WAIT: Duration = Duration::from_secs(40);
/// How long a request that takes back a step waits for a summary under way, which would otherwise be lost.
pub(super) const SETTLE_WAIT: Duration = Duration::from_secs(10);
/// A store that takes longer to answer is taken to be down.
pub(super) const STORE_WAIT: Duration = Duration::from_secs(5);
/// It is then left alone for this long, so that not every request waits for it.
pub(super) const STORE_REST: Duration = Duration::from_secs(10);
/// A session that takes longer to count and log a history is taken to be stuck.
pub(super) const SESSION_WAIT: Duration = Duration::from_secs(30);
/// How long a reply's end waits for it to be stored, so that another proxy can serve the next request.
pub(super) const SAVE_WAIT: Duration = Duration::from_secs(1);
/// A retry can arrive just before the hang-up of the request that it replaces.
pub(super) const HANG_UP_WAIT: Duration = Duration::from_millis(250);
/// After this long unused, a conversation and its key leave memory. Few tool calls take longer.
pub(super) const IDLE: Duration = Duration::from_secs(15 * 60);
pub(super) const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// How long a summary is kept for an equal call. Retries and best-of-n come within seconds.
pub(super) const SUMMARY_KEPT: Duration = Duration::from_secs(60);

/// How long a stream's head waits for the reply to begin. Until it is sent, a refusal can keep its own status.
pub(super) const HEAD_WAIT: Duration = Duration::from_secs(2);
/// How long a part of a reply is held, to be checked. Clients that count only events as life wait far longer.
pub(super) const HOLD_WAIT: Duration = Duration::from_secs(20);
/// While it is held, the client is sent a comment this often, so that no timeout on reading ends the call.
pub(super) const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(1);
/// How long a reply's end waits for its usage. Usage that comes later is relayed, but not logged.
pub(super) const ENDING_WAIT: Duration = Duration::from_secs(5);
/// Events that may wait for a slow client before the upstream is made to wait.
pub(super) const QUEUED_CHUNKS: usize = 16;

/// Replies that the proxy answers itself in one request: enough to search and read a few pages.
pub(super) const HIDDEN_ROUNDS: usize = 8;
/// Attempts to place a request, each of which may find that another process has changed the session.
pub(super) const PLACINGS: usize = 3;
/// A sync with more than this to count takes milliseconds of a core, and waits for its turn.
pub(super) const LARGE_SYNC_BYTES: usize = 32 << 10;
/// Enough to keep the cores busy while some wait for the store.
pub(super) const LARGE_SYNCS_PER_CORE: usize = 3;

/// What the bodies of all requests under way may take, unless the host says otherwise: four of the largest, or a
/// few hundred full windows.
pub(super) const BODY_MEMORY: usize = 256 << 20;
/// How long a body waits for room in that memory. Most replies take a few seconds, and free their bodies as they end.
pub(super) const BUDGET_WAIT: Duration = Duration::from_secs(5);
/// A client that found no room is told to come back after this many seconds.
pub(super) const RETRY_AFTER_SECONDS: &str = "2";
/// For how long the rest of its body is read and thrown away first.
pub(super) const DISCARD_WAIT: Duration = Duration::from_secs(5);
/// How long a client may send nothing in the middle of its body.
pub(super) const BODY_SILENCE: Duration = Duration::from_secs(30);
/// How long it may take over a whole body. The largest then needs 2 Mbit/s.
pub(super) const BODY_WAIT: Duration = Duration::from_secs(5 * 60);
/// The most that is set aside for a body on the word of its `Content-Length`. It holds a full window.
pub(super) const FIRST_BUFFER_BYTES: usize = 4 << 20;
/// How much is decompressed before it is charged to the budget.
pub(super) const DECODED_AT_ONCE: usize = 128 << 10;

/// A JSON value takes up to 100 bytes once it is read. A body may have this many, and is otherwise sent on unread...
pub(super) const FREE_VALUES: usize = 250_000;
/// ...but for one more value for each so many of its bytes. Real histories have one in 100 bytes or more.
pub(super) const BYTES_PER_VALUE: usize = 64;
/// Likewise for messages and tools, each of which takes about 2 kB in a session. No window holds this many...
pub(super) const FREE_MESSAGES: usize = 30_000;
/// ...and the messages of a history that has outgrown many windows are of this size or more.
pub(super) const BYTES_PER_MESSAGE: usize = 1 << 10;
/// The system prompt, tools and fields are copied several times. No window holds more of them than this.
pub(super) const MOST_OPENING_BYTES: usize = 8 << 20;
/// No provider takes a tenth as many fields in a request.
pub(super) const MOST_FIELDS: usize = 1000;

/// For each tenant, a few megabytes: the messages of a few dozen long conversations.
pub(super) const REMEMBERED_MESSAGES: usize = 50_000;
/// The size of the conversations that may be in memory alone, because they are not worth storing yet or the store
/// is down. Past it the least recently used are dropped.
pub(super) const UNSAVED_BYTES: usize = 256 << 20;
/// What each conversation counts for beside its text, stored or not: about what its actor and its session take.
pub(super) const CONVERSATION_BYTES: usize = 16 << 10;
/// A rewind may read a session's whole log. So a session with nothing folded is left for a new one once its log has
/// this many events...
pub(super) const WORN_EVENTS: u64 = 128;
/// ...and this many more for each of its messages, which is twice what a message and its turn need.
pub(super) const WORN_EVENTS_PER_MESSAGE: u64 = 8;
/// How many of the latest conversations with a key are compared with a history. A crowd may share one template.
pub(super) const CANDIDATES_PER_KEY: usize = 8;
/// How many of the latest stored sessions that began as a history does are compared with it.
pub(super) const STORED_IN_FAMILY: usize = 32;
/// Under another system prompt, fewer tokens than this in common are taken for a stock opening.
pub(super) const STOCK_OPENING: u64 = 256;

/// A cap of up to one part in this many of the window is always honoured. That is 64,000 of 200,000.
pub(super) const WINDOW_PER_KEPT_CAP: u64 = 3;
/// For a larger cap, one part in this many is kept free.
pub(super) const WINDOW_PER_LOWERED_CAP: u64 = 4;
/// A larger cap is still sent if it fits with one part in this many of the prompt to spare for a miscount.
pub(super) const PROMPT_PER_MARGIN: u64 = 4;

/// A local server tells its window at once, and a step waits no longer than this for one that does not.
pub(super) const LOCAL_ANSWER_WAIT: Duration = Duration::from_secs(1);
/// A model may be loaded only by its first step, so a server that tells nothing is asked before this many.
pub(super) const FIRST_ASKS: u32 = 2;
/// A server that has told its window is asked again after this long, since its user may restart it with another.
pub(super) const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
/// One that has not is probably a gateway, and is asked seldom.
pub(super) const ASK_OTHERS_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);
/// Clients choose the names of models, so only this many are remembered.
pub(super) const KNOWN_LOCAL_MODELS: usize = 1000;

/// The sessions whose saving is in a proxy's own costs. One agent's run has a few dozen.
pub(super) const PRICED_SESSIONS: usize = 1000;
/// A longer id of a conversation is not stored. Clients use UUIDs.
pub(super) const AGENT_ID_BYTES: usize = 128;
