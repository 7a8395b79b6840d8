//! Chooses what a call at a gate does next. A key is sent only while nothing has been done under it.

use crate::call::state::CallState;
use crate::flow::decide::MAX_MISSED_SENDS;
use crate::flow::next::Next;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::policy::options::{GateOptions, Protocol};
use crate::record::attempt::{AttemptStatus, License};
use crate::record::contract::Class;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::StoredBody;
use crate::record::scan::ReadPurpose;
use crate::record::ticket::Role;
use crate::record::write::{State, Write};
use crate::report::gate as answers;

pub fn next(tx: &mut Tx, gate: &GateOptions, call: &mut CallState) -> Result<Next, Fault> {
    if let Some(next) = while_in_doubt(tx, gate, call) {
        return Ok(next);
    }
    if call.ticket.role == Role::Check {
        let write = &mut call.loaded.write;
        if call.ticket.origin.fences && !write.is_fenced() && (is_free(write.state()) || may_pass(write)) {
            write.fence(tx.now);
        }
        return answers::to_lookup(tx, gate, call).map(Next::from);
    }
    match license(tx, call) {
        Some(license) => Ok(Next::Send(license)),
        None => answers::to_write(tx, gate, call).map(Next::from),
    }
}

/// Nothing has been done, and nothing is on its way.
fn is_free(state: State) -> bool {
    matches!(state, State::NotApplied | State::Suspended | State::Waiting | State::Rejected)
}

/// The service put the request off, as with a rate limit, so that answer must not stick to the key.
pub fn may_pass(write: &Write) -> bool {
    write.state() == State::Failed && write.attempts.last().is_some_and(|last| last.may_pass)
}

/// A request is sent once at most, unless the host missed the time to send it.
fn license(tx: &Tx, call: &CallState) -> Option<License> {
    let CallState { loaded, ticket, .. } = call;
    let was_missed = (1..=MAX_MISSED_SENDS).contains(&ticket.progress.missed_sends);
    match loaded.write.shown_state(&loaded.contract, tx.now) {
        _ if loaded.write.is_fenced() || (ticket.progress.attempt.is_some() && !was_missed) => None,
        state if is_free(state) || may_pass(&loaded.write) => Some(License::NoDoubt),
        State::Unknown if loaded.contract.class == Class::Idempotent => Some(License::Idempotent),
        _ => None,
    }
}

/// Reads once, if there is a way to, and lets an MCP call wait a little for the first request under its key.
fn while_in_doubt(tx: &Tx, gate: &GateOptions, call: &mut CallState) -> Option<Next> {
    let CallState { loaded: LoadedWrite { write, contract, .. }, ticket, .. } = &*call;
    let is_own_task = call.own_attempt().is_some_and(|own| own.status == AttemptStatus::Pending);
    let last = write.attempts.last().filter(|_| write.is_in_doubt() && !is_own_task)?;
    let is_running = write.shown_state(contract, tx.now) == State::InFlight;
    // A request whose gate has died looks like a slow one, and a read of its record would cut a slow one off. So each
    // attempt is left alone twice as long as the one before, and a tool of any speed gets through in the end.
    let doublings = write.attempts.len().saturating_sub(1).min(16);
    let is_due = !is_running || tx.now >= last.sent_at.saturating_add(contract.max_wait_ms << doublings);
    if contract.read_back.is_some() && ticket.progress.read.is_none() && is_due {
        return Some(Next::Read(ReadPurpose::Recover));
    }
    let holds_answer = matches!(call.own_body(), StoredBody::AsReturned);
    let waits = is_running && gate.protocol == Protocol::Mcp && ticket.role != Role::Check && !holds_answer;
    let until = waits.then(|| call.patience_ends(tx.now)).filter(|until| tx.now < *until)?;
    Some(Next::Wait(call.poll(tx.now, until)))
}
