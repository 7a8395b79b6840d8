//! One `tools/call`, from the client to the guard, to the server and back.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use futures_util::future::Either;
use onceguard::{Answer, Call, Dispatch, Effect, Guard, Outcome, OutcomeKind, Silence, Step, Tools};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::delivery::Route;
use super::labels::Source;
use super::present::{self, Response};
use super::question::Question;
use super::{Session, Topic};
use crate::ops::proxy::{end_turn, send_by};
use crate::wire::json::{Object, quote};
use crate::wire::link::Outgoing;
use crate::wire::message::{Id, Message};
use crate::wire::schema::OutputSchema;
use crate::wire::tool_call::{self, CLIENT_INFO, ToolCall};
use crate::wire::upstream::{Failure, Hearer, NoResponse, outcome_of, task_id};
use crate::{lock, log};

/// A call as its requests know it. They outlive it when their results are late.
pub(super) struct Arrival {
    session: Arc<Session>,
    guard: Guard,
    pub call: ToolCall,
    /// The id of its first request, by which a cancellation finds all of them.
    pub owner: Id,
    scope: String,
    /// Why no write may be sent for this call.
    obstacle: Option<String>,
    sent: AtomicBool,
    /// The response to the latest request that was the agent's own, and that request's number. They go by
    /// ticket, since a call that is made again after a form counts its requests anew.
    responses: Mutex<HashMap<String, (u32, Message)>>,
}

pub(super) struct Suspended {
    ticket: String,
    /// A digest of the input with which it has been continued.
    input: Option<[u8; 32]>,
}

pub(super) struct Runner {
    pub arrival: Arc<Arrival>,
    pub route: Route,
    /// Ends with the call, after which a result is late.
    life: Arc<()>,
}

impl Session {
    pub(super) async fn guard_call(self: Arc<Self>, mut call: ToolCall, route: Route) {
        let (guard, generation) = self.proxy.guard();
        let options = &self.proxy.options;
        let resumed = self.resume(&guard, &mut call).await;
        let scope = options.scope.clone().or_else(|| call.conversation());
        let scope = self.callers_scope(scope.unwrap_or_else(|| options.default_scope.clone()));
        if let Err(response) = self.prepare(&call).await {
            return self.deliveries.post(route, response).await;
        }
        self.lend(call.meta.as_deref(), Some(&scope));
        self.fetch_ended_tasks().await;
        let obstacle = self.proxy.begin(&guard, &scope).await.err();
        let pack = self.pack(&guard, generation);
        let definition = self.definition(&call.tool);
        let offer = match self.survey(&guard, generation) {
            Some(surveyed) => surveyed.offer_for(&call.tool).await,
            None => None,
        };
        let context = self.context(&call, &scope, definition.as_deref(), pack.as_deref(), offer.as_deref());

        let mut asked = resumed.is_some();
        let exchange_id = || self.caller()?.call_id.clone();
        let mut call_id = resumed.or_else(|| call.harness_id()).or_else(exchange_id).unwrap_or_default();
        let runner = self.runner(guard, call, scope, obstacle, route);
        let arrival = runner.arrival.clone();
        let Arrival { guard, call, scope, .. } = &*arrival;
        // Any other call's token is the server's to use, and its progress could then seem to go backwards.
        let own_token = || call.progress_token().filter(|_| is_the_guards(guard, &call.tool));
        let (response, answer) = loop {
            let (server, tool, args) = (options.server.clone(), call.tool.clone(), call.args.clone());
            let made = Call { scope: scope.clone(), id: call_id.clone(), server, tool, args, context: context.clone() };
            let mut answer = self.with_progress(own_token(), self.proxy.call(guard, made, &runner)).await;
            if answer.code == "pass" {
                return;
            }
            if options.shadow && !arrival.sent.load(Ordering::SeqCst) {
                return self.relay(call.message.clone(), call.id.clone(), runner.route, Topic::Nothing).await;
            }
            end_turn();
            if let Some(obstacle) = arrival.obstacle.as_ref().filter(|_| answer.code == "not-applied") {
                log(format_args!("cannot begin the task: {obstacle}"));
                answer.notice = Some(format!("{obstacle}\n\n{}", answer.notice.unwrap_or_default()));
            }
            if call_id.is_empty() {
                call_id = answer.ticket().id().to_owned();
            }
            let question = Question::of(&answer).filter(|it| !asked && self.can_ask(call) && self.is_new(it));
            // The form takes the place of the reply, so the agent has not been told that the outcome is unknown.
            if question.as_ref().is_some_and(|question| question.attempt().is_some())
                && let Err(error) = answer.ticket().take_back().await
            {
                self.proxy.failed("cannot record that a reply was not received", &error);
            }
            match question {
                None => break (arrival.response_to(&answer), answer),
                Some(question) if call.modern => {
                    break (Some(self.interrupt(call, &call_id, question).into()), answer);
                }
                Some(question) => {
                    // The question is what this ticket had to say. The call is then made again, whatever the answer.
                    let _ = answer.deliver().await;
                    self.ask(guard, call, &question).await;
                    asked = true;
                }
            }
        };
        if let Some(response) = response {
            self.hand_over(guard, call, answer, response, runner.route).await;
        }
    }

    pub(super) fn runner(
        self: &Arc<Self>,
        guard: Guard,
        call: ToolCall,
        scope: String,
        obstacle: Option<String>,
        route: Route,
    ) -> Runner {
        // A gate's requests go under an id that no client knows, so nothing that a client says or does can end them.
        let owner = if self.proxy.options.is_gate() { self.server.new_id() } else { call.id.clone() };
        let (sent, responses) = Default::default();
        let arrival = Arc::new(Arrival { session: self.clone(), guard, call, owner, scope, obstacle, sent, responses });
        Runner { arrival, route, life: Arc::default() }
    }

    /// The call has its answer. A request of its that is still out is listened for a while longer.
    pub(super) fn stop_waiting(&self, owner: &Id, call: &ToolCall) {
        let still_working = !self.server.abandon(owner, |_| ()).is_empty();
        if let Some(token) = call.progress_token().filter(|_| still_working) {
            lock(&self.state).muted.insert(token, ());
        }
    }

    pub(super) fn reply(&self, text: String, answer: &Answer) -> Outgoing {
        // With `failed` the guard trusts the error, and would itself let the call go again.
        let may_have_happened = answer.effect != Effect::NotApplied && answer.code != "failed";
        Outgoing::reply(text, may_have_happened && !self.proxy.options.shadow)
    }

    async fn hand_over(
        self: &Arc<Self>,
        guard: &Guard,
        call: &ToolCall,
        answer: Answer,
        response: Response,
        route: Route,
    ) {
        self.stop_waiting(&call.id, call);
        let (listening, _finishing) = (!self.is_closing(), self.finishing());
        let reply = self.reply(response.text, &answer);
        let Some(_receipt) = self.deliveries.deliver(route, reply).await.filter(|_| listening) else { return };
        if response.hides_success {
            if let Err(error) = answer.ticket().take_back().await {
                self.proxy.failed("cannot record that a reply was not received", &error);
            }
            return;
        }
        if let Err(error) = answer.deliver().await {
            self.proxy.failed("cannot record that a reply was delivered", &error);
        }
        lock(&self.state).delivered.insert(call.id.clone(), answer.ticket().clone());
        self.learn(guard, call, &answer);
    }

    pub(super) fn pack(&self, guard: &Guard, generation: u64) -> Option<Arc<str>> {
        let command = {
            let catalog = &lock(&self.memory).catalog;
            match &catalog.pack {
                _ if !self.proxy.options.recognise || !catalog.is_settled() => return None,
                Some((asked, pack)) if *asked == generation => return pack.clone(),
                _ => json!({"command": "recognise", "tools": catalog.names().collect::<Vec<_>>()}),
            }
        };
        // The bare hook, with no `finish`, so that a session's first read does not wait for the ledger.
        let Ok(Step::Reply(reply)) = guard.run(&guard.new_ticket(), &command.to_string(), guard.now()) else {
            return None;
        };
        let details = Object::of(Some(&reply.details));
        let pack = details.string("packs").or_else(|| details.string("pack")).map(Arc::from);
        lock(&self.memory).catalog.pack = Some((generation, pack.clone()));
        pack
    }

    pub(super) fn context(
        &self,
        call: &ToolCall,
        scope: &str,
        definition: Option<&str>,
        pack: Option<&str>,
        offer: Option<&str>,
    ) -> String {
        let mut context = Object::default();
        context.extend("drops", (!self.carriage.has_http_server).then_some(r#"["headers"]"#));
        if let Some(caller) = self.caller() {
            context.extend("tenant", caller.tenant.as_deref().map(quote));
            context.extend("kin", caller.kin.as_deref().map(quote));
            context.extend("headers", caller.keys.as_deref());
        } else {
            // One user's client started this proxy, whereas a listener's conversations may be anybody's.
            context.set("neighbours", "true");
        }
        context.set("patience_ms", self.proxy.options.patience.as_millis().min(u32::MAX.into()).to_string());
        context.set("mcp", "true");
        context.extend("definition", definition);
        context.extend("meta", call.meta.as_deref());
        context.extend("pack", pack.map(quote));
        context.extend("offer", offer);
        context.extend("actor", self.client_name(call).as_deref().map(quote));
        context.extend("continues", self.continued(call, scope).as_deref().map(quote));
        let state = &mut lock(&self.state);
        if !state.muted.is_empty() {
            call.progress_token().and_then(|token| state.muted.remove(&token));
        }
        context.to_string()
    }

    /// The ticket of the call that this one continues. Where the server gave no state, only equal input shows that a
    /// second continuation is the first one again.
    fn continued(&self, call: &ToolCall, scope: &str) -> Option<String> {
        let state = call.continues.as_ref()?;
        let leg = leg(scope, call, state);
        let input = Sha256::digest(call.message.params().get("inputResponses").unwrap_or_default()).into();
        let suspended = &mut lock(&self.memory).suspended;
        let fits = |earlier: &&Suspended| !state.is_empty() || earlier.input.is_none_or(|earlier| earlier == input);
        let ticket = suspended.get(&leg).filter(fits)?.ticket.clone();
        suspended.insert(leg, Suspended { ticket: ticket.clone(), input: Some(input) });
        Some(ticket)
    }

    pub(super) fn output_schema(&self, tool: &str) -> Option<Arc<OutputSchema>> {
        lock(&self.memory).catalog.output_schema(tool)
    }

    pub(super) fn client_name(&self, call: &ToolCall) -> Option<String> {
        match call.modern {
            true => call.meta().object(CLIENT_INFO).string("name"),
            false => lock(&self.memory).handshake.as_ref()?.client_name.clone(),
        }
    }
}

pub(super) fn is_the_guards(guard: &Guard, tool: &str) -> bool {
    tool.starts_with("onceguard")
        && guard.settings().tools.iter().any(|own| Object::of(Some(own)).string("name").as_deref() == Some(tool))
}

/// What ties a continuation to the call that stopped. The state alone is not enough, since a server may give the
/// same one to every call, or none.
fn leg(scope: &str, call: &ToolCall, request_state: &str) -> [u8; 32] {
    let args = serde_json::from_str(&call.args).unwrap_or_else(|_| Value::from(call.args.as_str()));
    Sha256::digest(json!([scope, call.tool, args, request_state]).to_string()).into()
}

impl Arrival {
    pub(super) fn response_to(&self, answer: &Answer) -> Option<Response> {
        let own =
            answer.outcome.as_ref().is_some_and(|outcome| !answer.recorded && outcome.kind != OutcomeKind::NotSent);
        let response = lock(&self.responses).remove(answer.ticket().id()).map(|(_, response)| response);
        if self.session.proxy.options.shadow {
            return response.map(|response| response.into_text_under(&self.call.id).into());
        }
        let is_gate = self.session.proxy.options.is_gate();
        let schema = if is_gate { None } else { self.session.output_schema(&self.call.tool) };
        let source = Source::of(&self.guard, &self.call);
        if let Some(mut response) = response.filter(|_| own) {
            let is_finished = answer.outcome.as_ref().is_some_and(|outcome| outcome.kind == OutcomeKind::Returned);
            let hides_success = is_finished && schema.is_some_and(|it| it.rejects(&Object::of(response.result())));
            if let Some(source) = &source {
                response = self.session.labelled(response, source);
            }
            let text = present::as_returned(response, &self.call.id, answer.notice.as_deref());
            return Some(Response { text, hides_success });
        }
        let is_outside = answer.outcome.as_ref().is_some_and(|outcome| outcome.kind != OutcomeKind::NotSent);
        let label = source.filter(|_| is_outside).and_then(|source| self.session.label(&source));
        let response = present::from_the_guard(&self.call, answer, schema.as_deref(), is_gate, label.as_ref());
        let is_handle = answer.outcome.as_ref().is_some_and(|outcome| outcome.kind == OutcomeKind::Accepted);
        if !self.call.wants_task || is_handle {
            return Some(response);
        }
        let task = format!("onceguard-{}", answer.ticket().id());
        let text = lock(&self.session.memory).tasks.wrap(task, &self.call.id, Message::parse(response.text).ok()?);
        Some(Response { text, ..response })
    }

    /// The driver would record a late result too, but has nobody to tell when that fails.
    async fn run(self: Arc<Self>, dispatch: Dispatch, call_life: Weak<()>) -> Result<Outcome, Silence> {
        let outcome = self.send(&dispatch).await?;
        if call_life.strong_count() > 0 {
            return Ok(outcome);
        }
        if let Err(error) = dispatch.ticket.report(dispatch.number, &outcome).await {
            self.session.proxy.failed("cannot record a late result", &error);
        }
        Err(Silence::disconnected())
    }

    async fn send(&self, dispatch: &Dispatch) -> Result<Outcome, Silence> {
        let Self { session, call, owner, .. } = self;
        let purpose = Object::of(Some(&dispatch.envelope)).string("purpose").unwrap_or_default();
        let resends = purpose == "resend";
        match &self.obstacle {
            _ if session.proxy.options.shadow => {}
            Some(obstacle) => return Ok(Outcome::not_sent(obstacle)),
            None if dispatch.for_agent && session.proxy.is_stopping() => {
                return Ok(Outcome::not_sent("the proxy is shutting down"));
            }
            None if session.proxy.options.is_gate() => {}
            None if lock(&session.state).cancelling.get(&call.id).is_some() => {
                return Ok(Outcome::not_sent("the client has cancelled it"));
            }
            // A client on stdio that has closed its side may still read.
            None if session.is_closing() && (resends || session.caller().is_some()) => {
                return Ok(Outcome::not_sent("the client has gone"));
            }
            None => {}
        }
        session.proxy.metrics.requests.count(&purpose);
        let first = dispatch.for_agent && !self.sent.swap(true, Ordering::SeqCst);
        let text = |id: &_| match dispatch.for_agent {
            true => call.request(id, dispatch, first),
            false => {
                let meta = call.borrowed_meta();
                tool_call::made_up(id, &dispatch.tool, &dispatch.args, meta.as_deref(), &dispatch.envelope)
            }
        };
        let send_by = send_by(dispatch).filter(|_| !session.proxy.options.shadow);
        let make = |id: &_| Outgoing::of_dispatch(text(id), dispatch, send_by);
        let response = session.server.request(first.then_some(owner), Some(owner), make).await;
        end_turn();
        let (response, lossy) = match response.await {
            Ok(heard) => heard,
            Err(none) => {
                if let NoResponse::Failed(failure) = &none {
                    self.see_failure(dispatch, failure);
                }
                return none.into_outcome();
            }
        };
        let outcome = outcome_of(response.result(), response.error());
        if dispatch.for_agent {
            outcome.iter().for_each(|outcome| self.expect_sequel(outcome, dispatch));
        }
        self.keep(dispatch, response);
        outcome.map(|outcome| Outcome { lossy, ..outcome })
    }

    fn see_failure(&self, dispatch: &Dispatch, failure: &Failure) {
        // An error page may quote the arguments, which no log holds.
        let cause = failure.status().map_or_else(|| failure.to_string(), |it| format!("the server answered HTTP {it}"));
        if self.session.uses_http() {
            log(format_args!("a call of `{}` failed: {cause}", dispatch.tool));
        }
        if (failure.status().is_some() || self.session.proxy.options.shadow)
            && let Ok(stand_in) = Message::parse(failure.response(&self.call.id))
        {
            self.keep(dispatch, stand_in);
        }
    }

    fn keep(&self, dispatch: &Dispatch, response: Message) {
        let (ticket, mut latest) = (dispatch.ticket.id(), lock(&self.responses));
        if dispatch.for_agent && latest.get(ticket).is_none_or(|(number, _)| *number < dispatch.number) {
            latest.insert(ticket.to_owned(), (dispatch.number, response));
        }
    }

    /// Notes how to know the continuation of a suspended call, or the end of an accepted one.
    fn expect_sequel(&self, outcome: &Outcome, dispatch: &Dispatch) {
        let result = || Object::of(Some(&outcome.value));
        if outcome.kind == OutcomeKind::Suspended {
            let leg = leg(&self.scope, &self.call, &result().string("requestState").unwrap_or_default());
            let suspended = Suspended { ticket: dispatch.ticket.id().to_owned(), input: None };
            lock(&self.session.memory).suspended.insert(leg, suspended);
        } else if outcome.kind == OutcomeKind::Accepted
            && let Some(task) = task_id(&result())
        {
            lock(&self.session.memory).tasks.accepted(task, dispatch);
        }
    }
}

impl Tools for Runner {
    fn run(&self, dispatch: Dispatch) -> impl Future<Output = Result<Outcome, Silence>> + Send + 'static {
        let arrival = self.arrival.clone();
        if !dispatch.passed {
            return Either::Left(arrival.run(dispatch, Arc::downgrade(&self.life)));
        }
        // The guard has no use for a passed call's result, so it goes back to the client like any other response.
        let route = self.route.clone();
        Either::Right(async move {
            let call = &arrival.call;
            let topic = Source::of(&arrival.guard, call).map_or(Topic::Nothing, Topic::Labelled);
            arrival.session.relay(call.message.clone(), call.id.clone(), route, topic).await;
            Ok(Outcome::returned(String::new()))
        })
    }
}
