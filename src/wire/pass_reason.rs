//! Why a proxy sends a request on without folding it.

use serde::{Deserialize, Serialize};

/// Why a request was passed through to the upstream as it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum PassReason {
    /// A Responses request names earlier items by `item_reference`.
    ItemReference,
    /// A Responses request has `previous_response_id`.
    PreviousResponse,
    /// A Responses request has `conversation`.
    StoredConversation,
    /// A Responses request has `prompt`.
    StoredPrompt,
    /// A Responses request has `background`.
    Background,
    /// An Anthropic request has `thread`.
    Thread,
    /// An Anthropic request asks the provider to compact the history.
    ProviderCompaction,
    /// A Gemini request has `cachedContent`.
    CachedContent,
    /// The request asks for more than one reply.
    SeveralReplies,
    /// A chat request has `functions`, which cannot be mixed with foldlog's `tools`.
    LegacyFunctions,
    /// A tool's definition holds a key, and definitions are logged.
    KeyInTool,
    /// The request has an AWS signature, which a fold would break, and the proxy's transport does not sign.
    AwsSignature,
    /// The body has far more values, messages or fields than a conversation of its size.
    OddShape,
    /// The path or the body is not one of the four wire forms.
    UnknownForm,
    /// The [`Tenancy`](crate::proxy::Tenancy) gave the request no tenant.
    NoTenant,
    /// The request could not be read, or its session failed.
    Failure,
    /// The request is a lone question, a summary call, or a count of a history that has no fold.
    NothingToFold,
    /// The path takes no conversation, as a list of models does not.
    OtherPath,
}

impl PassReason {
    /// A short name in snake case, which is also the `reason` label of `foldlog_proxy_passed_total`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether a conversation went unfolded, so that its user should be told. The other reasons are routine.
    pub fn is_missed_fold(self) -> bool {
        !matches!(self, Self::NothingToFold | Self::OtherPath)
    }

    /// The reason in words that can follow "3 requests were not folded: ".
    pub fn description(self) -> &'static str {
        match self {
            Self::ItemReference => "earlier items are named by `item_reference`, and only the provider has them",
            Self::PreviousResponse => "`previous_response_id` leaves the history with the provider",
            Self::StoredConversation => "`conversation` leaves the history with the provider",
            Self::StoredPrompt => "`prompt` names a prompt that only the provider has",
            Self::Background => "`background` leaves the reply with the provider",
            Self::Thread => "`thread` leaves the history with the provider",
            Self::ProviderCompaction => "the provider is asked to compact the history itself",
            Self::CachedContent => "`cachedContent` leaves a part of the prompt with the provider",
            Self::SeveralReplies => "more than one reply is asked for",
            Self::LegacyFunctions => "tools are offered in the old field `functions`",
            Self::KeyInTool => "a tool's definition holds a key, which must not be logged",
            Self::AwsSignature => "an AWS signature covers the host and the body, so it does not hold behind a proxy",
            Self::OddShape => "the body has far more values, messages or fields than a conversation of its size",
            Self::UnknownForm => "the conversation is in a form that foldlog does not read",
            Self::NoTenant => "no tenant was found, as for a request from a web page that has no key",
            Self::Failure => "foldlog failed to read the request or to open its session",
            Self::NothingToFold => "there was no history to fold",
            Self::OtherPath => "the path takes no conversation",
        }
    }

    /// What to change so that such requests are folded, if a change would do that.
    pub fn cure(self) -> Option<&'static str> {
        Some(match self {
            Self::ItemReference => "set `store: false` (in Vercel's AI SDK, under `providerOptions.openai`)",
            Self::PreviousResponse => "send the whole history in `input`, and leave out `previous_response_id`",
            Self::StoredConversation => "send the whole history in `input`, and leave out `conversation`",
            Self::StoredPrompt => "send the prompt's text in `instructions`, and leave out `prompt`",
            Self::Background => "set `background: false`",
            Self::Thread => "send the whole history in `messages`, and leave out `thread`",
            Self::ProviderCompaction => "take the `compact_` edit out of `context_management`",
            Self::CachedContent => "send the cached part in `contents`, and leave out `cachedContent`",
            Self::SeveralReplies => "set `n` or `candidateCount` to 1",
            Self::LegacyFunctions => "offer the functions in `tools`",
            Self::KeyInTool => "leave `authorization` and `headers` out of the tool's definition",
            Self::AwsSignature => "start `foldlog serve` with `--sign-aws`, or use a Bedrock API key",
            Self::UnknownForm => "use the server's OpenAI, Anthropic or Gemini endpoint, such as Ollama's `/v1`",
            Self::NoTenant => "send an API key",
            Self::OddShape | Self::Failure | Self::NothingToFold | Self::OtherPath => return None,
        })
    }

    /// The reason for a request to a path that no wire form serves.
    pub(crate) fn of_path(path: &str) -> Self {
        /// Bedrock's Converse, and Ollama's own chat.
        const OTHER_FORMS: [&str; 3] = ["/converse", "/converse-stream", "/api/chat"];
        if OTHER_FORMS.iter().any(|end| path.ends_with(end)) { Self::UnknownForm } else { Self::OtherPath }
    }
}
