//! The reply for each way in which a call can end.

use serde_json::Value;

use crate::call::state::CallState;
use crate::ledger::results;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::attempt::{AttemptStatus, Proof};
use crate::record::contract::{Class, Release};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, ResultSource, StoredBody, StoredReply};
use crate::record::schedule::FIRST_PAUSE_MS;
use crate::record::ticket::Role;
use crate::record::write::State;
use crate::report::{notice, summary};

/// What keeps a write from being sent: its task, or another write that was sent for the same thing.
pub struct Obstacle {
    pub reason: String,
    pub write: Option<Box<LoadedWrite>>,
    /// The call would make that write again, as when both are for one obligation. So it is most likely a retry.
    pub is_repeated: bool,
    /// That write is in flight, so waiting may help.
    pub is_in_flight: bool,
}

/// A reply about the call's write. A reconciliation has no agent to tell, so it gets the write's summary instead.
fn about(tx: &Tx, call: &CallState, code: Code, body: StoredBody, notice: Option<String>) -> StoredReply {
    if call.ticket.role == Role::Reconcile {
        let reply = StoredReply::done(summary::of(tx, &call.loaded)).in_state(call.loaded.write.state());
        return reply.with("current", call.ticket.corrected.is_some().then_some(true));
    }
    // The guard doubts this answer, but a program that catches the tool's own error must still get it.
    let as_is =
        notice.is_some() && matches!(body, StoredBody::AsReturned) && call.own_attempt().is_some_and(|own| own.as_is);
    let sweep_at = call.loaded.worth_reading_at().filter(|_| tx.options.runs_tools && !tx.options.shadow);
    let sweep_at = sweep_at.map(|at| at.max(tx.now.saturating_add(FIRST_PAUSE_MS)));
    let reply = StoredReply::about(&call.loaded, tx.now, code, body, notice);
    reply.with("as_is", as_is.then_some(true)).with("sweep_at", sweep_at)
}

pub fn applied(tx: &mut Tx, call: &CallState) -> Result<StoredReply, Fault> {
    let CallState { loaded: LoadedWrite { write, .. }, ticket, .. } = call;
    if write.undone_by.is_some() {
        return Ok(about(tx, call, Code::Undone, StoredBody::Nothing, Some(notice::outcome::undone(tx, write))));
    }
    // An agent or a program that goes by the code must not take half of a write for the whole.
    if write.is_partly_applied() {
        return Ok(about(tx, call, Code::NotApplied, StoredBody::Nothing, Some(notice::outcome::partly(tx, write))));
    }
    let is_own_success = call.own_attempt().is_some_and(|own| own.status == AttemptStatus::Applied);
    let (body, source) = match is_own_success && ticket.progress.holds_answer {
        true => (StoredBody::AsReturned, ResultSource::Missing),
        false => results::recorded(tx, write)?,
    };
    let by_reading =
        ticket.progress.read.is_some() && write.applied.as_ref().is_some_and(|applied| applied.kind == Proof::ReadBack);
    let is_repair = call.own_attempt().is_some_and(|own| own.items.is_some());
    let has_sent = ticket.progress.attempt.is_some();
    let code = match ticket.role {
        _ if is_own_success && !ticket.progress.doubted && !is_repair => Code::Ok,
        _ if has_sent || by_reading => Code::Recovered,
        Role::Replay => Code::Replayed,
        _ => Code::Joined,
    };
    let hold =
        (call.was_taken_for_retry() && code != Code::Ok).then(|| ticket.origin.hold.as_deref().unwrap_or(&write.id));
    let recorded = (!matches!(body, StoredBody::AsReturned)).then_some(source);
    let notice = notice::outcome::applied(tx, call, code, recorded, hold);
    let mut reply = about(tx, call, code, body, notice).with("origin", source.origin()).with("hold", hold);
    reply = reply.with("learn", (ticket.origin.may_teach && is_own_success).then_some(true));
    // The client threw the success away for breaking `outputSchema`, and no result is kept, so this reply may reach the
    // agent as an error too. It then does not count as telling the outcome, and the write stays open for a retry.
    let may_look_failed = has_sent || (call.loaded.contract.adds && ticket.role != Role::Check);
    reply.tells_outcome &= !(write.was_discarded() && may_look_failed);
    Ok(reply)
}

/// The tool gave a task handle, or stopped for input. The harness knows what to do with either.
pub fn unfinished(tx: &Tx, call: &CallState, end: AttemptStatus) -> StoredReply {
    let code = if end == AttemptStatus::Pending { Code::Pending } else { Code::Suspended };
    StoredReply { tells_outcome: true, ..about(tx, call, code, StoredBody::AsReturned, None) }
}

pub fn not_applied(tx: &mut Tx, call: &CallState) -> Result<StoredReply, Fault> {
    let write = &call.loaded.write;
    let own_body = call.own_body();
    let has_own_body = matches!(own_body, StoredBody::AsReturned);
    Ok(match write.state() {
        State::Rejected if write.is_erased() => stopped(tx, call, Code::Rejected, notice::refusal::ERASED),
        State::Rejected => stopped(tx, call, Code::Rejected, notice::refusal::REJECTED),
        State::Failed if has_own_body => about(tx, call, Code::Failed, own_body, None),
        State::Failed => {
            let (body, source) = results::recorded(tx, write)?;
            about(tx, call, Code::Failed, body, Some(notice::outcome::failed_before(tx, write, source)))
                .with("origin", source.origin())
        }
        // A plain refusal speaks for itself.
        State::NotApplied if has_own_body && !write.was_cleared() => about(tx, call, Code::NotApplied, own_body, None),
        State::Suspended => about(tx, call, Code::Suspended, own_body, Some(notice::outcome::not_applied(tx, call))),
        _ => about(tx, call, Code::NotApplied, own_body, Some(notice::outcome::not_applied(tx, call))),
    })
}

/// `retry_at` is when the same call could learn more.
pub fn unknown(tx: &Tx, call: &mut CallState, retry_at: Option<u64>) -> StoredReply {
    let LoadedWrite { write, contract, .. } = &mut call.loaded;
    write.attempts_shown = Some(write.attempts.len());
    let code = match contract.release {
        _ if write.attempts.last().is_some_and(|last| last.is_running() && last.status == AttemptStatus::Pending) => {
            Code::Pending
        }
        _ if contract.class == Class::Idempotent => Code::Unknown,
        _ if retry_at.is_some() => Code::AskLater,
        Release::Agent => Code::NeedsRelease,
        Release::Person => Code::NeedsPerson,
    };
    let notice = notice::doubt::unknown(tx, call, retry_at);
    let settles_at = call.loaded.settles_at().filter(|at| *at > tx.now);
    // While it may still land, the user could not truthfully say no. A batch needs more than a yes or a no.
    let LoadedWrite { write, contract, .. } = &call.loaded;
    let can_answer = settles_at.is_none() && write.items.is_empty() && !write.may_still_land(contract, tx.now);
    let is_asked = code == Code::NeedsPerson && can_answer && write.state() == State::Unknown && tx.options.runs_tools;
    let question = is_asked.then(|| notice::question::of_outcome(tx, write));
    let reply = about(tx, call, code, call.own_body(), Some(notice)).with("question", question);
    reply.with("retry_at", retry_at).with("settles_at", settles_at)
}

pub fn needs_read(tx: &Tx, call: &mut CallState, read: Value, not_before: Option<u64>) -> StoredReply {
    call.loaded.write.attempts_shown = Some(call.loaded.write.attempts.len());
    let notice = notice::read::needed(tx, call, &read, not_before);
    about(tx, call, Code::NeedsRead, call.own_body(), Some(notice)).with("read", read).with("retry_at", not_before)
}

pub fn blocked(tx: &Tx, call: &CallState, obstacle: &Obstacle) -> StoredReply {
    let notice = notice::refusal::blocked(tx, call, &obstacle.reason, obstacle.write.as_deref(), obstacle.is_repeated);
    let own = unsent(tx, call, Code::Blocked, notice);
    let reply = match &obstacle.write {
        Some(repeated) if obstacle.is_repeated => StoredReply {
            tells_outcome: own.tells_outcome,
            ..StoredReply::about(repeated, tx.now, own.code, own.body, own.notice)
        },
        _ => own,
    };
    reply.with("blocked_by", obstacle.write.as_ref().map(|loaded| loaded.write.id.as_str()))
}

pub fn stopped(tx: &Tx, call: &CallState, code: Code, reason: &str) -> StoredReply {
    unsent(tx, call, code, notice::refusal::stopped(tx, call, code, reason))
}

fn unsent(tx: &Tx, call: &CallState, code: Code, notice: String) -> StoredReply {
    match call.loaded.is_stored() {
        true => about(tx, call, code, call.own_body(), Some(notice)),
        false => StoredReply::refusal(code, notice),
    }
}

pub fn needs_approval(tx: &Tx, call: &CallState, question: String) -> StoredReply {
    let notice = notice::refusal::needs_approval(tx, &call.loaded.write);
    about(tx, call, Code::NeedsApproval, call.own_body(), Some(notice)).with("ask", question)
}

/// Hands over whatever the tool answered, with no notice, and notes for the log if the guard would have recovered.
pub fn in_shadow(tx: &Tx, call: &mut CallState) -> StoredReply {
    let own_status = call.own_attempt().map(|own| own.status);
    if let Some(end @ (AttemptStatus::Pending | AttemptStatus::Suspended)) = own_status {
        return unfinished(tx, call, end);
    }
    let code = match call.loaded.write.state() {
        State::Applied => Code::Ok,
        State::Failed => Code::Failed,
        State::NotApplied => Code::NotApplied,
        _ => Code::Unknown,
    };
    if code == Code::Unknown {
        call.note("would", "recover");
    }
    about(tx, call, code, StoredBody::AsReturned, None)
}
