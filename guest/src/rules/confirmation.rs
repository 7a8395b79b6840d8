//! Has somebody said that this call is another action than the writes that it was held against?

use crate::base::ids::WriteId;
use crate::call::identified::{IdentifiedCall, hold_name};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{calls, writes};
use crate::record::hold::Hold;
use crate::record::write::{Consent, Write};

/// The writes that this call has been confirmed not to be.
pub fn covered_writes(tx: &mut Tx, identified: &IdentifiedCall) -> Result<Vec<WriteId>, Fault> {
    Ok(valid(tx, identified)?.map(|(_, hold)| hold.against).unwrap_or_default())
}

/// If a confirmation lets this new write go, notes that in its story, and gives the hold marked as used. The hold is
/// not saved here, since the write may yet be refused.
pub fn to_use(tx: &mut Tx, identified: &IdentifiedCall, write: &mut Write) -> Result<Option<(String, Hold)>, Fault> {
    let Some((name, hold)) = valid(tx, identified)? else { return Ok(None) };
    if let Some(Consent { by, at, .. }) = &hold.confirmed {
        write.add_event(*at, format!("confirmed to be another action than {}", hold.against.join(", ")), Some(by));
    }
    Ok(Some((name, Hold { used_by: Some(write.id.clone()), ..hold })))
}

/// The call's confirmed hold, with its name. A confirmation lasts for `repeat_window`, and is spent once a write that
/// used it may have happened.
fn valid(tx: &mut Tx, identified: &IdentifiedCall) -> Result<Option<(String, Hold)>, Fault> {
    let earlier = identified.identities.earlier.iter().map(|it| hold_name(&identified.raw.call.scope, &it.whole));
    for name in std::iter::once(identified.hold.clone()).chain(earlier) {
        let Some(hold) = calls::hold(tx, &name)? else { continue };
        let is_fresh = |answer: &Consent| tx.now < answer.at.saturating_add(identified.contract.repeat_window_ms);
        let is_valid = hold.confirmed.as_ref().is_some_and(is_fresh) && spent_on(tx, &hold)?.is_none();
        if is_valid {
            return Ok(Some((name, hold)));
        }
    }
    Ok(None)
}

/// The write that has spent this confirmation. One that did not happen spends nothing, and one that has been pruned is
/// assumed to have happened.
pub fn spent_on<'h>(tx: &mut Tx, hold: &'h Hold) -> Result<Option<&'h WriteId>, Fault> {
    let Some(id) = hold.used_by.as_ref() else { return Ok(None) };
    Ok(writes::find(tx, id)?.is_none_or(|loaded| loaded.write.state().may_have_happened()).then_some(id))
}
