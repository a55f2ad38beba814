//! What a session has cost, beside what its agent would have paid alone.
//!
//! Every figure that foldlog shows comes from a [`CostModel`], which reads nothing but the log. A call is priced
//! from the usage that its provider reported. A call that was never made, or that has no usage, is priced from its
//! size and from a model of the provider's prefix cache. Where foldlog changed nothing, both sides are the same call.
//!
//! ```
//! # use foldlog::{Api, Header, Message, Route, Runtime, Usage, store};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> foldlog::Result<()> {
//! # let runtime = Runtime::builder().start().await?;
//! let session = runtime.session("chat-42").await?;
//! session.set_header(Header::new(Route::new(Api::Anthropic, "anthropic", "claude-opus-5-5"))).await?;
//! let turn = session.begin_turn("Hello.").await?;
//! turn.pre_step().await?;
//! turn.append_reply(Message::assistant("Hi."), Some(Usage::new(250_000, 0))).await?;
//!
//! let costs = store::costs(runtime.store(), session.id()).await?.total();
//! assert_eq!((costs.dollars().unwrap().total, costs.ratio()), (1.0, 1.0));
//! # Ok(()) }
//! ```

mod alone;
mod calls;
mod figures;
mod model;
mod pricing;
#[cfg(test)]
mod tests;

pub use self::{
    figures::{Amounts, Costs, PromptTokens},
    model::CostModel,
    pricing::PricedCall,
};
pub use crate::{
    log::SessionOrigin,
    model::{Bill, Charge},
};
