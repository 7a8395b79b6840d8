//! Makes an attempt: the one place where a write is recorded as leaving.

use crate::call::key;
use crate::call::state::CallState;
use crate::flow::begin;
use crate::flow::next::Next;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{calls, fingerprints, flush, tasks, writes};
use crate::record::attempt::{Attempt, AttemptStatus, Evidence, License};
use crate::record::contract::{Class, KeyPlace};
use crate::record::hold::Relation;
use crate::record::loaded::LoadedWrite;
use crate::record::scan::ReadPurpose;
use crate::record::ticket::{Phase, Progress, Role};
use crate::record::wire::WireFacts;
use crate::record::write::CallerStatus;
use crate::report::reply::Obstacle;
use crate::report::{notice, reply};
use crate::rules::admission::Admission;
use crate::rules::resend::send_window_ms;
use crate::rules::{admit, task, twins};

/// Sends a write of which nothing is in doubt, unless a twin has taken its place meanwhile.
pub fn unless_overtaken(tx: &mut Tx, call: &mut CallState) -> Result<Next, Fault> {
    if let Some(other) = twins::stand_in(tx, &call.loaded.write)? {
        return Ok(give_way(tx, call, other, true));
    }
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
        Some(twin) => Ok(give_way(tx, call, twin.loaded, twin.covers)),
    }
}

/// Refuses to send, because `other` has been sent for the same thing.
fn give_way(tx: &Tx, call: &CallState, other: LoadedWrite, is_repeated: bool) -> Next {
    let reason = notice::refusal::overtaken(tx, &other.write);
    reply::blocked(tx, call, &Obstacle { reason, write: Some(Box::new(other)), is_repeated, is_in_flight: false })
        .into()
}

/// Takes the call off its own write, and makes it a retry of the twin that was sent in the meantime.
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

/// Makes an attempt if `rules::admit` allows it, after any read that the contract wants before the first send.
pub fn if_admitted(tx: &mut Tx, call: &mut CallState, license: License) -> Result<Next, Fault> {
    let permit = match admit::send(tx, call)? {
        Admission::Go(permit) => permit,
        Admission::Blocked(obstacle) if obstacle.is_in_flight && tx.now < call.patience_ends(tx.now) => {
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
    // The presumption is recorded only after admission, so that a write whose resend is refused stays in doubt.
    if license == License::NoDoubt && call.loaded.write.is_in_doubt() {
        call.loaded.write.clear_doubt(&Evidence::presumption(tx.now));
        call.loaded.write.add_event(tx.now, "a read did not show it, and it was presumed lost", None);
    }
    tasks::save_all(tx, &permit.tasks);
    let release = (license == License::Prompt).then(|| notice::question::of_release(tx, &call.loaded.write));
    let questions: Vec<_> = [call.loaded.write.question.clone(), release, permit.ask].into_iter().flatten().collect();
    let send_by = tx.now.saturating_add(send_window_ms(call)).min(permit.until.unwrap_or(u64::MAX));
    let ask = (!questions.is_empty()).then(|| questions.join(" "));
    Ok(Next::Enter(attempt(tx, call, license, send_by, ask)))
}

/// Adds the attempt to the write, with the key and the items that its license calls for.
pub fn attempt(tx: &mut Tx, call: &mut CallState, license: License, send_by: u64, ask: Option<String>) -> Phase {
    let number = call.next_request_number(tx.options.runs_tools);
    let CallState { loaded, ticket, .. } = call;
    let items = match license {
        License::NoDoubt | License::Prompt => {
            if loaded.needs_new_key(tx.now) {
                key::replace(&mut loaded.write, &loaded.contract);
                loaded.write.add_event(tx.now, "its key was replaced", None);
            }
            loaded.write.missing_items()
        }
        // A new call gets a new key. If an agent sets a switch on, off and on again, the service would take the third
        // call for a retry of the first under the old key, and drop it.
        License::Idempotent if ticket.role == Role::Own => {
            key::replace(&mut loaded.write, &loaded.contract);
            None
        }
        // A resend under the same key must be the same request, so it carries the same items as the last attempt.
        _ => loaded.write.attempts.last().and_then(|last| last.items.clone()),
    };
    let write = &mut loaded.write;
    (ticket.progress.attempt, ticket.progress.holds_answer) = (Some(write.attempts.len()), false);
    (write.contact_at, write.dropped) = (write.contact_at.max(tx.now), false);
    let key = ticket.origin.key_arrives.then_some(write.key.generation);
    let is_up_to_the_tool = ticket.origin.witnessed && matches!(write.key.place, Some(KeyPlace::Header(_)));
    let (key, offered_key) = if is_up_to_the_tool { (None, key) } else { (key, None) };
    write.attempts.push(Attempt {
        ticket: tx.ticket_id.to_owned(),
        number,
        sent_at: tx.now,
        left_by: tx.options.runs_tools.then_some(send_by),
        key,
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
        wire: WireFacts { offered_key, ..WireFacts::default() },
    });
    flush::require(tx, FlushCause::Sending);
    Phase::Sending { number, send_by, ask }
}
