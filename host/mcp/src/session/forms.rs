//! Puts the guard's question to the client's user: by a request of the proxy's own, or from 2026 on by an
//! `input_required` result.

use onceguard::Guard;
use serde_json::json;
use tokio::sync::oneshot;

use super::Session;
use super::question::Question;
use crate::lock;
use crate::recent::Recent;
use crate::wire::json::Object;
use crate::wire::message::{self, Id, Message};
use crate::wire::tool_call::{CAPABILITIES, ToolCall};

/// Begins the `requestState` of the proxy's questions, and names them among `inputRequests`.
const MARK: &str = "onceguard-approval";

/// The questions that are out as `input_required` results, by their `requestState`. The state is only a random name,
/// so a client cannot make it decide about another write.
pub(super) type Asked = Recent<String, Interrupted, 256>;

pub(super) struct Interrupted {
    question: Question,
    call_id: String,
    /// What the call carried for the server, if it was itself a continuation.
    input: [Option<String>; 2],
}

const INPUT_MEMBERS: [&str; 2] = ["requestState", "inputResponses"];

pub(super) fn shows_forms(capabilities: &Object) -> bool {
    let modes = capabilities.get("elicitation").and_then(Object::parse);
    modes.is_some_and(|modes| modes.get("form").is_some() || modes.get("url").is_none())
}

/// Takes the question back from the client when the call ends before the answer has come.
struct Open<'a>(&'a Session, Id);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if lock(&self.0.state).questions.remove(&self.1).is_some() {
            let params = Object::default().with("requestId", self.1.json()).to_string();
            let client = self.0.client.clone();
            tokio::spawn(async move { client.post(message::notification("notifications/cancelled", &params)).await });
        }
    }
}

impl Session {
    pub(super) fn can_ask(&self, call: &ToolCall) -> bool {
        let shows_forms = match call.modern {
            true => shows_forms(&call.meta().object(CAPABILITIES)),
            false => lock(&self.memory).handshake.as_ref().is_some_and(|handshake| handshake.shows_forms),
        };
        shows_forms && !self.is_closing()
    }

    /// The outcome of each attempt is asked for once, or an agent that retries would raise a form each time.
    pub(super) fn is_new(&self, question: &Question) -> bool {
        let Some(attempt) = question.attempt() else { return true };
        let asked = &mut lock(&self.proxy.asked);
        let is_new = asked.get(&attempt).is_none();
        asked.insert(attempt, ());
        is_new
    }

    /// Asks by `elicitation/create`, and tells the guard what the person said.
    pub(super) async fn ask(&self, guard: &Guard, call: &ToolCall, question: &Question) {
        let open = Open(self, self.server.new_id());
        let (asker, response) = oneshot::channel();
        lock(&self.state).questions.insert(open.1.clone(), asker);
        self.client.post(message::request(&open.1, "elicitation/create", &question.form().to_string())).await;
        if let Ok(response) = response.await {
            self.decide(guard, call, question, &Object::of(response.result())).await;
        }
    }

    /// The response that asks by `input_required`.
    pub(super) fn interrupt(&self, call: &ToolCall, call_id: &str, question: Question) -> String {
        let state = format!("{MARK}:{}", uuid::Uuid::now_v7());
        let requests = json!({MARK: {"method": "elicitation/create", "params": question.form()}});
        let result = json!({"resultType": "input_required", "inputRequests": requests, "requestState": state});
        let params = call.message.params();
        let input = INPUT_MEMBERS.map(|name| params.get(name).map(str::to_owned));
        let interrupted = Interrupted { question, call_id: call_id.to_owned(), input };
        lock(&self.memory).forms.insert(state, interrupted);
        message::response(&call.id, &result.to_string())
    }

    /// If this call answers such a response, tells the guard what the person said, and makes the call what it was
    /// before. Gives the id that it had then, unless this proxy never asked.
    pub(super) async fn resume(&self, guard: &Guard, call: &mut ToolCall) -> Option<String> {
        let state = call.continues.as_ref().filter(|state| state.starts_with(MARK))?;
        let interrupted = lock(&self.memory).forms.remove(state);
        let mut params = call.message.params();
        if let Some(interrupted) = &interrupted {
            self.decide(guard, call, &interrupted.question, &params.object("inputResponses").object(MARK)).await;
        }
        INPUT_MEMBERS.iter().for_each(|name| params.remove(name));
        for (name, value) in INPUT_MEMBERS.iter().zip(interrupted.iter().flat_map(|it| it.input.clone())) {
            params.extend(name, value);
        }
        let message = Message::parse(call.message.edit().with("params", params.to_string()).to_string()).ok()?;
        *call = ToolCall::parse(message, call.id.clone()).ok()?;
        Some(interrupted?.call_id)
    }

    async fn decide(&self, guard: &Guard, call: &ToolCall, question: &Question, result: &Object<'_>) {
        let by = format!("the user of {}", self.client_name(call).as_deref().unwrap_or("the MCP client"));
        question.decide(guard, result, &by).await;
    }
}
