//! What a wire form must be able to do, and the one place where a form is chosen.

use serde_json::{Map, Value, value::RawValue};

use super::{
    Block, Header, Message, Part, Reply, Request, anthropic::Anthropic, body::Envelope, cache::Marks, chat::Chat,
    edit::Changes, gemini::Gemini, media::Media, part::Parsed, responses::Responses, served::Served, stream::Gather,
    tool::Tool,
};
use crate::model::{
    Api, MessageError, Role, Route, Tariff,
    json::{Fields, Object, Raw},
    known::MediaCosts,
};

/// The code for a wire form.
pub(crate) fn form(api: Api) -> &'static dyn Form {
    match api {
        // No request is made in an unknown form. Its session can only be read.
        Api::OpenAi | Api::Unknown => &Chat,
        Api::Anthropic => &Anthropic,
        Api::Responses => &Responses,
        Api::Gemini => &Gemini,
    }
}

/// Every form. Where JSON could be of two, the earlier one takes it.
pub(crate) fn all() -> impl Iterator<Item = &'static dyn Form> {
    [Api::OpenAi, Api::Anthropic, Api::Gemini, Api::Responses].into_iter().map(form)
}

/// The form that a request to any path is most likely in, given a way to ask whether it has a header.
pub(crate) fn guess_form(path: &str, has_header: impl Fn(&str) -> bool) -> &'static dyn Form {
    /// The paths at which Claude Code calls its vendor with no header of Anthropic's.
    const CLAUDE_CODE_PATHS: [&str; 4] = ["/api/hello", "/api/oauth/", "/api/claude", "/api/event_logging/"];
    let has_own_header = |form: &dyn Form| has_header(form.rules().key_header.0);
    if let Some(form) = all().find(|form| form.asks(path).is_some()) {
        form
    } else if has_header("anthropic-version")
        || has_own_header(&Anthropic)
        || CLAUDE_CODE_PATHS.iter().any(|start| path.starts_with(start))
    {
        &Anthropic
    } else if has_own_header(&Gemini) || path.contains("/v1beta/") {
        &Gemini
    } else {
        &Chat
    }
}

/// OpenAI's chat refuses a longer call id. The other forms allow more.
const LONGEST_ID: usize = 40;

/// Whether every form takes this id for a call.
pub(crate) fn is_portable_id(id: &str) -> bool {
    id.len() <= LONGEST_ID && all().all(|form| form.takes_id(id))
}

/// The plain facts about a form.
pub(crate) struct FormRules {
    pub(crate) api: Api,
    /// The provider's name that a summarizer has unless it is given another.
    pub(crate) vendor: &'static str,
    /// The cap to send when the route has none, if a request must have one.
    pub(crate) required_cap: Option<u64>,
    /// The prices of a model that is not known: its vendor's, unless many servers take the form.
    pub(crate) tariff: Tariff,
    /// Whether a system message may stand among the others.
    pub(crate) has_system_role: bool,
    /// Whether its newer models take one that changes options or tools, which a host sends only to those.
    pub(crate) has_system_options: bool,
    /// Whether some servers refuse a user message after another, or after a result.
    pub(crate) may_need_alternation: bool,
    /// Whether calls must follow the user's words or results, and a request must end with those.
    pub(crate) input_must_lead: bool,
    /// Whether its thinking is signed over all that precedes it.
    pub(crate) signs_thinking: bool,
    /// Whether a result can hold images and files.
    pub(crate) media_in_results: bool,
    pub(crate) media_costs: MediaCosts,
    /// Whether an unknown block is as valid in one message as in another.
    pub(crate) moves_unknown_blocks: bool,
    /// Whether a result repeats more of its call than the id, so that it is valid only once it is
    /// fitted to that call.
    pub(crate) fits_results: bool,
    pub(crate) cache_marks: Marks,
    /// The header that carries the API key, and what goes before the key in it.
    pub(crate) key_header: (&'static str, &'static str),
    /// Headers that every request needs.
    pub(crate) http_headers: &'static [(&'static str, &'static str)],
    /// The fields of a body that foldlog writes itself.
    pub(crate) own_fields: &'static [&'static str],
    /// Fields that would keep a summary call from giving plain text, each as a path of keys.
    pub(crate) not_for_summaries: &'static [&'static [&'static str]],
    /// Fields that a request with no tools may not have.
    pub(crate) tool_fields: &'static [&'static str],
}

/// A result on its way into a request.
pub(crate) struct Answer {
    /// Which of the reply's calls it answers.
    pub(crate) call: usize,
    /// A message of this one result, in the request's form.
    pub(crate) result: Message,
}

/// Whether other replies stand directly before and after a reply.
#[derive(Clone, Copy)]
pub(crate) struct Neighbours {
    pub(crate) reply_before: bool,
    pub(crate) reply_after: bool,
}

/// Where a request is posted.
pub(crate) struct Endpoint {
    pub(crate) path: String,
    /// A name and a value to add to the query.
    pub(crate) query: Option<(&'static str, &'static str)>,
}

/// One provider's way to write messages, tools, requests and replies.
pub(crate) trait Form: Served {
    fn rules(&self) -> &'static FormRules;

    // Messages.

    /// Reads a message that is written in this form.
    fn read(&self, json: &RawValue) -> Result<Parsed, MessageError>;

    /// The JSON of a message of this form, with one change to each of its parts.
    fn edit(&self, message: &Message, changes: Changes) -> Raw;

    /// The JSON of a message of this form without the flaws for which it would be refused.
    fn mend(&self, message: &Message) -> Raw;

    /// Whether a call may have this id.
    fn takes_id(&self, id: &str) -> bool {
        !id.is_empty()
    }

    /// The message with these ids for its calls or results, if the form needs them to be unique.
    fn with_ids(&self, message: &Message, ids: &[String]) -> Message;

    /// Writes blocks and calls as a message. Media and unknown blocks are in this form already.
    fn write(&self, role: Role, parts: &[Part]) -> Message;

    /// Writes a message of one result.
    fn write_result(&self, id: &str, blocks: &[Block], failed: bool) -> Message;

    /// Whether a message can be sent with no translation.
    fn takes(&self, message: &Message, _header: &Header) -> bool {
        message.written_in() == Some(self.rules().api)
    }

    /// What a media block holds, or `None` if the block is not of this form.
    fn read_media(&self, block: &Object) -> Option<Media>;

    /// Writes a media block, if this form can carry it in a message of this role.
    fn write_media(&self, media: &Media, role: Role) -> Option<Raw>;

    // The order of a request.

    /// A reply of this form as it must be sent, or `None` if it is to be left out.
    fn prepare_reply(&self, reply: Message, _neighbours: Neighbours) -> Option<Message> {
        Some(reply).filter(|reply| !reply.is_blank())
    }

    /// A reply with no reasoning parts, without what else is left of its thinking, if anything can be.
    fn without_signatures(&self, _reply: &Message) -> Option<Message> {
        None
    }

    /// A reply with empty thinking, if it has none and this form has a way to say that.
    fn with_empty_thinking(&self, _reply: &Message) -> Option<Message> {
        None
    }

    /// A short reply to put between two user messages. `latest` is the reply before them.
    fn bridge(&self, text: &str, _latest: Option<&Message>) -> Message {
        self.write(Role::Assistant, &[Part::text(text)])
    }

    /// A message for each of the results in `message`.
    fn split_results(&self, message: &Message) -> Vec<Message>;

    /// Whether `results`, which answers all calls of `reply` and no other, can follow it unchanged.
    fn takes_results_whole(&self, _reply: &Message, _results: &Message) -> bool {
        false
    }

    /// The messages that follow `reply`, given one answer to each of its calls.
    fn answer(&self, reply: &Message, answers: Vec<Answer>) -> Vec<Message>;

    // Tools.

    /// The functions in a tool definition, or `None` if it is not of this form. A tool that the
    /// provider defines itself has none.
    fn read_tools(&self, definition: &Object) -> Option<Vec<Tool>>;

    /// The functions that a system message of this form defines.
    fn tools_in(&self, _message: &Message) -> Vec<Tool> {
        Vec::new()
    }

    fn write_tool(&self, tool: &Tool) -> Raw;

    /// The entries of a request's list of tools.
    fn list_tools(&self, definitions: Vec<Raw>) -> Vec<Raw> {
        definitions
    }

    // Requests.

    /// The body of a request with these messages, which are all in this form.
    fn write_body(&self, request: &Request, messages: &[Message]) -> Object<'static>;

    /// Finds the pieces of a request body, or `None` if nothing shows it to be of this form.
    fn read_body<'a>(&self, body: &Fields<'a>) -> Option<Envelope<'a>>;

    /// Whether a field makes the model call a tool.
    fn forces_call(&self, name: &str, value: &RawValue) -> bool;

    // HTTP.

    /// The endpoint under a base URL whose path is `base`, with no slash at its end.
    fn endpoint(&self, base: &str, model: &str, stream: bool) -> Endpoint;

    /// The header that carries the key under a base URL with this path, and what goes before the key in it.
    fn key_header(&self, _base: &str) -> (&'static str, &'static str) {
        self.rules().key_header
    }

    /// What to change in the body if this path of a base URL is a cloud's. A null removes a field.
    fn cloud_fields(&self, _base: &str) -> Map<String, Value> {
        Map::new()
    }

    /// The fields that some servers of this form do not know, and that a request can do without.
    fn refusable_fields(&self, _route: &Route, _stream: bool) -> Vec<&'static str> {
        Vec::new()
    }

    /// What to change in the body for a server that has `refused` these fields. A null removes a field.
    fn transport_fields(&self, _request: &Request, stream: bool, _refused: &[&str]) -> Map<String, Value> {
        Map::from_iter([("stream".into(), stream.then_some(true).into())])
    }

    // Replies.

    /// Reads the body of a response that was not streamed.
    fn read_reply(&self, body: &Object) -> Result<Reply, MessageError>;

    /// Whether an event, or a body that came with status 200, is an error of this form's own kind.
    fn is_error(&self, _json: &Value) -> bool {
        false
    }

    /// Starts to put a streamed reply together.
    fn gather(&self) -> Box<dyn Gather>;
}
