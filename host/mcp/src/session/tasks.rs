//! Task handles. The client does the polling; the proxy tells the guard of a task's end when it sees it go by. A gate
//! polls too, since its client may have lost the handle.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use onceguard::{Dispatch, Outcome, OutcomeKind, Ticket};
use serde_json::json;

use super::delivery::Route;
use super::{Session, present};
use crate::lock;
use crate::recent::Recent;
use crate::wire::json::{Object, quote};
use crate::wire::link::Outgoing;
use crate::wire::message::{self, INVALID_PARAMS, Id, METHOD_NOT_FOUND, Message};
use crate::wire::upstream::{LATE_RESULT_PATIENCE, outcome_of};

/// How long a call waits for the results of tasks that are over, which a server has at hand.
const RESULT_PATIENCE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const POLL_PATIENCE: Duration = Duration::from_secs(10);
const MAX_FAILED_POLLS: u32 = 3;

#[derive(Default)]
pub(super) struct Tasks {
    /// The server's tasks whose result the client has not had.
    working: Recent<String, Working, 1024>,
    /// Those of them that have ended since the last call, each with its `statusMessage` if it failed. In 2025-11-25 a
    /// result takes a request of its own, which clients do not make for a failure.
    unfetched: HashMap<String, Option<String>>,
    local: Recent<String, Local, 64>,
}

/// The request that a task is the answer to.
#[derive(Clone)]
struct Working {
    ticket: Ticket,
    number: u32,
    tool: String,
}

/// A task that the proxy made, already over, since a 2025-11-25 client that asked for a handle can take nothing else.
struct Local {
    status: String,
    response: Message,
}

impl Tasks {
    pub fn accepted(&mut self, task: String, dispatch: &Dispatch) {
        let (ticket, number, tool) = (dispatch.ticket.clone(), dispatch.number, dispatch.tool.clone());
        self.working.insert(task, Working { ticket, number, tool });
    }

    /// Keeps `response` as the result of a new task, and gives the response that holds its handle.
    pub fn wrap(&mut self, task: String, id: &Id, response: Message) -> String {
        let failed = response.result().is_none() || Object::of(response.result()).get("isError") == Some("true");
        let now = jiff::Timestamp::now().to_string();
        let state = if failed { "failed" } else { "completed" };
        let mut status = json!({"taskId": task, "status": state, "createdAt": now, "lastUpdatedAt": now, "ttl": null});
        // Clients do not ask a failed task for its result, so the reason has to be in its status.
        if let Some(status) = status.as_object_mut().filter(|_| failed) {
            status.insert("statusMessage".to_owned(), texts_of(&response).into());
        }
        let handle = message::response(id, &json!({"task": status}).to_string());
        self.local.insert(task, Local { status: status.to_string(), response });
        handle
    }

    pub fn answer_locally(&self, method: &str, task: &String, id: &Id) -> Option<String> {
        let local = self.local.get(task)?;
        Some(match method {
            "tasks/get" => message::response(id, &local.status),
            "tasks/result" => {
                let mut response = local.response.edit().with("id", id.json());
                let related = json!({"io.modelcontextprotocol/related-task": {"taskId": task}}).to_string();
                let result = local.response.result().map(|it| Object::of(Some(it)).with("_meta", related).to_string());
                response.extend("result", result);
                response.to_string()
            }
            _ => message::error_response(Some(id), INVALID_PARAMS, "the task has already ended"),
        })
    }
}

fn texts_of(response: &Message) -> String {
    let mut texts = present::texts(&Object::of(response.result()));
    texts.extend(Object::of(response.error()).string("message"));
    texts.join("\n\n")
}

impl Session {
    /// A task's status, which in 2026 holds its result or error once it is over. Gives the ticket of a task whose
    /// result this delivers.
    pub(super) async fn see_task(&self, status: &Object<'_>) -> Option<Ticket> {
        let (task, state) = (status.string("taskId")?, status.string("status")?);
        match (state.as_str(), outcome_of(status.get("result"), status.get("error"))) {
            ("completed" | "failed", Ok(outcome)) => return self.report_task(&task, &outcome).await,
            ("completed", Err(_)) => self.await_result(task, None),
            ("failed", Err(_)) => {
                self.await_result(task.clone(), Some(status.string("statusMessage").unwrap_or_default()));
                self.report_silence(&task, "task-failed").await;
            }
            // It may have done its work all the same.
            ("cancelled", _) => self.report_silence(&task, "cancelled").await,
            _ => {}
        }
        None
    }

    /// An error here may be about the task ("not found", "expired") and not from the tool, so it proves nothing.
    pub(super) async fn see_task_result(&self, task: &String, response: &Message) -> Option<Ticket> {
        self.report_task(task, &Outcome::new(OutcomeKind::Returned, response.result()?)).await
    }

    /// Polls a task for as long as it works by itself. `meta` is that of the call which began it.
    pub(super) async fn follow_task(&self, task: String, meta: Option<&str>) {
        let mut params = Object::default().with("taskId", quote(&task));
        params.extend("_meta", meta);
        let (params, began, mut failures) = (params.to_string(), tokio::time::Instant::now(), 0);
        while began.elapsed() < LATE_RESULT_PATIENCE && failures < MAX_FAILED_POLLS {
            tokio::time::sleep(POLL_INTERVAL).await;
            if lock(&self.memory).tasks.working.get(&task).is_none() {
                return;
            }
            let Ok(response) = self.server.ask("tasks/get", &params, POLL_PATIENCE).await else {
                failures += 1;
                continue;
            };
            failures = 0;
            let status = Object::of(response.result());
            if let Some(ticket) = self.see_task(&status).await {
                self.deliver_result(&ticket).await;
            }
            if status.string("status").as_deref() != Some("working") {
                return self.fetch_ended_tasks().await;
            }
        }
    }

    fn await_result(&self, task: String, failure: Option<String>) {
        let tasks = &mut lock(&self.memory).tasks;
        if tasks.working.get(&task).is_some() && !self.proxy.options.shadow {
            tasks.unfetched.insert(task, failure);
        }
    }

    /// Fetches the results that the client has left behind, since its next call may be the retry of one of them.
    pub(super) async fn fetch_ended_tasks(&self) {
        let unfetched = std::mem::take(&mut lock(&self.memory).tasks.unfetched);
        join_all(unfetched.into_iter().map(|(task, failure)| self.fetch_task(task, failure))).await;
    }

    async fn fetch_task(&self, task: String, failure: Option<String>) -> Option<()> {
        let Working { ticket, number, .. } = lock(&self.memory).tasks.working.get(&task)?.clone();
        let response =
            self.server.ask("tasks/result", &json!({"taskId": task}).to_string(), RESULT_PATIENCE).await.ok();
        let outcome = match response.as_ref().and_then(Message::result) {
            Some(result) => Outcome::returned(result),
            None => error_of_task(response.as_ref().and_then(Message::error), failure.as_deref()?)?,
        };
        self.report(&ticket, number, &outcome).await;
        // The client has seen that it failed, but has yet to be given a success.
        let is_error =
            outcome.kind == OutcomeKind::Raised || Object::of(Some(&outcome.value)).get("isError") == Some("true");
        if failure.is_some() && is_error {
            lock(&self.memory).tasks.working.remove(&task);
            self.deliver_result(&ticket).await;
        }
        Some(())
    }

    async fn report_task(&self, task: &String, outcome: &Outcome) -> Option<Ticket> {
        let Working { ticket, number, tool } = {
            let tasks = &mut lock(&self.memory).tasks;
            tasks.unfetched.remove(task);
            tasks.working.remove(task)?
        };
        self.report(&ticket, number, outcome).await;
        let schema = self.output_schema(&tool).filter(|_| outcome.kind == OutcomeKind::Returned);
        let is_thrown_away = schema.is_some_and(|schema| schema.rejects(&Object::of(Some(&outcome.value))));
        (!is_thrown_away).then_some(ticket)
    }

    async fn report(&self, ticket: &Ticket, number: u32, outcome: &Outcome) {
        if let Err(error) = ticket.report(number, outcome).await {
            self.proxy.failed("cannot record the result of a task", &error);
        }
    }

    /// The task is no longer working, and what it did is not known. A result is still taken if one comes.
    async fn report_silence(&self, task: &String, reason: &'static str) {
        let Some(Working { ticket, number, .. }) = lock(&self.memory).tasks.working.get(task).cloned() else { return };
        let (guard, _) = self.proxy.guard();
        let reported = tokio::task::spawn_blocking(move || guard.on_timeout(ticket.id(), number, reason, guard.now()));
        if let Ok(Err(error)) = reported.await {
            self.proxy.failed("cannot record the end of a task", &error);
        }
    }

    /// Hands on a server's message. If it holds the result of a task, that task's write then closes.
    pub(super) async fn hand_on(&self, route: Route, bytes: Vec<u8>, ended_task: Option<Ticket>) {
        let Some(ticket) = ended_task else { return self.deliveries.post(route, bytes).await };
        let (text, _finishing) = (String::from_utf8_lossy(&bytes).into_owned(), self.finishing());
        let Some(_receipt) = self.deliveries.deliver(route, Outgoing::new(text)).await else { return };
        self.deliver_result(&ticket).await;
    }

    async fn deliver_result(&self, ticket: &Ticket) {
        if let Err(error) = ticket.deliver_result().await {
            self.proxy.failed("cannot record that a task's result was delivered", &error);
        }
    }
}

/// What a failed task says went wrong, if it has no result. Its type is not "jsonrpc", under which some codes would
/// prove that a call never began.
fn error_of_task(fetched: Option<&str>, status_message: &str) -> Option<Outcome> {
    let error = Object::of(fetched);
    let code = error.get("code").and_then(|code| code.parse::<i64>().ok());
    // With these codes a server says that it has no such task, or no such request.
    let is_the_tools = !matches!(code, Some(INVALID_PARAMS | METHOD_NOT_FOUND));
    let (code, message) = match error.string("message").filter(|_| is_the_tools) {
        Some(message) => (code, message),
        None if status_message.is_empty() => return None,
        None => (None, status_message.to_owned()),
    };
    Some(Outcome::new(
        OutcomeKind::Raised,
        json!({"type": "task-failed", "code": code, "message": message}).to_string(),
    ))
}
