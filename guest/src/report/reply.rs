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
use crate::record::ticket::Role;
use crate::record::write::State;
use crate::report::{notice, summary};

/// What stands in a write's way in its task.
pub struct Obstacle {
    pub reason: String,
    pub write: Option<Box<LoadedWrite>>,
    /// That write is this one's obligation, so the call is most likely a retry of it.
    pub is_repeated: bool,
    /// That write is in flight, so waiting may help.
    pub may_pass: bool,
}

fn about(tx: &Tx, call: &CallState, code: Code, body: StoredBody, notice: Option<String>) -> StoredReply {
    if call.ticket.role == Role::Reconcile {
        return StoredReply { state: call.loaded.write.state(), ..StoredReply::done(summary::of(tx, &call.loaded)) };
    }
    StoredReply::about(&call.loaded, tx.now, code, body, notice)
}

pub fn applied(tx: &mut Tx, call: &CallState) -> Result<StoredReply, Fault> {
    let CallState { loaded: LoadedWrite { write, .. }, ticket, .. } = call;
    let words = notice::context(tx);
    if write.undone_by.is_some() {
        return Ok(about(tx, call, Code::Undone, StoredBody::Nothing, Some(words.undone(write))));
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
    let notice = words.applied(call, code, matches!(body, StoredBody::AsReturned), source, hold);
    let mut reply = about(tx, call, code, body, notice).with("origin", source.origin()).with("hold", hold);
    // With no result that fits the tool's schema, a retry is shown an error too, and a blind agent would try once more.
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
        State::Rejected => stopped(tx, call, Code::Rejected, notice::REJECTED),
        State::Failed if has_own_body => about(tx, call, Code::Failed, own_body, None),
        State::Failed => {
            let (body, source) = results::recorded(tx, write)?;
            about(tx, call, Code::Failed, body, Some(notice::context(tx).failed_before(write, source)))
                .with("origin", source.origin())
        }
        // A plain refusal speaks for itself.
        State::NotApplied if has_own_body && !write.was_cleared() => about(tx, call, Code::NotApplied, own_body, None),
        State::Suspended => about(tx, call, Code::Suspended, own_body, Some(notice::context(tx).not_applied(call))),
        _ => about(tx, call, Code::NotApplied, own_body, Some(notice::context(tx).not_applied(call))),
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
    let notice = notice::context(tx).unknown(call, code, retry_at);
    about(tx, call, code, call.own_body(), Some(notice)).with("retry_at", retry_at)
}

pub fn needs_read(tx: &Tx, call: &mut CallState, read: Value, not_before: Option<u64>) -> StoredReply {
    call.loaded.write.attempts_shown = Some(call.loaded.write.attempts.len());
    let notice = notice::context(tx).needs_read(call, &read, not_before);
    about(tx, call, Code::NeedsRead, call.own_body(), Some(notice)).with("read", read).with("retry_at", not_before)
}

pub fn blocked(tx: &Tx, call: &CallState, obstacle: &Obstacle) -> StoredReply {
    let own = stopped(tx, call, Code::Blocked, &obstacle.reason);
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
    if !call.loaded.is_stored() {
        return StoredReply::refusal(code, notice::stopped(reason, code));
    }
    about(tx, call, code, call.own_body(), Some(notice::context(tx).stopped(call, code, reason)))
}

pub fn needs_approval(tx: &Tx, call: &CallState, question: String) -> StoredReply {
    let notice = notice::context(tx).needs_approval(&call.loaded);
    about(tx, call, Code::NeedsApproval, call.own_body(), Some(notice)).with("ask", question)
}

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
