//! What a session does otherwise at a gate: it publishes keys, and hears each keyed call out.

use std::sync::{Arc, Weak};
use std::time::Duration;

use onceguard::{Call, Guard, OutcomeKind, Step};

use super::call::is_the_guards;
use super::delivery::Route;
use super::listing::LIST_PATIENCE;
use super::{Relayed, Session, Shared, Topic};
use crate::ops::proxy::{end_turn, take_turn};
use crate::wire::catalog::{self, Page};
use crate::wire::json::{self, Object, quote};
use crate::wire::message::Message;
use crate::wire::tool_call::ToolCall;
use crate::wire::upstream::task_id;
use crate::{lock, log};

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

impl Shared {
    /// Whether a gate has a call under way that the end of the session would cut off.
    pub fn is_hearing_out(&self) -> bool {
        Arc::strong_count(&lock(&self.memory).hearing) > 1
    }

    /// Waits for those calls. The guard's timeout bounds each.
    pub async fn heard_out(&self) {
        while self.is_hearing_out() {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

impl Session {
    /// A call that passes is over when its turn is. Any other is not listed as running, so nothing aborts it.
    pub(super) async fn take_at_gate(self: &Arc<Self>, call: ToolCall, route: Route) {
        let id = call.id.clone();
        if let Some(rest) = take_turn(self.clone().gate_call(call, route)).await {
            lock(&self.state).heard_out.insert(id, ());
            self.proxy.spawn(rest);
        }
    }

    async fn gate_call(self: Arc<Self>, call: ToolCall, route: Route) {
        let _hearing = lock(&self.memory).hearing.clone();
        let (guard, generation) = self.proxy.guard();
        if let Err(response) = self.prepare(&call).await {
            return self.deliveries.post(route, response).await;
        }
        self.fetch_ended_tasks().await;
        let (server, scope) = (self.proxy.options.server.clone(), self.proxy.options.default_scope.clone());
        let (pack, definition) = (self.pack(&guard, generation), lock(&self.memory).catalog.definition(&call.tool));
        let context = self.context(&call, &scope, definition.as_deref(), pack.as_deref(), None);
        let made = Call { server, context, ..Call::new(&scope, &call.tool, &call.args) };
        let runner = self.runner(guard.clone(), call, scope, None, route);
        let mut answer = self.proxy.call(&guard, made, &runner).await;
        if answer.code == "pass" {
            return;
        }
        end_turn();
        answer.notice = answer.notice.take().filter(|_| answer.outcome.is_none());
        let arrival = runner.arrival.clone();
        self.stop_waiting(&arrival.owner, &arrival.call);
        let route = { runner }.route;
        if let Some(response) = arrival.response_to(&answer) {
            self.deliveries.deliver(route, self.reply(response.text, &answer)).await;
        }
        // Whether the caller got it makes no difference, since it can ask again under its key.
        if let Err(error) = answer.deliver().await {
            self.proxy.failed("cannot record the end of a call", &error);
        }
        let handle = answer.outcome.as_ref().filter(|outcome| outcome.kind == OutcomeKind::Accepted);
        if let Some(task) = handle.and_then(|handle| task_id(&Object::of(Some(&handle.value)))) {
            let mut meta = arrival.call.meta();
            meta.remove("progressToken");
            self.follow_task(task, (!meta.is_empty()).then(|| meta.to_string()).as_deref()).await;
        }
    }

    /// A page of the service's tools as the gate lists them, without any that has the name of the guard's own.
    pub(super) fn publish(&self, guard: &Guard, generation: u64, tools: &[&str]) -> Vec<String> {
        let mut command = Object::default()
            .with("command", r#""publish""#)
            .with("server", quote(&self.proxy.options.server))
            .with("definitions", json::array(tools));
        command.extend("pack", self.pack(guard, generation).as_deref().map(quote));
        // The bare hook, with no `finish`, so that a listing does not wait for the ledger.
        let published = match guard.run(&guard.new_ticket(), &command.to_string(), guard.now()) {
            Ok(Step::Reply(reply)) if reply.code == "ok" => Ok(reply.details),
            Ok(Step::Reply(reply)) => Err(reply.notice.unwrap_or(reply.code)),
            Ok(_) => Err("the guard gave no reply".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        let published = published.inspect_err(|reason| log(format_args!("listed tools without keys: {reason}"))).ok();
        let published = Object::of(published.as_deref());
        let additions = published.object("tools");
        let listed = tools.iter().filter_map(|tool| match Object::of(Some(tool)).string("name") {
            Some(name) if is_the_guards(guard, &name) => None,
            Some(name) if let Some(added) = additions.get(&name) => Some(with_additions(tool, added)),
            _ => Some((*tool).to_owned()),
        });
        listed.collect()
    }
}

/// A pack is recognised by the whole list of tools, and says which of them are writes. So before a gate publishes the
/// first of several pages, it lists them all itself.
pub(super) struct RestOfList {
    session: Weak<Session>,
    meta: Option<String>,
}

impl RestOfList {
    /// `meta` is that of the client's request.
    pub fn new(session: &Arc<Session>, meta: Option<&str>) -> Self {
        Self { session: Arc::downgrade(session), meta: meta.map(str::to_owned) }
    }

    /// On a task of its own, since the caller is what reads the server's answers.
    pub fn list_before(self, mut relayed: Relayed, first_page: Message) {
        let Some(session) = self.session.upgrade() else { return };
        let hearing = lock(&session.memory).hearing.clone();
        session.proxy.clone().spawn(async move {
            if let Ok(tools) = catalog::list_tools(&session.server, self.meta.as_deref(), LIST_PATIENCE).await
                && let Topic::ToolList { first_page: begins_anew, .. } = &mut relayed.topic
            {
                lock(&session.memory).catalog.learn(&tools, true, true);
                *begins_anew = false;
            }
            session.hand_back(relayed, first_page, None).await;
            drop(hearing);
        });
    }
}

pub(super) fn has_more_pages(response: &Message) -> bool {
    Page::of(&Object::of(response.result())).is_some_and(|page| page.next_cursor.is_some())
}

fn with_additions(tool: &str, additions: &str) -> String {
    let (mut tool, additions) = (Object::of(Some(tool)), Object::of(Some(additions)));
    let merged = |holder: &Object, name: &str, added: Object| {
        let mut members = holder.object(name);
        members.merge(added);
        members.to_string()
    };
    let properties = additions.object("properties");
    if !properties.is_empty() {
        let schema = tool.object("inputSchema");
        let properties = merged(&schema, "properties", properties);
        let schema = schema.with("properties", properties).to_string();
        tool.set("inputSchema", schema);
    }
    let meta = merged(&tool, "_meta", additions.object("meta"));
    tool.with("_meta", meta).to_string()
}
