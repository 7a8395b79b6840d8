//! Takes a call as far as one hook can, and records where it then stands.

use crate::base::ids::WriteId;
use crate::base::wit::Step;
use crate::call::state::CallState;
use crate::flow::next::Next;
use crate::flow::{begin, decide, read_back, send};
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{flush, tickets, writes};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::StoredReply;
use crate::record::ticket::{Phase, Ticket};
use crate::record::write::State;
use crate::report::{audit, step};

/// Decides what the call does next, and records it.
pub fn proceed(tx: &mut Tx, mut call: CallState) -> Result<Step, Fault> {
    let mut phase = advance(tx, &mut call)?;
    // The reply would be about the write that stood in the call's way. The call itself is taken in again by a hook
    // of its own, since a scan of the ledger does not show what this hook has changed.
    if let (Phase::Replied(_), Some(deferred)) = (&phase, &mut call.ticket.deferred) {
        (deferred.is_due, phase) = (true, Phase::Waiting { until: tx.now });
    }
    conclude(tx, call, phase)
}

/// The one loop that picks what a call does next. It ends with the phase that the call's ticket enters.
fn advance(tx: &mut Tx, call: &mut CallState) -> Result<Phase, Fault> {
    let mut next = Next::Decide;
    loop {
        next = match next {
            Next::Decide => decide::next(tx, call)?,
            Next::Start => send::unless_overtaken(tx, call)?,
            Next::Send(license) => send::if_admitted(tx, call, license)?,
            Next::Read(purpose) => read_back::begin(tx, call, purpose)?,
            Next::Wait(until) => return Ok(Phase::Waiting { until }),
            Next::Enter(phase) => return Ok(phase),
        };
    }
}

/// Ends the hook with the ticket in `phase`: logs the decision, saves the write and the ticket, and gives the step.
pub fn conclude(tx: &mut Tx, mut call: CallState, phase: Phase) -> Result<Step, Fault> {
    let is_still_waiting = matches!((&call.ticket.phase, &phase), (Phase::Waiting { .. }, Phase::Waiting { .. }));
    if !is_still_waiting && !matches!(phase, Phase::Replied(_)) {
        flush::require(tx, FlushCause::StillGoing);
    }
    let state = call.loaded.write.state();
    if !call.loaded.write.attempts.is_empty() && (state == State::Partial || !state.may_have_happened()) {
        flush::require(tx, FlushCause::DidNotHappen);
    }
    call.ticket.phase = phase;
    if !is_still_waiting {
        audit::log_decision(tx, &mut call);
    }
    // A new write that is refused before any attempt is not stored, unless it waits for approval. It leaves only its
    // line in the log.
    let LoadedWrite { write, .. } = &call.loaded;
    let was_refused = matches!(call.ticket.phase, Phase::Replied(_)) && write.approval.is_none();
    if was_refused && !call.loaded.is_stored() {
        call.ticket.write = WriteId::default();
    } else {
        if !call.loaded.is_stored() {
            begin::index_first_call(tx, &mut call)?;
        }
        writes::save(tx, &mut call.loaded)?;
    }
    tickets::save(tx, &call.ticket);
    step::of_ticket(tx, &call.ticket, Some(call.loaded))
}

/// Runs a ticket's first hook only once. If the ticket is stored, an earlier run was committed although the host did
/// not learn so, and the host is given the step that the ticket stands at.
pub fn once(tx: &mut Tx, hook: impl FnOnce(&mut Tx) -> Result<Step, Fault>) -> Result<Step, Fault> {
    match tickets::own(tx)? {
        Some(ticket) => step::of_ticket(tx, &ticket, None),
        None => hook(tx),
    }
}

/// Replies to a call that neither begins nor joins a write, such as one that is held, or a person's command.
pub fn answer(tx: &mut Tx, reply: StoredReply) -> Result<Step, Fault> {
    let step = Step::Reply(step::reply(tx, &reply)?);
    // If the hook changed anything, its reply is stored, so that repeating the hook does not repeat the change. A host
    // that cannot run tools may use one ticket twice, and there this could overwrite a request that is still out.
    if !tx.store.is_untouched() && tx.options.runs_tools {
        tickets::save(tx, &Ticket { phase: Phase::Replied(Box::new(reply)), at: tx.now, ..Ticket::default() });
    }
    Ok(step)
}
