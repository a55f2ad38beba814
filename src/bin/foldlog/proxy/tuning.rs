//! The proxy's numbers, each with its reason.

use std::time::Duration;

/// Twice what Anthropic takes, since a client's whole history is larger than what is sent on.
pub const BODY_BYTES: usize = 64 << 20;
/// A side request of up to this size, about 4,000 tokens, fits any window. Its answer is not even read.
pub const SMALL_SIDE_BYTES: usize = 16 << 10;
/// Gemini CLI hangs up after 60 seconds without headers, and the upstream needs some of those.
pub const SUMMARY_WAIT: Duration = Duration::from_secs(40);
/// A store that takes longer to find and sync a session is treated as down.
pub const STORE_WAIT: Duration = Duration::from_secs(15);
pub const CONNECT_WAIT: Duration = Duration::from_secs(30);
/// How long the usage and the end of the body may take to follow a reply's last part.
pub const ENDING_WAIT: Duration = Duration::from_secs(5);
/// A retry can arrive just before the hang-up of the request that it replaces.
pub const HANG_UP_WAIT: Duration = Duration::from_millis(250);
/// Under the 30 seconds that Kubernetes gives a process to stop.
pub const DRAIN_WAIT: Duration = Duration::from_secs(25);
/// After this long unused, a conversation and its key leave memory. Few tool calls take longer.
pub const IDLE: Duration = Duration::from_secs(15 * 60);
pub const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// The kernel lowers this to its own limit. The default of 128 drops connections in a burst.
pub const BACKLOG: u32 = 4096;

/// Calls for recall alone that are answered in one request: enough to search and read a few pages.
pub const RECALL_ROUNDS: usize = 8;
/// Further such calls that are told to stop, before the reply is ended as it stands.
pub const REFUSED_ROUNDS: usize = 2;
/// Attempts at a sync, which starts again if another proxy had the session or an older message is needed.
pub const SYNC_ATTEMPTS: usize = 5;
/// A sync with more than this to count takes milliseconds of a core, and waits for its turn.
pub const LARGE_SYNC_BYTES: usize = 32 << 10;
/// Enough to keep the cores busy while some wait for the store.
pub const LARGE_SYNCS_PER_CORE: usize = 3;
/// A request that has had no turn after this long goes upstream as it came, before its client gives up.
pub const TURN_WAIT: Duration = Duration::from_secs(45);
/// Events that may wait for a slow client before the upstream is made to wait.
pub const QUEUED_CHUNKS: usize = 16;

/// For each tenant, about 2 MB: the messages of a few dozen long conversations.
pub const REMEMBERED_MESSAGES: usize = 50_000;
/// How many of a tenant's latest stored sessions are compared with a history that memory cannot place.
pub const STORED_OF_TENANT: usize = 32;
/// The same among those with its ids or its first message, which a fleet of agents may all share.
pub const STORED_IN_FAMILY: usize = 1024;
/// How many branches that a session was rewound from are watched for an agent that is still on them.
pub const LEFT_BRANCHES: usize = 4;
pub const LIST_PAGE: usize = 1000;

/// A cap of up to one part in this many of the window is always honoured. That is 64,000 of 200,000.
pub const WINDOW_PER_KEPT_CAP: u64 = 3;
/// For a larger cap, one part in this many is kept free.
pub const WINDOW_PER_LOWERED_CAP: u64 = 4;
/// A larger cap is still sent if it fits with one part in this many of the prompt to spare for a miscount.
pub const PROMPT_PER_MARGIN: u64 = 4;
