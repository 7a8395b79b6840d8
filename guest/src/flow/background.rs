//! One read-back that no call has asked for. It has no way to a send.
//!
//! Its hooks need no flush: if they are lost, the write is only read again. It logs only a read that changed something.

use serde_json::json;

use crate::base::wit::Step;
use crate::call::page;
use crate::call::result::Response;
use crate::call::state::CallState;
use crate::flow::{begin, read_back};
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{flush, log, tickets, writes};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::StoredReply;
use crate::record::scan::{ReadPurpose, Scan};
use crate::record::ticket::{CallOrigin, Phase, Role};
use crate::record::write::Write;
use crate::report::step;

/// How long other hosts leave a write alone after a request for it.
const CLAIM_MS: u64 = 60_000;

pub fn begin(tx: &mut Tx, loaded: LoadedWrite, sweep_after: Option<String>) -> Result<Step, Fault> {
    let Write { scope, call_id, applied, .. } = &loaded.write;
    let purpose = if applied.is_some() { ReadPurpose::Verify } else { ReadPurpose::Recover };
    let origin = CallOrigin {
        scope: scope.clone(),
        call_id: call_id.clone(),
        sweeps: true,
        sweep_after,
        ..CallOrigin::default()
    };
    let mut call = begin::arrive(tx, loaded, Role::Reconcile, origin);
    let sent = writes::sent(tx, &mut call.loaded, &call.ticket.origin)?;
    let scan = page::first(&call.loaded, &sent, purpose, tx.now).map(|scan| Scan { is_background: true, ..scan });
    if scan.is_none() {
        call.loaded.write.add_reading(tx.now, read_back::ARGS_FAILED.to_owned(), true);
    }
    let next = scan.map(|scan| read_back::ask_for_page(tx, &mut call, scan));
    conclude(tx, call, next)
}

pub fn on_page(tx: &mut Tx, mut call: CallState, scan: Scan, response: Response) -> Result<Step, Fault> {
    let standing = |write: &Write| {
        (write.evidence(), write.anomalies.clone(), write.unverified, write.is_presumed(), write.applied_items.len())
    };
    let was = standing(&call.loaded.write);
    let next = read_back::on_page(tx, &mut call, scan, response)?;
    if standing(&call.loaded.write) != was {
        let entry = log::entry(tx, "sweep", Some(&call.ticket.origin)).about(&call.loaded);
        entry.with_all(&call.notes).log(&mut tx.store);
        if call.loaded.write.applied.is_none() && !call.loaded.write.is_in_doubt() {
            flush::require(tx, FlushCause::DidNotHappen);
        }
    }
    conclude(tx, call, next)
}

/// `next` asks for a page, unless the read is over.
fn conclude(tx: &mut Tx, mut call: CallState, next: Option<Phase>) -> Result<Step, Fault> {
    let write = &mut call.loaded.write;
    write.schedule.claimed_until = next.is_some().then(|| tx.now.saturating_add(CLAIM_MS));
    if next.is_none() {
        write.schedule.read_at = write.schedule.read_at.max(Some(call.ticket.at));
    }
    let after = &call.ticket.origin.sweep_after;
    let done = || StoredReply::done(json!({ "write": write.id, "next_at": tx.now, "after": after }));
    call.ticket.phase = next.unwrap_or_else(|| Phase::Replied(Box::new(done())));
    writes::save(tx, &mut call.loaded)?;
    tickets::save(tx, &call.ticket);
    step::of_ticket(tx, &call.ticket, Some(call.loaded))
}
