//! Sessions through the public API, against a strict stand-in for a provider. A test named `sNN_…`
//! is a fault that users of another compaction system have reported.

mod by_message;
mod caching;
mod carried;
mod command;
#[path = "../common/mod.rs"]
mod common;
mod counting;
mod crowding;
mod cuts;
mod deadlines;
mod fitting;
mod golden;
mod governing;
mod hooks;
mod host;
mod in_use;
mod interruptions;
mod masking;
mod messages;
mod model_tools;
mod other_form;
mod ownership;
mod prices;
mod provider;
mod reference;
mod refusals;
mod repairs;
mod rewind;
mod rig;
mod scheduler;
mod settings;
mod simulation;
mod steering;
#[path = "../common/strict.rs"]
#[expect(dead_code, reason = "these sessions send fields of their own")]
mod strict;
mod summaries;
mod supervision;
mod switching;
mod sync;
mod tenants;
mod thinking;
mod words;
mod writers;
