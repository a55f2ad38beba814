//! What happened in a session and what it cost, as text, as JSON and as a page.
//!
//! ```
//! # use foldlog::{Message, Runtime, report::SessionReport};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let runtime = Runtime::builder().start().await?;
//! let session = runtime.session("chat-42").await?;
//! session.append(Message::user("Why is the build red?")).await?;
//!
//! let report = SessionReport::read(runtime.store(), session.id()).await?;
//! assert_eq!(report.overview().title, "Why is the build red?");
//! let page = report.to_html(None)?;
//! # Ok(()) }
//! ```

mod history;
mod overview;
mod page;
mod saving;
mod session_report;
mod step_report;
mod steps;
mod strands;
mod subjects;
pub mod text;
mod timeline;
mod troubles;

pub use self::{
    overview::{Mode, Overview},
    page::{ListEntry, ListPage, PageError, PageLinks},
    saving::Saving,
    session_report::{Activity, SessionReport},
    step_report::StepReport,
};
