//! Makes an attempt: the one place where a write is recorded as leaving.

use crate::call::key;
use crate::call::state::CallState;
use crate::flow::begin;
use crate::flow::next::Next;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{calls, fingerprints, flush, tasks, writes};
use crate::record::attempt::{Attempt, AttemptStatus, License};
use crate::record::contract::Class;
use crate::record::hold::Relation;
use crate::record::loaded::LoadedWrite;
use crate::record::scan::ReadPurpose;
use crate::record::ticket::{Phase, Progress, Role};
use crate::record::write::CallerStatus;
use crate::report::reply::Obstacle;
use crate::report::{notice, reply};
use crate::rules::admission::Admission;
use crate::rules::resend::send_window_ms;
use crate::rules::{admit, task, twins};

/// Sends a write of which nothing is in doubt, unless a twin has taken its place meanwhile.
pub fn unless_overtaken(tx: &mut Tx, call: &mut CallState) -> Result<Next, Fault> {
    let may_be_overtaken = call.loaded.is_stored() && call.loaded.contract.class == Class::Write;
    match if may_be_overtaken { twins::overtaker(tx, &mut call.loaded)? } else { None } {
        None => Ok(Next::Send(License::NoDoubt)),
        Some(twin)
            if twin.covers && call.sends_for_agent() && !call.ticket.earlier_writes.contains(&twin.loaded.write.id) =>
        {
            call.ticket.origin.differs |= !twin.exact;
            move_to(tx, call, twin.loaded)?;
            Ok(Next::Decide)
        }
        Some(twin) => {
            let reason = notice::overtaken(&twin.loaded.write);
            let obstacle =
                Obstacle { reason, write: Some(Box::new(twin.loaded)), is_repeated: twin.covers, may_pass: false };
            Ok(reply::blocked(tx, call, &obstacle).into())
        }
    }
}

fn move_to(tx: &mut Tx, call: &mut CallState, twin: LoadedWrite) -> Result<(), Fault> {
    let mut left = std::mem::replace(&mut call.loaded, twin);
    left.write.callers.retain(|caller| caller.ticket != tx.ticket_id);
    writes::save(tx, &mut left)?;
    task::link_to_scope(tx, &call.ticket.origin.scope, &mut call.loaded)?;
    let CallState { loaded: LoadedWrite { write, .. }, ticket, .. } = call;
    ticket.earlier_writes.push(std::mem::replace(&mut ticket.write, write.id.clone()));
    ticket.role = Role::Retry;
    ticket.origin.key_arrives &= left.write.key.place == write.key.place;
    let Progress { requests, patience_ends, .. } = ticket.progress;
    ticket.progress = Progress { requests, patience_ends, ..Progress::default() };
    write.add_caller(begin::caller(tx, &ticket.origin, CallerStatus::Waiting));
    write.add_event(tx.now, format!("a call of write {} joined it", left.write.id), ticket.origin.actor.as_deref());
    if let Some(record) = &ticket.origin.record {
        calls::put_record(tx, record, &write.id, Relation::Joined);
    }
    flush::require(tx, FlushCause::Joined);
    Ok(())
}

pub fn if_admitted(tx: &mut Tx, call: &mut CallState, license: License) -> Result<Next, Fault> {
    let permit = match admit::send(tx, call)? {
        Admission::Go(permit) => permit,
        Admission::Blocked(obstacle) if obstacle.may_pass && tx.now < call.patience_ends(tx.now) => {
            let until = call.patience_ends(tx.now);
            return Ok(Next::Wait(call.poll(tx.now, until)));
        }
        Admission::Blocked(obstacle) => return Ok(reply::blocked(tx, call, &obstacle).into()),
        Admission::Stop(code, reason) => return Ok(reply::stopped(tx, call, code, &reason).into()),
        Admission::Ask(question) => return Ok(reply::needs_approval(tx, call, question).into()),
    };
    let reads_first = call.loaded.contract.read_back.as_ref().is_some_and(|read_back| read_back.before);
    let is_first = call.loaded.write.attempts.is_empty();
    if reads_first && is_first && tx.options.runs_tools && !call.ticket.progress.read_before {
        call.ticket.progress.read_before = true;
        return Ok(Next::Read(ReadPurpose::Before));
    }
    if is_first {
        fingerprints::add(tx, &mut call.loaded)?;
    }
    tasks::save_all(tx, &permit.tasks);
    let release = (license == License::Prompt).then(|| notice::question_of_release(&call.loaded.write));
    let questions: Vec<_> = [call.loaded.write.question.clone(), release, permit.ask].into_iter().flatten().collect();
    let send_by = tx.now.saturating_add(send_window_ms(call)).min(permit.until.unwrap_or(u64::MAX));
    let ask = (!questions.is_empty()).then(|| questions.join(" "));
    Ok(Next::Enter(attempt(tx, call, license, send_by, ask)))
}

pub fn attempt(tx: &mut Tx, call: &mut CallState, license: License, send_by: u64, ask: Option<String>) -> Phase {
    let number = call.next_request_number(tx.options.runs_tools);
    let CallState { loaded, ticket, .. } = call;
    let items = match license {
        License::NoDoubt | License::Prompt => {
            renew_key(tx, loaded);
            loaded.write.missing_items()
        }
        // "On, off, on": under the first call's key, the service would take the third for a retry and drop it.
        License::Idempotent if ticket.role == Role::Own => {
            key::replace(&mut loaded.write, &loaded.contract);
            None
        }
        // Under one key, the service must see one request.
        _ => loaded.write.attempts.last().and_then(|last| last.items.clone()),
    };
    let write = &mut loaded.write;
    (ticket.progress.attempt, ticket.progress.holds_answer) = (Some(write.attempts.len()), false);
    write.contact_at = write.contact_at.max(tx.now);
    write.attempts.push(Attempt {
        ticket: tx.ticket_id.to_owned(),
        number,
        sent_at: tx.now,
        left_by: tx.options.runs_tools.then_some(send_by),
        key: ticket.origin.key_arrives.then_some(write.key.generation),
        items,
        license,
        status: AttemptStatus::Out,
        ended_at: None,
        answered: false,
        erred: false,
        answer: None,
        cleared: None,
        has_ended: false,
        as_is: false,
        may_pass: false,
        was_discarded: false,
    });
    flush::require(tx, FlushCause::Sending);
    Phase::Sending { number, send_by, ask }
}

/// Replaces a key under which the service would not make this attempt, or that it has surely forgotten.
fn renew_key(tx: &Tx, LoadedWrite { write, contract, .. }: &mut LoadedWrite) {
    let Some((first, last)) = write.under_key().first().zip(write.under_key().last()) else { return };
    let spec = contract.key.as_ref();
    let has_cached_error =
        spec.is_some_and(|key| key.caches_errors) && write.under_key().iter().any(|attempt| attempt.erred);
    let has_expired = spec.and_then(|key| key.ttl_ms).is_some_and(|ttl| tx.now > first.sent_at.saturating_add(ttl));
    if has_cached_error || last.items != write.missing_items() || (has_expired && !write.key.from_caller) {
        key::replace(write, contract);
        write.add_event(tx.now, "its key was replaced", None);
    }
}
