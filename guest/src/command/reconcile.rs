//! Reads a write back for a person, and sends no write.
//!
//! A write keeps the contract that it was sent under. If that contract's read-back was wrong, the person corrects the
//! policy and asks for the *current* read-back, which then stands in for the stored one during this one command.

use crate::base::json;
use crate::base::wit::Step;
use crate::flow::next::Next;
use crate::flow::{begin, read_back, run};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes;
use crate::policy::Lookup;
use crate::record::contract::{Contract, ReadBack};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredReply};
use crate::record::scan::ReadPurpose;
use crate::record::ticket::{CallOrigin, Role};

pub fn begin(tx: &mut Tx, mut loaded: LoadedWrite, by: Option<String>, wants_current: bool) -> Result<Step, Fault> {
    let mut corrected = None;
    if wants_current {
        let args = writes::args(tx, &mut loaded)?;
        let current =
            tx.policy.contract_for(&Lookup::of_write(&loaded.write.server, &loaded.write.tool, &|| args.clone()));
        match corrected_read_back(&loaded, &current) {
            Ok(read_back) => corrected = read_back,
            Err(reason) => {
                let notice = format!("the policy's read-back cannot look for write {}: {reason}", loaded.write.id);
                return run::answer(tx, StoredReply::refusal(Code::Refused, notice));
            }
        }
    }
    let (scope, call_id) = (loaded.write.scope.clone(), loaded.write.call_id.clone());
    let origin = CallOrigin { scope, call_id, actor: by, ..CallOrigin::default() };
    let mut call = begin::arrive(tx, loaded, Role::Reconcile, origin);
    let Some(corrected) = corrected else { return run::proceed(tx, call) };
    call.read_with(corrected);
    let actor = call.ticket.origin.actor.as_deref();
    call.loaded.write.add_event(tx.now, "the policy's read-back was used in place of the one it was sent under", actor);
    // An owed write is in no doubt, so nothing would read it. But it may be owed only because the wrong read missed it.
    if call.loaded.write.is_owed()
        && let Next::Enter(phase) = read_back::begin(tx, &mut call, ReadPurpose::Recover)?
    {
        // Or else a write that this read finds would be read once more, to verify it.
        call.ticket.progress.doubted = true;
        return run::conclude(tx, call, phase);
    }
    run::proceed(tx, call)
}

/// The read-back of `current`, if it is not the write's own. The error says why it could mislead about this write.
fn corrected_read_back(loaded: &LoadedWrite, current: &Contract) -> Result<Option<ReadBack>, &'static str> {
    let LoadedWrite { write, contract, .. } = loaded;
    let evidence_of = |read_back: &ReadBack| json::text(&ReadBack { returns: None, after: false, ..read_back.clone() });
    let is_other = |read_back: &&ReadBack| contract.read_back.as_ref().map(evidence_of) != Some(evidence_of(read_back));
    let Some(read_back) = current.read_back.as_ref().filter(is_other) else { return Ok(None) };
    if current.items != contract.items {
        return Err("it was sent under other `items`");
    }
    if read_back.uses("marker") && !write.is_marked() {
        return Err("it was sent with no marker");
    }
    if read_back.uses("before") || (read_back.before && !read_back.is_tied()) {
        return Err("it relies on `before`, and this read was not made before the send");
    }
    let mut read_back = read_back.clone();
    // Nobody vouched for this read when the write was sent, so its silence must not let the write be sent again.
    if write.applied.is_none() {
        (read_back.lag_ms, read_back.horizon_ms) = (None, Some(0));
    }
    Ok(Some(read_back))
}
