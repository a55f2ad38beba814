//! The providers' wire forms: messages, headers, requests and replies in their own JSON.

mod header;
mod message;
mod model_tool;
mod reply;
mod request;

pub(crate) use self::message::{Block, Change, Part, Piece, text_block};
pub use self::{header::Header, message::Message, model_tool::ModelTool, reply::Reply, request::Request};
