//! A request that has a conversation in it, read.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    ProxyState, client_messages::ClientMessages, error::Fault, scope, scope::Scope, tenant::ProxyTenant, tuning::*,
    upstream_auth::UpstreamAuth, upstream_request::UpstreamRequest,
};
use crate::{
    log::SessionOrigin,
    model::{
        MessageError, Route,
        json::{self, Object},
    },
    wire::{ClientMarks, Header, Message, ModelTool, PassReason, Pieces, ToolChoice},
};

/// Words by which Claude Code asks for a summary of the conversation, to go on from in its place.
const SUMMARY_PROMPTS: [&str; 2] = ["CRITICAL: Respond with TEXT ONLY", "Your task is to create a detailed summary of"];
/// Codex says so in this header, with this field.
const CODEX_COMPACTION: (&str, &str) = ("x-codex-turn-metadata", r#""request_kind":"compaction""#);
/// The header that Codex sends with a ChatGPT login, and the beta that Claude Code asks for with a claude.ai one.
const CHATGPT_LOGIN: &str = "chatgpt-account-id";
const CLAUDE_LOGIN_BETA: &str = "oauth-";
/// Fields that every call needs and the log must not hold. They name the user, or may hold a key.
const PRIVATE: [&str; 5] = ["metadata", "client_metadata", "user", "safety_identifier", "mcp_servers"];
/// Fields that are about one request, and so are neither logged nor sent with a summary call.
const PASSING: [&str; 6] =
    ["stream", "stream_options", "diagnostics", "comparison_response_id", "safeguards", "fallback_credit_token"];

pub(super) struct ClientRequest<'a> {
    pub(super) exchange: &'a UpstreamRequest,
    pub(super) tenant: &'a Arc<ProxyTenant>,
    pub(super) body: &'a Pieces<'a>,
    pub(super) message_list: ClientMessages<'a>,
    pub(super) scope: Scope,
    /// All that it has apart from its conversation, with no window and no tools of foldlog's.
    pub(super) header: Header,
    pub(super) marks: ClientMarks,
    /// Whether the recall tools can stand beside the client's. A model that is offered none may be unable to call any.
    pub(super) takes_tools: bool,
    /// How many redacted texts it has been cleared of.
    pub(super) redactions: usize,
    /// The window that the host, the settings or a local server has stated.
    pub(super) window: Option<u64>,
}

impl<'a> ClientRequest<'a> {
    /// Fails with the reason if there is nothing that the proxy could fold.
    pub(super) async fn read(
        proxy: &ProxyState,
        exchange: &'a UpstreamRequest,
        tenant: &'a Arc<ProxyTenant>,
        body: &'a Pieces<'a>,
        redactions: usize,
    ) -> Result<Self, Fault> {
        let form = body.form;
        if !is_of_usual_shape(body) {
            return Err(PassReason::OddShape.into());
        }
        if let Some(reason) = form.must_pass(body) {
            return Err(reason.into());
        }
        let model = form.model(exchange.url.path(), &body.fields).ok_or(PassReason::UnknownForm)?;
        let message_list = ClientMessages::read(body, &tenant.fingerprint_cache)?;
        let has_functions = form.has_functions(body);
        // Titles, routing and the like are one question, with no tools or with one that gives the answer its shape.
        let is_lone =
            !message_list.has_reply(0) && (!has_functions || form.tool_choice(&body.fields) == ToolChoice::One);
        if is_lone || message_list.messages.is_empty() {
            return Err(PassReason::NothingToFold.into());
        }
        let header = header_of(body, &message_list, &model)?;
        let is_taken = |tool: &ModelTool| {
            let name = format!("\"{}\"", tool.name());
            header.defines(tool.name()) || message_list.leading.iter().any(|entry| entry.get().contains(&name))
        };
        let settings = proxy.runtime.settings(&tenant.name);
        let mut window = proxy.window.or(settings.policy_for(&header.route).and_then(|policy| policy.window));
        if window.is_none() && !proxy.is_shadow {
            window = proxy.local_servers.window(&*proxy.transport, exchange, &model).await;
        }
        Ok(Self {
            window,
            exchange,
            tenant,
            body,
            scope: Scope::of(&tenant.name, &exchange.headers, body, proxy.is_shadow),
            marks: ClientMarks::of(body, message_list.leading.len()),
            takes_tools: has_functions && !ModelTool::RECALL.iter().any(is_taken),
            header,
            message_list,
            redactions,
        })
    }

    /// The features that it asks Anthropic for, as one text. Bedrock takes them in the body.
    pub(super) fn betas(&self) -> String {
        let in_headers = self.exchange.headers.get_all("anthropic-beta").iter().filter_map(|betas| betas.to_str().ok());
        in_headers.chain(self.body.fields.get("anthropic_beta").map(|betas| betas.get())).collect::<Vec<_>>().join(",")
    }

    /// How to ask for a summary as this request was asked.
    pub(super) fn upstream_auth(&self) -> UpstreamAuth {
        let body = self.body;
        let given = PRIVATE.into_iter().filter(|name| body.fields.get(name).is_some());
        // The client may have a reason to give no cap.
        let cap = body.form.refusable_cap().filter(|_| body.cap().is_none());
        UpstreamAuth {
            exchange: self.exchange.clone().with_body(Bytes::new()).for_reading().further(),
            header: Header { fields: self.header.fields.clone(), ..Header::new(self.header.route.clone()) },
            unlogged: given
                .chain(cap)
                .fold(Object::default(), |fields, name| fields.with(name, &body.fields.get(name))),
            uses_marks: self.marks.are_used(),
        }
    }

    /// What its headers tell of where it comes from.
    pub(super) fn origin(&self) -> SessionOrigin {
        let headers = &self.exchange.headers;
        let is_subscription = headers.contains_key(CHATGPT_LOGIN) || self.betas().contains(CLAUDE_LOGIN_BETA);
        SessionOrigin { project: None, agent_id: scope::agent_id(headers), is_subscription }
    }

    /// Whether the model could call the recall tools in this request.
    pub(super) fn can_recall(&self) -> bool {
        self.takes_tools && self.body.form.tool_choice(&self.body.fields) == ToolChoice::Any && !self.is_for_summary()
    }

    /// Whether the client asks for a summary of its own.
    fn is_for_summary(&self) -> bool {
        let (name, field) = CODEX_COMPACTION;
        let of_codex = self.exchange.headers.get(name).and_then(|value| value.to_str().ok());
        let after_reply = self.message_list.fingerprints().iter().rev().take_while(|message| !message.is_reply());
        let latest = after_reply.zip(self.message_list.messages.iter().rev()).flat_map(|(_, entries)| *entries);
        let has_prompt = |text: &str| SUMMARY_PROMPTS.iter().any(|prompt| text.contains(prompt));
        // A tool's result may quote the prompt.
        let mut suspects = latest.filter(|entry| has_prompt(entry.get()));
        self.body.form.asks_for_summary(self.body)
            || of_codex.is_some_and(|metadata| metadata.replace(' ', "").contains(field))
            || suspects.any(|entry| Message::parse(entry.get()).is_ok_and(|message| has_prompt(&message.text())))
    }
}

/// Whether a body has so many tiny values that even splitting it would take many times its size in memory.
pub(super) fn is_too_dense(json: &str) -> bool {
    json::has_more_entries(json, FREE_VALUES + json.len() / BYTES_PER_VALUE)
}

/// Whether a session could hold a body in a few times its size. No real conversation is near these limits.
fn is_of_usual_shape(body: &Pieces) -> bool {
    body.opening_bytes() <= MOST_OPENING_BYTES
        && body.fields.keys().count() <= MOST_FIELDS
        && body.entries.len() + body.tools.len() <= FREE_MESSAGES + body.bytes / BYTES_PER_MESSAGE
}

fn header_of(body: &Pieces, message_list: &ClientMessages, model: &str) -> Result<Header, MessageError> {
    let opening = body.read_opening().map_err(|error| error.cause)?;
    let rules = body.form.rules();
    let mut header = Header::new(Route::new(rules.api, rules.vendor, model));
    body.form.adapt(&mut header.route, &body.fields);
    let leading = message_list.leading.iter().map(|entry| Message::parse(entry.get()));
    header.system = opening.system.map(Ok).into_iter().chain(leading).collect::<Result<_, _>>()?;
    header.tools = opening.tools;
    let is_logged = |name: &str| !PRIVATE.contains(&name) && !PASSING.contains(&name);
    for (name, value) in opening.fields.into_iter().filter(|(name, _)| is_logged(name)) {
        header.set_field(&name, value)?;
    }
    Ok(header)
}
