//! Turns each of Claude Code's events into the guard's hooks, and their steps into its answer.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use onceguard::{Body, Call, Guard, Ledger, LedgerError, LogEntry, Outcome, Reply, Request, Step, Transaction};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::background::{self, Ended};
use super::event::{self, Event};
use super::transcript::{self, Ending, Transcript};
use super::{Args, for_hook};
use crate::review;
use crate::terminal::{self, Out};

/// A host that cannot run tools only ever has the agent's own request.
const REQUEST: u32 = 0;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Output<'a> {
    hook_event_name: &'a str,
    /// Never "allow", which would skip a prompt that the user wants.
    #[serde(skip_serializing_if = "Option::is_none")]
    permission_decision: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    permission_decision_reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    updated_input: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    additional_context: Option<&'a str>,
}

impl Output<'_> {
    fn print(&self) -> Result<()> {
        print(&format!(r#"{{"hookSpecificOutput":{}}}"#, serde_json::to_string(self)?))
    }
}

/// Here a closed pipe is an error, since the answer was not heard.
fn print(json: &str) -> Result<()> {
    let mut out = Out::default();
    out.json(json)?;
    if out.is_closed() { bail!("the hook's answer found no reader") } else { Ok(()) }
}

pub fn to(event: &Event, args: &Args) -> Result<()> {
    let &Args { shadow, shell, repeat, guard: ref args, .. } = args;
    let respond = match event.name.as_str() {
        event::PRE if shadow => watch,
        event::STOP if shadow => |guard: &Guard, event: &Event| catch_up_on_all(guard, event).map(drop),
        event::PRE => before,
        event::POST | event::FAILURE => after,
        event::STOP => stop,
        _ => return Ok(()),
    };
    let builder = match args.builder().map_err(anyhow::Error::downcast) {
        Ok(builder) => builder,
        Err(Ok(error)) => args.builder_on(Unopened(error)),
        Err(Err(error)) => return Err(error),
    };
    respond(&repeat.build(&for_hook(builder, shadow, shell))?, event)
}

/// A ledger that could not be opened. The guard still runs on it, so that it stops writes and lets reads go.
struct Unopened(LedgerError);

impl Ledger for Unopened {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        Err(self.0.clone())
    }

    fn read_log(&self, _: u64, _: u32) -> Result<Vec<LogEntry>, LedgerError> {
        Err(self.0.clone())
    }
}

fn before(guard: &Guard, event: &Event) -> Result<()> {
    let call = arrive(guard, event)?;
    // On an error Claude Code shows the agent our standard error.
    decide(guard, &call).inspect_err(|_| terminal::note(&guard.settings().fallback))
}

/// In shadow the call goes as it came, whatever the step.
fn watch(guard: &Guard, event: &Event) -> Result<()> {
    let call = arrive(guard, event)?;
    match guard.before_call(&call.id, &call, guard.now())? {
        Step::Pass | Step::Send(_) => Ok(()),
        Step::Wait(_) | Step::Reply(_) => Ok(guard.finish(&call.id, false, guard.now())?),
    }
}

fn arrive(guard: &Guard, event: &Event) -> Result<Call> {
    let call = event.call()?;
    if let Some(main) = &event.transcript_path {
        let own = event.agent_id.as_ref().map_or(main.clone(), |agent| transcript::of_subagent(main, agent));
        // A failure here leaves a write open, which is the safe side, and must not stop a read.
        _ = catch_up(guard, &call.scope, &own);
    }
    Ok(call)
}

fn decide(guard: &Guard, call: &Call) -> Result<()> {
    let ticket = &call.id;
    let mut step = guard.before_call(ticket, call, guard.now())?;
    loop {
        step = match step {
            Step::Pass => return Ok(()),
            Step::Wait(until) => wait(guard, ticket, until)?,
            Step::Send(request) if guard.now() > request.send_by => not_sent(guard, ticket, "its time had passed")?,
            Step::Send(request) => {
                // An error blocks the call, so the guard must not go on thinking that it left.
                return let_go(&request, &call.args).inspect_err(|_| _ = end(guard, ticket, Ending::Refused));
            }
            Step::Reply(reply) => {
                let reason = denial(&reply, &guard.settings().fallback);
                let output = Output {
                    hook_event_name: event::PRE,
                    permission_decision: Some("deny"),
                    permission_decision_reason: Some(&reason),
                    ..Output::default()
                };
                return finish(guard, ticket, output.print());
            }
        };
    }
}

fn let_go(request: &Request, args_as_they_came: &str) -> Result<()> {
    let envelope: Value = serde_json::from_str(&request.envelope)?;
    // The prompt is drawn on the user's terminal.
    let question = envelope.get("ask").and_then(Value::as_str).map(terminal::harmless);
    let changed = (request.args != args_as_they_came).then(|| serde_json::from_str(&request.args)).transpose()?;
    if question.is_none() && changed.is_none() {
        return Ok(());
    }
    let output = Output {
        hook_event_name: event::PRE,
        permission_decision: question.is_some().then_some("ask"),
        permission_decision_reason: question.as_deref(),
        updated_input: changed,
        ..Output::default()
    };
    output.print()
}

/// A hook cannot give a call its result, so a recorded one travels in the reason for the denial.
fn denial(reply: &Reply, fallback: &str) -> String {
    let notice = reply.notice.as_deref().unwrap_or(fallback);
    let Body::Recorded(outcome) = &reply.body else { return notice.to_owned() };
    let details: Value = serde_json::from_str(&reply.details).unwrap_or_default();
    let label = match details.get("origin").and_then(Value::as_str) {
        Some("read-back") => "What the read-back tool returned",
        _ => "What the tool returned",
    };
    format!("{notice}\n\n{label}, as JSON:\n{}", terminal::harmless_json(&outcome.value))
}

fn after(guard: &Guard, event: &Event) -> Result<()> {
    let ticket = event.ticket()?;
    let step = if event.is_interrupt == Some(true) {
        guard.on_timeout(ticket, REQUEST, "interrupted", guard.now())?
    } else {
        let outcome = if event.name == event::FAILURE { event.failure() } else { event.result() };
        guard.after_result(ticket, REQUEST, &outcome, guard.now())?
    };
    let Some(reply) = last_word(guard, ticket, step)? else { return Ok(()) };
    let output =
        Output { hook_event_name: &event.name, additional_context: reply.notice.as_deref(), ..Output::default() };
    finish(guard, ticket, if reply.notice.is_some() { output.print() } else { Ok(()) })
}

fn stop(guard: &Guard, event: &Event) -> Result<()> {
    let transcript = catch_up_on_all(guard, event)?;
    let certificate: Value =
        review::parse(&review::ask(guard, json!({"command": "certify", "scope": event.scope()?}))?)?;
    // A write can stay unknown for many turns, and saying so once is enough.
    match certificate.get("notice").and_then(Value::as_str).filter(|notice| !transcript.mentions(notice)) {
        None => Ok(()),
        Some(notice) if event.stop_hook_active == Some(true) => print(&json!({"systemMessage": notice}).to_string()),
        Some(notice) => print(&json!({"decision": "block", "reason": notice}).to_string()),
    }
}

/// Gives the main transcript.
fn catch_up_on_all(guard: &Guard, event: &Event) -> Result<Transcript> {
    let (main, scope) = (event.transcript_path.as_deref().unwrap_or(Path::new("")), event.scope()?);
    transcript::of_all_subagents(main).try_for_each(|path| catch_up(guard, scope, &path).map(drop))?;
    catch_up(guard, scope, main)
}

/// Tells the guard of the calls that ended with no post event. Those that it has heard of come back as `late`.
fn catch_up(guard: &Guard, scope: &str, path: &Path) -> Result<Transcript> {
    let transcript = Transcript::read(path);
    transcript.endings().try_for_each(|(ticket, ending)| end(guard, &ticket, ending))?;
    end_tasks(guard, scope, &transcript)?;
    Ok(transcript)
}

/// Gives the guard the results of the calls that went on in the background.
fn end_tasks(guard: &Guard, scope: &str, transcript: &Transcript) -> Result<()> {
    let mut ended = background::ended(transcript);
    if ended.is_empty() {
        return Ok(());
    }
    let open_writes = || -> Result<Value> {
        let command = json!({"command": "list", "scope": scope, "open": true, "limit": u32::MAX});
        Ok(review::parse::<Value>(&review::ask(guard, command)?)?.get("writes").cloned().unwrap_or_default())
    };
    let mut open = open_writes()?;
    if open == json!([]) {
        return Ok(());
    }
    background::find_calls(&mut ended, transcript);
    for Ended { call, outcome, .. } in ended {
        let Some(ticket) = call else { continue };
        let Some(outcome) = outcome else {
            guard.on_timeout(&ticket, REQUEST, "interrupted", guard.now())?;
            continue;
        };
        guard.after_result(&ticket, REQUEST, &outcome, guard.now())?;
        // A notification is read again at every call, and counts as delivered only while it is news. Otherwise an old
        // timeout would close a write that has since been found, before the agent had been told so.
        let before = std::mem::replace(&mut open, open_writes()?);
        if open != before {
            guard.finish(&ticket, true, guard.now())?;
            open = open_writes()?;
        }
    }
    Ok(())
}

fn end(guard: &Guard, ticket: &str, ending: Ending) -> Result<()> {
    let step = match ending {
        Ending::Refused => not_sent(guard, ticket, "the harness did not permit it")?,
        Ending::Interrupted => guard.on_timeout(ticket, REQUEST, "interrupted", guard.now())?,
    };
    if !is_late(&step) {
        // The agent knows that a refused call did not run. Of an interrupted one it knows nothing.
        guard.finish(ticket, ending == Ending::Refused, guard.now())?;
    }
    Ok(())
}

/// The reply once the call has run; nothing if the guard has no more to do with it.
fn last_word(guard: &Guard, ticket: &str, mut step: Step) -> Result<Option<Reply>> {
    loop {
        step = match step {
            _ if is_late(&step) => return Ok(None),
            Step::Reply(reply) => return Ok(Some(reply)),
            Step::Wait(until) => wait(guard, ticket, until)?,
            Step::Pass | Step::Send(_) => bail!("the guard asked a hook to run a tool"),
        };
    }
}

fn is_late(step: &Step) -> bool {
    matches!(step, Step::Reply(reply) if reply.code == "late")
}

fn wait(guard: &Guard, ticket: &str, until: u64) -> Result<Step> {
    std::thread::sleep(Duration::from_millis(until.saturating_sub(guard.now())));
    Ok(guard.resume(ticket, guard.now())?)
}

fn not_sent(guard: &Guard, ticket: &str, why: &str) -> Result<Step> {
    Ok(guard.after_result(ticket, REQUEST, &Outcome::not_sent(why), guard.now())?)
}

/// Claude Code drops the answer of a hook that fails, so once it is printed a failure here is only noted.
/// The write then stays open, which is the safe side.
fn finish(guard: &Guard, ticket: &str, printed: Result<()>) -> Result<()> {
    if let Err(error) = guard.finish(ticket, printed.is_ok(), guard.now()) {
        terminal::note(format!("warning: {error}"));
    }
    printed
}
