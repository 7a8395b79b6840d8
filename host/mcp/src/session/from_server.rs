//! What the server sends. Whatever the proxy cannot read, or has no use for, reaches the client as it came.

use std::sync::Arc;

use super::background::is_shown;
use super::delivery::Route;
use super::{Relayed, Session, Topic, gate};
use crate::wire::json::{self, Object};
use crate::wire::message::{Id, Message};
use crate::wire::skim::Skim;
use crate::wire::upstream::{self, Failure, Heard, Hearer, Waiter};
use crate::{lock, log};

impl Session {
    pub async fn receive_from_server(&self, bytes: Vec<u8>) {
        let (text, original) = upstream::decode(bytes);
        let text = match Message::parse(text) {
            Ok(message) => return self.route(message, original).await,
            Err(text) => text,
        };
        // The proxy sends no batch of its own, so one that answers its requests is the server's own doing.
        let batch = json::elements(&text).unwrap_or_default().into_iter();
        let batch: Vec<_> = batch.filter_map(|element| Message::parse(element.to_owned()).ok()).collect();
        if batch.iter().any(|message| self.concerns_the_proxy(message)) {
            for message in batch {
                self.route(message, None).await;
            }
            return;
        }
        let skim = Skim::of(text.as_bytes());
        let bytes = original.unwrap_or_else(|| text.into());
        match skim.id().filter(|_| skim.is_response()).and_then(|id| self.server.settle(&id)) {
            Some(Waiter::Relay(relayed)) => self.deliveries.post(relayed.route, bytes).await,
            Some(Waiter::Own(waiter)) => {
                log("the server answered a call with something that is not JSON, so its outcome is unknown");
                let _ = waiter.send(Heard::Unreadable);
                if self.proxy.options.shadow {
                    self.client.post(bytes).await;
                }
            }
            None => self.client.post(bytes).await,
        }
    }

    fn concerns_the_proxy(&self, message: &Message) -> bool {
        let awaited = message.method.is_none() && message.id.as_ref().is_some_and(|id| self.server.expects(id));
        awaited || message.is("notifications/tools/list_changed")
    }

    /// `original` is the message's bytes, if they were not UTF-8.
    async fn route(&self, mut message: Message, mut original: Option<Vec<u8>>) {
        let mut ended_task = None;
        match (message.method.as_deref(), &message.id) {
            (None, Some(id)) => match self.server.settle(id) {
                Some(Waiter::Own(waiter)) => {
                    return drop(waiter.send(Heard::Response { message, repaired: original.is_some() }));
                }
                Some(Waiter::Relay(mut relayed)) => {
                    if let Topic::ToolList { rest, .. } = &mut relayed.topic
                        && let Some(rest) = rest.take().filter(|_| gate::has_more_pages(&message))
                    {
                        return rest.list_before(relayed, message);
                    }
                    return self.hand_back(relayed, message, original).await;
                }
                None if self.server.made(id) => return,
                None => {}
            },
            (Some(_), _) if self.is_for_the_background(&message) => return self.turn_away(&message),
            (Some("notifications/tools/list_changed"), _) => lock(&self.memory).catalog.forget(),
            (Some("notifications/progress"), _) if self.is_muted(&message) => return,
            (Some("notifications/tasks" | "notifications/tasks/status"), _) => {
                ended_task = self.see_task(&message.params()).await;
                if let Some(labelled) = self.labelled_task(&message, "params") {
                    (message, original) = (labelled, None);
                }
            }
            _ => {}
        }
        self.hand_on(Route::Alone, original.unwrap_or_else(|| message.text.into()), ended_task).await;
    }

    fn is_muted(&self, progress: &Message) -> bool {
        let muted = &lock(&self.state).muted;
        let token = || progress.params().get("progressToken").and_then(Id::parse);
        !muted.is_empty() && token().is_some_and(|token| muted.get(&token).is_some())
    }

    pub(super) async fn hand_back(
        &self,
        Relayed { id, route, topic }: Relayed,
        mut response: Message,
        mut original: Option<Vec<u8>>,
    ) {
        let (mut result, mut ended_task, mut source) = (None, None, None);
        match topic {
            Topic::Nothing | Topic::Subscription => {}
            Topic::ToolList { first_page, is_modern, .. } => {
                result = self.see_tools(&Object::of(response.result()), first_page, is_modern);
            }
            Topic::Labelled(of_call) => source = Some(of_call),
            Topic::TaskStatus => {
                ended_task = self.see_task(&Object::of(response.result())).await;
                if let Some(labelled) = self.labelled_task(&response, "result") {
                    (response, original) = (labelled, None);
                }
            }
            Topic::TaskResult(task) => {
                (ended_task, source) = (self.see_task_result(&task, &response).await, self.source_of_task(&task));
            }
        }
        if let Some(source) = source {
            (response, original) = (self.labelled(response, &source), None);
        }
        let bytes = match (result, original) {
            (Some(result), _) => response.edit().with("id", id.json()).with("result", result).to_string().into(),
            (None, Some(original)) if response.id.as_ref() == Some(&id) => original,
            (None, _) => response.into_text_under(&id).into(),
        };
        self.hand_on(route, bytes, ended_task).await;
    }
}

impl Hearer for Session {
    async fn hear(&self, message: Vec<u8>) {
        self.receive_from_server(message).await;
    }

    async fn hear_during(&self, id: &Id, bytes: Vec<u8>) {
        let message = self.server.is_background(id).then(|| Message::parse(String::from_utf8_lossy(&bytes).into()));
        match message {
            Some(Ok(message)) if is_shown(&message) => self.turn_away(&message),
            _ => self.hear(bytes).await,
        }
    }

    async fn fail(&self, id: &Id, failure: Failure) {
        let is_awaited = self.server.waiter_is(id, |_, abandoned| !abandoned);
        match self.server.settle(id) {
            Some(Waiter::Own(waiter)) => drop(waiter.send(Heard::Failed(failure))),
            Some(Waiter::Relay(relayed)) if is_awaited => {
                let mut response = failure.response(&relayed.id);
                // With a status, its message is the server's own.
                if let (Topic::Labelled(source), Some(_)) = (&relayed.topic, failure.status()) {
                    response = Message::parse(response).map_or_else(|text| text, |it| self.labelled(it, source).text);
                }
                self.deliveries.post(relayed.route, response).await;
            }
            _ => {}
        }
    }

    fn listens_for(&self, id: &Id) -> bool {
        self.server.listens_for(id)
    }

    fn definition(&self, tool: &str) -> Option<Arc<str>> {
        lock(&self.memory).catalog.definition(tool)
    }
}
