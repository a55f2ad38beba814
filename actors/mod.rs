//! What waits: the actors, and the handles through which a host reaches them.
//!
//! Each module imports only from those above it in this list. `docs/guarantees.md` draws the actors.
//!
//! | Module | Holds |
//! |---|---|
//! | `lifecycle`, `worker` | Shutdown, answers and retries; the address of an actor that may be restarting |
//! | `session` | The SessionActor, and the link to it |
//! | `summarizer`, `pruner` | Those actors, and the queue of summary calls |
//! | `compaction` | Carrying out what the engine decides, with the host's backend and hooks |
//! | `pressure` | The PressureMonitor |
//! | `host` | `Session`, `Turn` and the host's messages |
//! | `supervisor`, `tenant`, `runtime` | Restarts, putting sessions away, tenants, and the builder |

mod compaction;
mod host;
mod lifecycle;
mod pressure;
mod pruner;
mod runtime;
mod session;
mod summarizer;
mod supervisor;
mod tenant;
mod worker;

pub use self::{
    compaction::{Backend, Compactor, HookError, Hooks, StandardBackend, Upcoming, Verdict},
    host::{
        Agent, CommandReply, Controls, Need, Run, RunError, Session, SessionRequest, Subscription, Synced, Tool, Turn,
        Update,
    },
    pressure::Recovery,
    runtime::{Builder, Runtime, Stats},
    supervisor::RuntimeMessage,
    tenant::Tenant,
};
