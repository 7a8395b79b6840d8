//! A `tools/call` request, and the requests that are made from it.

use onceguard::Dispatch;

use crate::wire::json::{Object, quote};
use crate::wire::message::{self, Id, Message};

pub(crate) const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";

/// Where harnesses put the id of the model's decision: Claude Code, then Codex.
const CALL_IDS: &[&str] = &["claudecode/toolUseId", "callId"];
/// Where they put the conversation's: Codex, then VS Code.
const CONVERSATION_IDS: &[&str] = &["threadId", "vscode.conversationId"];

pub(crate) struct ToolCall {
    pub message: Message,
    pub id: Id,
    pub tool: String,
    pub args: String,
    pub meta: Option<String>,
    /// From 2026-07-28 on, a request names its revision, and a result its type.
    pub modern: bool,
    /// It answers an `input_required` result, and this is the `requestState` that it echoes, or empty.
    pub continues: Option<String>,
    /// It asks for a task handle, as 2025-11-25 lets it.
    pub wants_task: bool,
}

impl ToolCall {
    /// Fails with the reason if the server could read it as another call than the guard would judge.
    pub fn parse(message: Message, id: Id) -> Result<Self, String> {
        let params = message.params();
        if let Some(name) = params.ambiguous(&["name", "arguments", "_meta"]) {
            return Err(format!("`{name}` stands twice in `params`, or in another case"));
        }
        let modern = params.object("_meta").get(REVISION).is_some();
        let state = params.string("requestState");
        Ok(Self {
            id,
            tool: params.string("name").ok_or("`params.name` must be a string")?,
            args: params.get("arguments").unwrap_or("{}").to_owned(),
            meta: params.get("_meta").filter(|meta| meta.starts_with('{')).map(str::to_owned),
            continues: state.or_else(|| params.get("inputResponses").map(|_| String::new())),
            wants_task: !modern && params.get("task").is_some(),
            modern,
            message,
        })
    }

    pub fn meta(&self) -> Object<'_> {
        Object::of(self.meta.as_deref())
    }

    /// A JSON-RPC id names a message, and is reused by the next process. Only the harness can name a decision.
    pub fn harness_id(&self) -> Option<String> {
        first_string(&self.meta(), CALL_IDS)
    }

    pub fn conversation(&self) -> Option<String> {
        let meta = self.meta();
        first_string(&meta, CONVERSATION_IDS)
            .or_else(|| first_string(&meta.object("x-codex-turn-metadata"), &["thread_id", "session_id"]))
    }

    pub fn progress_token(&self) -> Option<Id> {
        Id::parse(self.meta().get("progressToken")?)
    }

    /// The `_meta` for a request that the guard or the proxy made up. It keeps whatever tells the server who is
    /// asking, and offers no capability, since nobody is there to answer a question or to poll a task.
    pub fn borrowed_meta(&self) -> Option<String> {
        let mut meta = Object::parse(self.meta.as_deref()?)?;
        meta.remove("progressToken");
        meta.remove("io.modelcontextprotocol/related-task");
        meta.extend(CAPABILITIES, self.modern.then_some("{}"));
        Some(meta.to_string())
    }

    /// The agent's own call as the guard wants it sent: byte for byte, if the guard added nothing.
    pub fn request(&self, id: &Id, dispatch: &Dispatch, first: bool) -> String {
        let envelope = Object::of(Some(&dispatch.envelope));
        let (mut meta, added) = (self.meta(), envelope.object("meta"));
        // Progress may only rise, and a second attempt would start again from nothing.
        let restarts_progress = !first && meta.get("progressToken").is_some();
        let meta_changes = restarts_progress || !added.is_empty();
        if *id == self.id && dispatch.args == self.args && !meta_changes {
            return self.message.text.clone();
        }
        let mut params = self.message.params().with("arguments", &dispatch.args);
        if meta_changes {
            if restarts_progress {
                meta.remove("progressToken");
            }
            meta.merge(added);
            params.set("_meta", meta.to_string());
        }
        self.message.edit().with("id", id.json()).with("params", params.to_string()).to_string()
    }
}

fn first_string(object: &Object, names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| object.string(name)).find(|value| !value.is_empty())
}

/// A call that no agent made. The `meta` of the guard's envelope goes over `meta`.
pub(crate) fn made_up(id: &Id, tool: &str, args: &str, meta: Option<&str>, envelope: &str) -> String {
    let (mut meta, envelope) = (Object::of(meta), Object::of(Some(envelope)));
    meta.merge(envelope.object("meta"));
    let mut params = Object::default().with("name", quote(tool)).with("arguments", args);
    params.extend("_meta", (!meta.is_empty()).then(|| meta.to_string()));
    message::request(id, "tools/call", &params.to_string())
}
