//! The loop that every host is: ask the guard, do what it says, tell it what happened.

mod answer;
mod background;
mod clock_steps;
mod polled;
mod ticket;
mod tools;

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

pub use answer::Answer;
pub(crate) use background::Alarms;
use background::Reminder;
pub use background::{Sweep, Sweeper};
pub(crate) use clock_steps::ClockSteps;
use futures_util::TryFutureExt;
pub use polled::{Polled, PolledCall, PolledRequest};
use serde::Deserialize;
use serde_json::Value;
use ticket::FinishOnDrop;
pub use ticket::Ticket;
pub use tools::{Dispatch, Silence, Tools};

use crate::engine::Hook;
use crate::survey::learn_command;
use crate::{Body, BoxFuture, Call, Effect, Error, Guard, Outcome, OutcomeKind, Reply, Request, Step};

/// The guard bounds its own work, so only a broken one takes this many steps for one call.
const MAX_STEPS: u32 = 100_000;

impl Guard {
    /// Takes one call from arrival to answer, running tools as the guard directs.
    ///
    /// To cancel, drop the future: the ticket is finished, and a request that is out is still listened to.
    /// If the guard or its ledger fails, nothing more is sent; see [`Answer::failure`].
    pub async fn call(&self, call: Call, tools: &impl Tools) -> Answer {
        self.drive_call(Driver::new(self), call, tools).await
    }

    async fn drive_call(&self, mut driver: Driver, call: Call, tools: &impl Tools) -> Answer {
        let (server, tool, args) = (call.server.clone(), call.tool.clone(), call.args.clone());
        let (scope, context) = (call.scope.clone(), call.context.clone());
        let hook = Hook::before_call(driver.ticket().id(), call);
        let wrote_last_time = self.writers().has(&server, &tool);
        let step = match (!wrote_last_time).then(|| driver.ticket().try_inline(&hook)).flatten() {
            Some(step) => step,
            None => driver.ticket().step(hook).await,
        };
        let writes = !matches!(step, Ok(Step::Pass));
        if writes != wrote_last_time {
            self.writers().set(&server, &tool, writes);
        }
        if writes {
            drop(args);
            let reminder = Reminder::new(self, &server, &scope, &context);
            let reply = driver.drive(step, tools).await;
            let answer = driver.answer(reply);
            reminder.answered(&answer);
            return Answer { learn_command: learn_command(&answer.details, &context), ..answer };
        }
        let (ticket, envelope) = (driver.ticket().clone(), "{}".to_owned());
        let dispatch = Dispatch {
            ticket,
            number: 0,
            for_agent: true,
            passed: true,
            server,
            tool,
            args,
            envelope,
            send_by: u64::MAX,
        };
        let outcome = tools.run(dispatch).await.unwrap_or_else(|silence| Outcome::raised("silence", &silence.reason));
        Answer { outcome: Some(outcome), request: Some(0), ..driver.bare_answer("pass") }
    }

    /// Runs a review command, given as JSON, like a call. Only `reconcile`, `undo` and `learn` run tools.
    pub async fn review(&self, command: &str, tools: &impl Tools) -> Answer {
        let mut driver = Driver::new(self);
        let step = driver.ticket().step(Hook::Run(command.to_owned())).await;
        let reply = driver.drive(step, tools).await;
        driver.answer(reply)
    }

    /// Runs a review command that needs no tool. If it was carried out the code is `ok` and the details are its
    /// result; otherwise the notice says why not.
    pub fn review_blocking(&self, command: &str) -> Result<Reply, Error> {
        let ending = FinishOnDrop(Ticket::new(self));
        let Step::Reply(reply) = ending.0.step_blocking(Hook::Run(command.to_owned()))? else {
            return Err(Error::NeedsTools);
        };
        // The command is committed, so a failure here must not make it look undone.
        let _ = ending.0.finish_blocking(true);
        Ok(reply)
    }
}

/// Its fields drop in this order, so that a cancelled call is finished before a late result can be reported.
struct Driver {
    ending: FinishOnDrop,
    out: Outstanding,
    /// The number of the agent's latest own request.
    own_number: Option<u32>,
    /// What the agent's own requests gave, whole, in the order heard.
    own_results: Vec<(u32, Outcome)>,
    /// A step of the clock that came before this call did.
    earlier_step: Option<clock_steps::Step>,
}

impl Driver {
    fn new(guard: &Guard) -> Self {
        let ticket = Ticket::new(guard);
        let out = Outstanding { ticket: ticket.clone(), requests: Vec::new() };
        let earlier_step = guard.recent_clock_step();
        Self { ending: FinishOnDrop(ticket), out, own_number: None, own_results: Vec::new(), earlier_step }
    }

    fn ticket(&self) -> &Ticket {
        &self.ending.0
    }

    async fn drive(&mut self, first: Result<Step, Error>, tools: &impl Tools) -> Result<Reply, Error> {
        let mut step = first?;
        for _ in 0..MAX_STEPS {
            step = match step {
                Step::Reply(reply) => return Ok(reply),
                Step::Send(request) => self.send(request, tools).await?,
                Step::Wait(until) => self.wait(until).await?,
                Step::Pass => break,
            };
        }
        Err(Error::Guest("it never came to a reply".to_owned()))
    }

    async fn send(&mut self, request: Request, tools: &impl Tools) -> Result<Step, Error> {
        let Request { number, for_agent, server, tool, args, envelope, send_by, timeout_ms } = request;
        let ticket = self.ticket().clone();
        if for_agent {
            self.own_number = Some(number);
        }
        let is_early = !for_agent && self.may_read_too_early(&envelope);
        ticket.take_request();
        let dispatch = Dispatch {
            ticket: ticket.clone(),
            number,
            for_agent,
            passed: false,
            server,
            tool,
            args,
            envelope,
            send_by,
        };
        if let Some(outcome) = dispatch.too_late() {
            return self.record(number, for_agent, outcome).await;
        }
        let result = tools.run(dispatch).map_ok(move |outcome| Outcome { lossy: outcome.lossy || is_early, ..outcome });
        // First in line, so that nothing comes between the check above and its first poll.
        self.out.requests.insert(0, Out { number, for_agent, result: Box::pin(result) });
        let mut timer = timeout_ms.map(|ms| ticket.guard().runtime().sleep(Duration::from_millis(ms.into())));
        let silence = loop {
            match self.out.next(&mut timer).await {
                None => break Silence::timed_out(),
                Some((out, Err(silence))) if out.number == number => break silence,
                Some((out, Ok(outcome))) if out.number == number => {
                    return self.record(number, for_agent, outcome).await;
                }
                Some((out, result)) => {
                    if let Some(step) = self.record_late(out, result).await? {
                        return Ok(step);
                    }
                }
            }
        };
        ticket.step(Hook::OnTimeout(number, silence.reason)).await
    }

    /// Whether this is a read-back that may come sooner after its write than the guard thinks. It cannot if this call
    /// sent the write's last attempt itself, on the clock as it is now.
    fn may_read_too_early(&self, envelope: &str) -> bool {
        let step = self.ticket().guard().recent_clock_step();
        step.is_some()
            && !(self.own_number.is_some() && step == self.earlier_step)
            && serde_json::from_str::<Value>(envelope).is_ok_and(|it| it.get("purpose") == Some(&"read-back".into()))
    }

    /// A late result cuts the wait short, since it may be what the guard is waiting for.
    async fn wait(&mut self, until: u64) -> Result<Step, Error> {
        let guard = self.ticket().guard();
        let mut timer = Some(guard.runtime().sleep(Duration::from_millis(until.saturating_sub(guard.now()))));
        if let Some((out, result)) = self.out.next(&mut timer).await
            && let Some(step) = self.record_late(out, result).await?
        {
            return Ok(step);
        }
        self.ticket().step(Hook::Resume).await
    }

    async fn record(&mut self, number: u32, for_agent: bool, outcome: Outcome) -> Result<Step, Error> {
        let hook = self.ticket().guard().result_hook(number, &outcome);
        if for_agent {
            self.own_results.push((number, outcome));
        }
        self.ticket().step(hook).await
    }

    /// Gives a step only if the guard has not moved on.
    async fn record_late(&mut self, out: Out, result: Result<Outcome, Silence>) -> Result<Option<Step>, Error> {
        let step = match result {
            Ok(outcome) => self.record(out.number, out.for_agent, outcome).await?,
            Err(silence) if self.ticket().is_unreported(out.number) => {
                self.ticket().step(Hook::OnTimeout(out.number, silence.reason)).await?
            }
            Err(_) => return Ok(None),
        };
        Ok(Some(step).filter(|step| !matches!(step, Step::Reply(reply) if reply.code == "late")))
    }

    fn take_own_result(&mut self, wanted: impl Fn(u32, &Outcome) -> bool) -> Option<(u32, Outcome)> {
        let at = self.own_results.iter().rposition(|(number, outcome)| wanted(*number, outcome))?;
        Some(self.own_results.swap_remove(at))
    }

    fn answer(mut self, reply: Result<Reply, Error>) -> Answer {
        let Reply { effect, code, body, notice, details } = match reply {
            Ok(reply) => reply,
            Err(failure) => return self.fall_back(failure),
        };
        let own_number = self.own_number;
        let recorded = matches!(body, Body::Recorded(_));
        let (request, outcome) = match body {
            Body::AsReturned => self.take_own_result(|number, _| Some(number) == own_number).unzip(),
            Body::Recorded(outcome) => (None, Some(outcome)),
            Body::None => (None, None),
        };
        Answer { effect, outcome, recorded, request, notice, details, ..self.bare_answer(&code) }
    }

    /// The result of the agent's own request if there is one, and the guard's fallback text unless that is a success.
    fn fall_back(mut self, failure: Error) -> Answer {
        // "Not sent" is true of one attempt only, and the agent would take it for the whole write.
        let (request, outcome) = self.take_own_result(|_, outcome| outcome.kind != OutcomeKind::NotSent).unzip();
        let is_error = outcome.as_ref().is_some_and(says_error);
        let notice = (is_error || outcome.is_none()).then(|| self.ticket().guard().settings().fallback.clone());
        // The tool's own error still reaches a program as it is.
        let details = if is_error { r#"{"as_is":true}"# } else { "{}" }.to_owned();
        let code = if matches!(failure, Error::Ledger(_)) { "ledger-error" } else { "guard-error" };
        Answer { outcome, request, notice, details, failure: Some(failure), ..self.bare_answer(code) }
    }

    fn bare_answer(self, code: &str) -> Answer {
        let (effect, code, details) = (Effect::Unknown, code.to_owned(), "{}".to_owned());
        Answer {
            effect,
            code,
            outcome: None,
            recorded: false,
            request: None,
            notice: None,
            details,
            failure: None,
            learn_command: None,
            ending: self.ending,
        }
    }
}

/// Whether an agent would take this for a failure, and try again.
fn says_error(outcome: &Outcome) -> bool {
    #[derive(Deserialize)]
    struct McpResult {
        #[serde(rename = "isError")]
        is_error: bool,
    }
    outcome.kind == OutcomeKind::Raised
        || outcome.value.starts_with('{') && serde_json::from_str(&outcome.value).is_ok_and(|it: McpResult| it.is_error)
}

/// A request that is out.
struct Out {
    number: u32,
    for_agent: bool,
    result: BoxFuture<Result<Outcome, Silence>>,
}

/// The requests that have given no result yet, newest first. When the call ends, each gets a task to hear it out.
struct Outstanding {
    ticket: Ticket,
    requests: Vec<Out>,
}

impl Outstanding {
    /// The next request to end, or `None` when the timer does.
    async fn next(&mut self, timer: &mut Option<BoxFuture>) -> Option<(Out, Result<Outcome, Silence>)> {
        poll_fn(|context| {
            for at in 0..self.requests.len() {
                // Taken out while it is polled, so that one that panics is never polled again.
                let mut out = self.requests.remove(at);
                match out.result.as_mut().poll(context) {
                    Poll::Ready(result) => return Poll::Ready(Some((out, result))),
                    Poll::Pending => self.requests.insert(at, out),
                }
            }
            timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context).map(|()| None))
        })
        .await
    }
}

impl Drop for Outstanding {
    fn drop(&mut self) {
        for Out { number, result, .. } in self.requests.drain(..).filter(|_| !self.ticket.guard().is_abandoned()) {
            let ticket = self.ticket.clone();
            self.ticket.guard().runtime().spawn(Box::pin(async move {
                let hook = match result.await {
                    Ok(outcome) => ticket.guard().result_hook(number, &outcome),
                    // Untold, the guard would keep a retry waiting for a result that cannot come.
                    Err(silence) if ticket.is_unreported(number) => Hook::OnTimeout(number, silence.reason),
                    Err(_) => return,
                };
                // If the ledger fails, the ticket offers it again.
                let _ = ticket.step(hook).await;
            }));
        }
    }
}
