//! Task handles. The client does the polling; the proxy tells the guard of a task's end when it sees it go by.

use onceguard::{Outcome, OutcomeKind, Ticket};
use serde_json::json;

use super::Session;
use super::delivery::Route;
use crate::lock;
use crate::recent::Recent;
use crate::wire::json::Object;
use crate::wire::link::Outgoing;
use crate::wire::message::{self, INVALID_PARAMS, Id, Message};
use crate::wire::upstream::outcome_of;

#[derive(Default)]
pub(super) struct Tasks {
    /// The ticket and request number under which each of the server's tasks was accepted.
    working: Recent<String, (Ticket, u32), 1024>,
    local: Recent<String, Local, 64>,
}

/// A task that the proxy made, already over, since a 2025-11-25 client that asked for a handle can take nothing else.
struct Local {
    status: String,
    response: Message,
}

impl Tasks {
    pub fn accepted(&mut self, task: String, ticket: Ticket, number: u32) {
        self.working.insert(task, (ticket, number));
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
    let result = Object::of(response.result());
    let blocks = result.get("content").and_then(crate::wire::json::elements).unwrap_or_default();
    let texts = blocks.into_iter().filter_map(|block| Object::of(Some(block)).string("text"));
    texts.chain(Object::of(response.error()).string("message")).collect::<Vec<_>>().join("\n\n")
}

impl Session {
    /// A task's status, which in 2026 holds its result or error once it is over. A cancelled task may have done its
    /// work all the same, so its write stays as it is. Gives the ticket of a task whose result this is.
    pub(super) async fn see_task(&self, status: &Object<'_>) -> Option<Ticket> {
        status.string("status").filter(|status| matches!(status.as_str(), "completed" | "failed"))?;
        let outcome = outcome_of(status.get("result"), status.get("error")).ok()?;
        self.report_task(&status.string("taskId")?, &outcome).await
    }

    /// An error here may be about the task ("not found", "expired") and not from the tool, so it proves nothing.
    pub(super) async fn see_task_result(&self, task: &String, response: &Message) -> Option<Ticket> {
        self.report_task(task, &Outcome::new(OutcomeKind::Returned, response.result()?)).await
    }

    async fn report_task(&self, task: &String, outcome: &Outcome) -> Option<Ticket> {
        let (ticket, number) = lock(&self.memory).tasks.working.remove(task)?;
        if let Err(error) = ticket.report(number, outcome).await {
            self.proxy.failed("cannot record the result of a task", &error);
        }
        Some(ticket)
    }

    /// Hands on a server's message. If it holds the result of a task, that task's write then closes.
    pub(super) async fn hand_on(&self, route: Route, bytes: Vec<u8>, ended_task: Option<Ticket>) {
        let Some(ticket) = ended_task else { return self.deliveries.post(route, bytes).await };
        let (text, _finishing) = (String::from_utf8_lossy(&bytes).into_owned(), self.finishing());
        let Some(_receipt) = self.deliveries.deliver(route, Outgoing::new(text)).await else { return };
        if let Err(error) = ticket.deliver_result().await {
            self.proxy.failed("cannot record that a task's result was delivered", &error);
        }
    }
}
