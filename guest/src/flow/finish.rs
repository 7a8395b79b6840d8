//! Ends a call, and keeps its write open if the caller did not hear the outcome.

use crate::flow::begin;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{flush, log, tickets, writes};
use crate::record::reply::Code;
use crate::record::ticket::{CallOrigin, Phase, Progress, Role, Ticket};
use crate::record::write::CallerStatus;

/// `delivered` says that the reply reached the agent. That tells it the outcome only if the reply gave one.
pub fn call(tx: &mut Tx, delivered: bool) -> Result<(), Fault> {
    let Some(mut ticket) = tickets::own(tx)? else { return Ok(()) };
    if ticket.origin.sweeps {
        tickets::remove(tx);
        return Ok(());
    }
    let told = match &ticket.phase {
        Phase::Finished { told: false } => return Ok(()),
        Phase::Finished { told: true } => delivered,
        Phase::Replied(reply) => delivered && reply.tells_outcome,
        _ => false,
    };
    // At a gate, a caller that missed the outcome asks again under its key, so no write need stay open for it.
    if !ticket.write.is_empty() && ticket.role != Role::Reconcile && tx.options.gate.is_none() {
        record_caller_exit(tx, &ticket, told, delivered)?;
    }
    // The row stays until the write is pruned, so it keeps only what a late result or a second `finish` needs.
    let CallOrigin { scope, call_id, actor, deadline, .. } = ticket.origin;
    ticket.origin = CallOrigin { scope, call_id, actor, deadline, ..CallOrigin::default() };
    (ticket.phase, ticket.progress) = (Phase::Finished { told }, Progress::default());
    (ticket.deferred, ticket.round) = (None, None);
    tickets::save(tx, &ticket);
    Ok(())
}

/// Keeps the write open for a caller that ends its call without knowing the outcome.
fn record_caller_exit(tx: &mut Tx, ticket: &Ticket, told: bool, delivered: bool) -> Result<(), Fault> {
    let mut loaded = writes::load(tx, &ticket.write)?;
    let write = &mut loaded.write;
    let status = match &ticket.phase {
        _ if !told => Some(CallerStatus::Gone),
        Phase::Replied(reply) if reply.is_overturned_by(write) => Some(CallerStatus::Gone),
        Phase::Replied(reply) if reply.code == Code::Suspended && write.is_in_doubt() => Some(CallerStatus::Gone),
        Phase::Replied(reply) if matches!(reply.code, Code::Pending | Code::Suspended) => Some(CallerStatus::Following),
        Phase::Finished { .. } if !write.state().is_settled() => return Ok(()),
        _ => None,
    };
    // Here "owed" means that this ticket was among the callers who are still to be told the outcome.
    let was_untold = write.callers.extract_if(.., |caller| caller.ticket == tx.ticket_id).count() > 0;
    let is_again = matches!(ticket.phase, Phase::Finished { .. });
    if status == Some(CallerStatus::Gone) {
        flush::require(tx, FlushCause::CallerLeft);
    } else if is_again && !was_untold {
        return Ok(());
    }
    write
        .callers
        .extend(status.filter(|_| was_untold || is_again).map(|status| begin::caller(tx, &ticket.origin, status)));
    write.contact_at = write.contact_at.max(tx.now);
    // The agent got a reply but no outcome. The hook that replied does not flush, so a crash may have lost this mark.
    if delivered && !told && !write.attempts.is_empty() {
        write.attempts_shown.get_or_insert(write.attempts.len());
    }
    if !delivered {
        write.add_event(tx.now, "a caller left without an answer", ticket.origin.actor.as_deref());
        log::entry(tx, "gone", Some(&ticket.origin)).about(&loaded).log(&mut tx.store);
    }
    writes::save(tx, &mut loaded)
}
