//! What the client sends. Nothing goes on to the server unless the proxy reads it as every server would.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::delivery::Route;
use super::gate::RestOfList;
use super::{Handshake, Session, Topic, approval};
use crate::ops::proxy::take_turn;
use crate::wire::json::{self, Object};
use crate::wire::link::{Incoming, QUEUE_LENGTH};
use crate::wire::message::{self, INVALID_PARAMS, INVALID_REQUEST, Id, Message, PARSE_ERROR};
use crate::wire::skim::Skim;
use crate::wire::tool_call::{REVISION, ToolCall};
use crate::{lock, log};

/// The methods that the proxy does more with than relay. A batch with none of them goes on whole.
const WATCHED: &[&str] = &["tools/call", "tools/list", "notifications/cancelled", "tasks/get", "tasks/result"];

/// Where a transport puts the client's messages. Requests and notifications are taken in order.
pub(crate) struct Inbox {
    session: Arc<Session>,
    queue: mpsc::Sender<Item>,
}

enum Item {
    Message(Message, Route),
    /// Goes on as it is, in its place in the order.
    Opaque(Vec<u8>),
}

impl Inbox {
    /// Also gives the task that takes the messages, which ends after the inbox is dropped.
    pub fn open(session: Arc<Session>) -> (Self, JoinHandle<()>) {
        let (queue, items) = mpsc::channel(QUEUE_LENGTH);
        (Self { session: session.clone(), queue }, tokio::spawn(session.take_in_order(items)))
    }

    pub async fn receive(&self, incoming: Incoming) {
        let bytes = match incoming {
            Incoming::Whole(bytes) => bytes,
            Incoming::Oversized(skim) => {
                let limit = self.session.proxy.options.max_message_bytes;
                let reason = format!("it is larger than the limit of {limit} bytes");
                return self.refuse(&skim, INVALID_REQUEST, &reason, Route::Alone).await;
            }
        };
        match String::from_utf8(bytes).map(Message::parse) {
            Ok(Ok(message)) => self.accept(message, Route::Alone).await,
            Ok(Err(text)) if text.trim().is_empty() => {}
            Ok(Err(text)) => match json::elements(&text) {
                // Over HTTP each request has its own answer, and its own way to fail.
                Some(elements) if self.session.uses_http() && !elements.is_empty() => self.split(elements).await,
                Some(elements) if !self.shadows() && !elements.iter().all(|text| is_harmless(text)) => {
                    self.split(elements).await;
                }
                Some(_) => self.enqueue(Item::Opaque(text.into())).await,
                None => self.unreadable(text.into(), PARSE_ERROR, "it is not one JSON object", Route::Alone).await,
            },
            Err(error) => self.unreadable(error.into_bytes(), PARSE_ERROR, "it is not UTF-8", Route::Alone).await,
        }
    }

    fn shadows(&self) -> bool {
        self.session.proxy.options.shadow
    }

    async fn enqueue(&self, item: Item) {
        let _ = self.queue.send(item).await;
    }

    async fn split(&self, elements: Vec<&str>) {
        let (route, gather) = self.session.deliveries.batch();
        self.session.proxy.spawn(gather);
        for element in elements {
            match Message::parse(element.to_owned()) {
                Ok(message) => self.accept(message, route.clone()).await,
                Err(text) => self.unreadable(text.into(), INVALID_REQUEST, "it is not an object", route.clone()).await,
            }
        }
    }

    async fn accept(&self, message: Message, route: Route) {
        if let Some(name) = message.ambiguous {
            let reason = format!("`{name}` stands twice, in another case, or with the wrong type");
            self.unreadable(message.text.into(), INVALID_REQUEST, &reason, route).await;
        } else if message.method.is_some() {
            // The call may be held up ahead of it, by a locked ledger, and must not leave once that clears.
            if let Some(id) = cancelled_by(&message) {
                lock(&self.session.state).cancelling.insert(id, ());
            }
            self.enqueue(Item::Message(message, route)).await;
        } else {
            // A response skips the queue, since the call at its head may be waiting for it.
            self.session.answered(message).await;
        }
    }

    async fn unreadable(&self, bytes: Vec<u8>, code: i64, reason: &str, route: Route) {
        if self.shadows() {
            self.enqueue(Item::Opaque(bytes)).await;
        } else {
            self.refuse(&Skim::of(&bytes), code, reason, route).await;
        }
    }

    async fn refuse(&self, skim: &Skim, code: i64, reason: &str, route: Route) {
        let id = skim.id();
        if id.is_some() && skim.is_response() {
            // It is the server that waits for this one.
            let reason = format!("onceguard did not pass on the client's response: {reason}");
            if let Ok(stand_in) = Message::parse(message::error_response(id.as_ref(), code, &reason)) {
                self.session.answered(stand_in).await;
            }
        } else {
            self.session.refuse(id.as_ref(), code, reason, route).await;
        }
    }
}

pub(crate) fn cancelled_by(message: &Message) -> Option<Id> {
    message.is("notifications/cancelled").then(|| message.params().get("requestId").and_then(Id::parse))?
}

/// The id of a message that will be taken as a call.
pub(crate) fn id_of_call(message: &Message) -> Option<Id> {
    message.id.as_ref().filter(|_| message.is("tools/call") && message.ambiguous.is_none()).cloned()
}

fn is_harmless(text: &str) -> bool {
    let message = Message::parse(text.to_owned());
    message.is_ok_and(|it| it.ambiguous.is_none() && it.method.is_some_and(|method| !WATCHED.contains(&&*method)))
}

impl Session {
    /// Lets a cancellation that comes by another request find these calls, each of which must then reach the inbox.
    pub fn expect_calls(&self, ids: Vec<Id>) {
        if !ids.is_empty() && !self.proxy.options.shadow {
            lock(&self.state).expected.extend(ids.into_iter().map(|id| (id, false)));
        }
    }

    async fn take_in_order(self: Arc<Self>, mut items: mpsc::Receiver<Item>) {
        let mut burst = Vec::new();
        while items.recv_many(&mut burst, QUEUE_LENGTH).await > 0 {
            let _paused = self.deliveries.pause().await;
            for item in burst.drain(..) {
                match item {
                    Item::Message(message, route) => self.take(message, route).await,
                    Item::Opaque(bytes) => self.server.link.post(bytes).await,
                }
            }
        }
    }

    async fn take(self: &Arc<Self>, message: Message, route: Route) {
        if message.is("tools/call") {
            return self.take_call(message, route).await;
        }
        if message.is("notifications/cancelled") {
            return self.cancel(message).await;
        }
        let Some(id) = message.id.clone() else { return self.server.link.post(message.text).await };
        let topic = match message.method.as_deref().unwrap_or_default() {
            "initialize" => {
                let params = message.params();
                let client_name = params.object("clientInfo").string("name");
                let shows_forms = approval::shows_forms(&params.object("capabilities"));
                lock(&self.memory).handshake = Some(Handshake { client_name, shows_forms });
                Topic::Nothing
            }
            "tools/list" => {
                let params = message.params();
                let (first_page, meta) = (params.get("cursor").is_none(), params.get("_meta"));
                let rest = (first_page && self.proxy.options.is_gate()).then(|| RestOfList::new(self, meta));
                Topic::ToolList { first_page, is_modern: Object::of(meta).get(REVISION).is_some(), rest }
            }
            "subscriptions/listen" => Topic::Subscription,
            method if method.starts_with("tasks/") => {
                let task = message.params().string("taskId").unwrap_or_default();
                let local = lock(&self.memory).tasks.answer_locally(method, &task, &id);
                match local {
                    Some(response) => return self.deliveries.post(route, response).await,
                    None if method == "tasks/result" => Topic::TaskResult(task),
                    None => Topic::TaskStatus,
                }
            }
            _ => Topic::Nothing,
        };
        self.relay(message, id, route, topic).await;
    }

    async fn take_call(self: &Arc<Self>, message: Message, route: Route) {
        let id = message.id.clone();
        if id.as_ref().is_some_and(|id| lock(&self.state).expected.remove(id) == Some(true)) {
            return self.proxy.metrics.calls.count("cancelled");
        }
        let shadowed = self.proxy.options.shadow.then(|| message.text.clone());
        let parsed = match id.clone() {
            Some(id) => ToolCall::parse(message, id).map_err(|reason| (INVALID_PARAMS, reason)),
            None => Err((INVALID_REQUEST, "a `tools/call` needs a string or a number as its `id`".to_owned())),
        };
        let call = match (parsed, shadowed) {
            (Ok(call), _) => call,
            (Err(_), Some(text)) => return self.server.link.post(text).await,
            (Err((code, reason)), None) => return self.refuse(id.as_ref(), code, &reason, route).await,
        };
        let id = call.id.clone();
        if self.proxy.options.is_gate() {
            return self.take_at_gate(call, route).await;
        }
        let Some(rest) = take_turn(self.clone().guard_call(call, route)).await else { return };
        let (session, key) = (self.clone(), id.clone());
        // Locked first, so that the task cannot end before it is listed.
        let mut state = lock(&self.state);
        let task = self.proxy.spawn(async move {
            rest.await;
            let running = &mut lock(&session.state).running;
            if running.get(&key).is_some_and(|task| task.id() == tokio::task::id()) {
                running.remove(&key);
            }
        });
        state.delivered.remove(&id);
        state.running.insert(id, task);
    }

    /// The cancellation goes on, so that a person's stop works, and the response is still listened for.
    async fn cancel(&self, cancellation: Message) {
        let Some(id) = cancelled_by(&cancellation) else {
            return self.server.link.post(cancellation.text).await;
        };
        let running = {
            let state = &mut lock(&self.state);
            state.cancelling.remove(&id);
            if let Some(is_cancelled) = state.expected.get_mut(&id) {
                *is_cancelled = true;
                return;
            }
            state.running.remove(&id)
        };
        let out = self.server.abandon(&id, |relayed| relayed.route = Route::Alone);
        for sent_as in &out {
            let params = cancellation.params().with("requestId", sent_as.json()).to_string();
            let renamed = || cancellation.edit().with("params", params).to_string();
            self.server.link.post(if *sent_as == id { cancellation.text.clone() } else { renamed() }).await;
        }
        match running {
            Some(call) => {
                // Dropping the call finishes its ticket, which has to happen before a retry is taken.
                call.abort();
                let _ = call.await;
            }
            None if lock(&self.state).heard_out.get(&id).is_some() => return,
            None if out.is_empty() => self.server.link.post(cancellation.text).await,
            None => return,
        }
        let crossed = lock(&self.state).delivered.remove(&id);
        if let Some(ticket) = crossed
            && let Err(error) = ticket.take_back().await
        {
            self.proxy.failed("cannot record that a reply was not received", &error);
        }
    }

    /// The client's response to a request of the server's or of the proxy's.
    async fn answered(&self, response: Message) {
        match response.id.as_ref().filter(|id| self.server.made(id)) {
            Some(id) => {
                if let Some(asker) = lock(&self.state).questions.remove(id) {
                    let _ = asker.send(response);
                }
            }
            None => self.server.link.post(response.text).await,
        }
    }

    async fn refuse(&self, id: Option<&Id>, code: i64, reason: &str, route: Route) {
        log(format_args!("did not pass on a message: {reason}"));
        let reason = format!("onceguard did not send this request: {reason}");
        self.deliveries.post(route, message::error_response(id, code, &reason)).await;
    }
}
