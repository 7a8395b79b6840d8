//! Chooses what a call does next. For a write in doubt that is to read back, to resend under the key, to resend after
//! proof of absence, or else to say "unknown". Safety never depends on whether the first sender is alive.

use crate::call::state::CallState;
use crate::flow::next::Next;
use crate::flow::read_back::MAX_READ_FAILURES;
use crate::flow::{gate, learn, observe, wait};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::attempt::{Attempt, AttemptStatus, License};
use crate::record::contract::Class;
use crate::record::loaded::LoadedWrite;
use crate::record::scan::ReadPurpose;
use crate::record::ticket::{Phase, Role};
use crate::record::write::State;
use crate::report::reply;
use crate::rules::resend;

const MAX_RESENDS: u32 = 10;

pub const MAX_MISSED_SENDS: u32 = 3;

const FIRST_BACKOFF_MS: u64 = 500;

fn backoff_ms(tries: u32) -> u64 {
    tries.checked_sub(1).map_or(0, |doublings| FIRST_BACKOFF_MS << doublings.min(16))
}

pub fn next(tx: &mut Tx, call: &mut CallState) -> Result<Next, Fault> {
    if tx.options.shadow {
        return Ok(reply::in_shadow(tx, call).into());
    }
    if let Some(options) = &tx.options.gate {
        return gate::decide::next(tx, options, call);
    }
    let CallState { loaded, ticket, .. } = &*call;
    let has_sent = ticket.progress.attempt.is_some();
    let own_status = call.own_attempt().filter(|_| ticket.progress.holds_answer).map(|attempt| attempt.status);
    if loaded.write.applied.is_some() {
        return match verify(tx, call) {
            Some(next) => Ok(next),
            None => reply::applied(tx, call).map(Next::from),
        };
    }
    if let Some(end @ (AttemptStatus::Pending | AttemptStatus::Suspended)) = own_status {
        return Ok(reply::unfinished(tx, call, end).into());
    }
    if !loaded.write.is_in_doubt() {
        return without_doubt(tx, call);
    }
    if tx.options.runs_tools {
        learn::catch_up(tx, &mut call.loaded)?;
    }
    let CallState { loaded, ticket, .. } = &*call;
    if ticket.origin.only_waits {
        return Ok(wait::next(tx, call));
    }
    if loaded.contract.class == Class::Idempotent && !has_sent && ticket.role != Role::Reconcile {
        return Ok(Next::Send(License::Idempotent));
    }
    call.ticket.progress.doubted = true;
    if !resends_first(tx, call)
        && let Some(wait) = wait_for_answer(tx, call, |sent_at, max_wait| sent_at.saturating_add(max_wait))
    {
        return Ok(wait);
    }
    if tx.options.runs_tools { recover(tx, call) } else { observe::recover_through_agent(tx, call) }
}

/// For a write that has not wholly applied, and of which no attempt is in doubt. It is sent if this call is one that
/// should make it, and otherwise the call is told how it stands.
fn without_doubt(tx: &mut Tx, call: &mut CallState) -> Result<Next, Fault> {
    let CallState { loaded: LoadedWrite { write, .. }, ticket, .. } = &*call;
    let progress = &ticket.progress;
    let state = write.state();
    let may_send = match call.own_attempt() {
        Some(_) if !tx.options.runs_tools => false,
        Some(own)
            if own.status == AttemptStatus::NotSent && (1..=MAX_MISSED_SENDS).contains(&progress.missed_sends) =>
        {
            true
        }
        // The call's own attempt was in doubt, or was a resend, and nothing came of it. So it starts afresh, but only
        // once: if the tool fails that way twice, the agent needs to read the error.
        Some(own) => (own.cleared.is_some() || own.license != License::NoDoubt) && !progress.restarted,
        None => match ticket.role {
            Role::Own => true,
            Role::Replay => state != State::Failed || write.attempts.last().is_some_and(|last| last.may_pass),
            // A retry with other arguments is not sent after a plain refusal. The write would go with its first
            // arguments, which may be just what the tool refused.
            Role::Retry => !ticket.origin.differs || write.was_cleared() || state == State::Suspended,
            Role::Check => !ticket.origin.only_waits && (progress.doubted || state == State::Partial),
            Role::Reconcile => false,
        },
    };
    if !may_send || state == State::Rejected {
        return reply::not_applied(tx, call).map(Next::from);
    }
    call.ticket.progress.restarted |= call.ticket.progress.doubted && call.loaded.write.was_cleared();
    Ok(Next::Start)
}

/// Waits while another caller's attempt may yet answer. `limit` is given that attempt's `sent_at` and the contract's
/// `max_wait`, and returns the instant at which to stop waiting.
fn wait_for_answer(tx: &Tx, call: &mut CallState, limit: impl Fn(u64, u64) -> u64) -> Option<Next> {
    let may_answer = |attempt: &&Attempt| attempt.is_running() && !attempt.answered;
    let sent_at = call.loaded.write.attempts.iter().filter(may_answer).map(|attempt| attempt.sent_at).max()?;
    let until = limit(sent_at, call.loaded.contract.max_wait_ms).min(call.patience_ends(tx.now));
    (tx.now < until && call.ticket.role != Role::Reconcile).then(|| Next::Wait(call.poll(tx.now, until)))
}

/// For a write in doubt, in a host that runs tools. It reads if a read is due, or else resends if that is allowed, or
/// else waits for the sooner of the two. If neither comes before the call's patience ends, the outcome stays unknown.
fn recover(tx: &mut Tx, call: &mut CallState) -> Result<Next, Fault> {
    let now = tx.now;
    let patience_ends = call.patience_ends(now);
    let progress = call.ticket.progress.clone();
    let read_at = next_read_at(tx, call);
    if read_at.is_some_and(|at| at <= now) {
        return Ok(Next::Read(ReadPurpose::Recover));
    }

    let last_ended_at = call.own_attempt().and_then(|own| own.ended_at).unwrap_or(now);
    let resend_at = last_ended_at.saturating_add(backoff_ms(progress.resends)).max(now);
    let license = resend::license(tx, call, resend_at).filter(|_| progress.resends < MAX_RESENDS);
    let resend_at = license.map(|_| resend_at).filter(|at| progress.resends == 0 || *at <= patience_ends);
    if let Some(license) = license.filter(|_| resend_at == Some(now)) {
        call.ticket.progress.resends += 1;
        return Ok(Next::Send(license));
    }

    if resend::may_presume_lost(call) {
        return Ok(Next::Send(License::NoDoubt));
    }

    let next_at = [read_at, resend_at].into_iter().flatten().filter(|at| *at <= patience_ends).min();
    if let Some(wait) = wait_for_answer(tx, call, |_, _| next_at.unwrap_or(u64::MAX)) {
        return Ok(wait);
    }
    if let Some(until) = next_at {
        return Ok(Next::Wait(until));
    }
    // One last look, if something was sent or time was spent since the read before.
    let attempts = call.loaded.write.attempts.len();
    let has_waited = matches!(call.ticket.phase, Phase::Waiting { .. });
    if progress.read.is_some_and(|read| read.attempts != attempts || (has_waited && read.asked_at < now)) {
        return Ok(Next::Read(ReadPurpose::Recover));
    }

    Ok(wait::advise(tx, call))
}

/// Where a read would fence the key, one resend under it comes before any read or wait. That gives the tool's own
/// answer whether the write has landed, is running or was lost. A look-alike would rather be sent in the write's place.
fn resends_first(tx: &Tx, call: &CallState) -> bool {
    let CallState { loaded, ticket, .. } = call;
    loaded.contract.read_back.as_ref().is_some_and(|read_back| read_back.fences)
        && (ticket.progress.resends == 0 && ticket.role != Role::Reconcile)
        && resend::license(tx, call, tx.now).is_some()
}

/// When a read could next show something that this call has not seen.
fn next_read_at(tx: &Tx, call: &CallState) -> Option<u64> {
    call.loaded.contract.read_back.as_ref()?;
    let Some(read) = call.ticket.progress.read else { return (!resends_first(tx, call)).then_some(tx.now) };
    let retry_at = (1..MAX_READ_FAILURES)
        .contains(&read.failures)
        .then(|| read.asked_at.saturating_add(backoff_ms(read.failures)));
    let proof_at = call.loaded.absence_provable_after().map(|at| at.saturating_add(1));
    // After a resend under the key, the next resend learns more than a read would.
    let visible_at = call.loaded.visible_at().filter(|_| call.ticket.progress.resends == 0);
    // A precondition that has failed will fail again, and only a read can tell whose write got there first.
    let was_refused = |own: &Attempt| {
        own.license == License::Conditional && matches!(own.status, AttemptStatus::NotApplied | AttemptStatus::Failed)
    };
    if call.own_attempt().is_some_and(was_refused) && read.attempts != call.loaded.write.attempts.len() {
        return Some(tx.now);
    }
    let presumable_at = call.loaded.absence_presumable_at().filter(|_| call.ticket.progress.attempt.is_none());
    [retry_at, proof_at, visible_at, presumable_at].into_iter().flatten().filter(|at| *at > read.asked_at).min()
}

/// Reads after a success, where the contract or the one who asks wants that.
fn verify(tx: &Tx, call: &mut CallState) -> Option<Next> {
    let CallState { loaded: LoadedWrite { write, contract, .. }, ticket, .. } = &*call;
    let (Some(read_back), Some(visible_at)) = (&contract.read_back, call.loaded.verifiable_at(tx.ticket_id)) else {
        return None;
    };
    let is_own_success = read_back.after && call.own_attempt().is_some_and(|own| own.status == AttemptStatus::Applied);
    let is_asked_for = matches!(ticket.role, Role::Check | Role::Reconcile) && !ticket.progress.doubted;
    if ticket.progress.verified
        || !tx.options.runs_tools
        || write.undone_by.is_some()
        || write.is_erased()
        || !(is_own_success || is_asked_for)
    {
        return None;
    }
    if tx.now < visible_at && visible_at <= call.patience_ends(tx.now) {
        return Some(Next::Wait(visible_at));
    }
    call.ticket.progress.verified = true;
    Some(Next::Read(ReadPurpose::Verify))
}
