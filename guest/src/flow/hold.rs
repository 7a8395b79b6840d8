//! Answers a call that is not sent because of an earlier write.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::base::json;
use crate::base::order::Gather;
use crate::base::wit::Step;
use crate::call::identified::IdentifiedCall;
use crate::flow::{begin, run};
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{calls, flush, log, results, writes};
use crate::record::hold::{CallRecord, Hold, HoldReason, Relation};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredBody, StoredReply};
use crate::record::write::State;
use crate::report::notice::held::Held;
use crate::report::{audit, notice, step};
use crate::rules::{confirmation, task};

/// Holds a call because of the writes in `against`, and tells the agent how to go on. `read` is a read-back that the
/// agent should make first, in a host that cannot make it.
pub fn for_confirmation(
    tx: &mut Tx,
    identified: &IdentifiedCall,
    reason: HoldReason,
    mut against: Vec<LoadedWrite>,
    read: Option<Value>,
) -> Result<Step, Fault> {
    let hold = offer(tx, identified, reason, &against)?;
    let can_confirm = reason.can_confirm(&against);
    let ids: Vec<_> = against.iter().map(|loaded| loaded.write.id.clone()).collect();
    let Some(mut earlier) = against.pop() else { return Ok(step::invalid(tx, "it was held against no write")) };
    let origin = identified.origin();
    let what = if reason == HoldReason::Repeat { "a repeat was held" } else { "a call that looks like it was held" };
    earlier.write.add_event(tx.now, what, origin.actor.as_deref());
    earlier.write.attempts_shown = Some(earlier.write.attempts.len());
    begin::record_arrival(tx, identified, &earlier.write.id, Relation::Held(reason))?;
    writes::save(tx, &mut earlier)?;
    flush::require(tx, FlushCause::Held);

    let code = match read {
        Some(_) => Code::NeedsRead,
        None if can_confirm => Code::NeedsConfirmation,
        None => Code::Blocked,
    };
    let earlier_items: BTreeSet<_> = earlier.write.items.iter().gather();
    let shared: Vec<_> = (identified.identities.own.items.iter().enumerate())
        .filter(|(_, item)| earlier_items.contains(item))
        .map(|(position, _)| position)
        .collect();
    let hold_to_confirm = can_confirm.then_some(hold.as_str());
    let held = Held { reason, earlier: &earlier, older: &against, shared_items: &shared, hold: hold_to_confirm };
    let notice = held.notice(tx, read.as_ref(), identified.raw.context.prompts);
    let reply = StoredReply::about(&earlier, tx.now, code, StoredBody::Nothing, Some(notice)).with("hold", hold);
    turn_away(tx, identified, &earlier, reply.with("against", ids).with("read", read))
}

/// Answers a repeat with the earlier write's result, as `repeat = "replay"` asks.
pub fn recall(tx: &mut Tx, identified: &IdentifiedCall, mut earlier: LoadedWrite) -> Result<Step, Fault> {
    task::link_to_scope(tx, &identified.raw.call.scope, &mut earlier)?;
    let hold = offer(tx, identified, HoldReason::Repeat, std::slice::from_ref(&earlier))?;
    begin::record_arrival(tx, identified, &earlier.write.id, Relation::Joined)?;
    flush::require(tx, FlushCause::Joined);
    let (body, source) = results::recorded(tx, &earlier.write)?;
    let notice = notice::outcome::repeated(tx, &earlier.write, source, &hold);
    let reply = StoredReply::about(&earlier, tx.now, Code::Joined, body, Some(notice)).with("hold", hold);
    turn_away(tx, identified, &earlier, reply.with("origin", source.origin()))
}

pub fn refuse_key(tx: &mut Tx, identified: &IdentifiedCall, other: &LoadedWrite) -> Result<Step, Fault> {
    let notice = notice::held::key_conflict(tx, &other.write);
    let reply = StoredReply::refusal(Code::KeyConflict, notice).with("write", other.write.id.as_str());
    turn_away(tx, identified, other, reply)
}

/// The caller learns nothing of the other write, since the host could not prove that it is the caller's own.
pub fn refuse_for_kin(tx: &mut Tx, identified: &IdentifiedCall, other: &LoadedWrite) -> Result<Step, Fault> {
    let reply = StoredReply::refusal(Code::Blocked, notice::held::for_kin()).in_state(State::Unknown);
    turn_away(tx, identified, other, reply)
}

pub fn refuse_pruned(tx: &mut Tx, identified: &IdentifiedCall, record: CallRecord) -> Result<Step, Fault> {
    let state = if let Relation::Pruned(state) = record.relation { Some(state) } else { None };
    let reply = StoredReply::refusal(record.code(), notice::outcome::pruned(&record.write, state));
    let call = identified.raw.call;
    let entry =
        log::entry(tx, &reply.code.to_string(), Some(&identified.origin())).with("pruned", record.write.as_str());
    entry.with("server", call.server.as_str()).with("tool", call.tool.as_str()).log(&mut tx.store);
    // Even if this write did not happen, a later equal call may have made it, and been pruned too. So the reply never
    // says "not applied".
    let known = state.filter(|state| state.may_have_happened()).unwrap_or(State::Unknown);
    run::answer(tx, reply.in_state(known).with("write", record.write).with("pruned", true))
}

/// Logs the decision with the write that caused it, and gives the reply.
fn turn_away(
    tx: &mut Tx,
    identified: &IdentifiedCall,
    because_of: &LoadedWrite,
    reply: StoredReply,
) -> Result<Step, Fault> {
    let entry = log::entry(tx, &reply.code.to_string(), Some(&identified.origin())).about(because_of);
    // Erasing any of the writes that it was held against must find this line.
    let against = json::member(&reply.details, "against").filter(|ids| ids.contains(','));
    let entry = against
        .and_then(|ids| json::parse_checked(ids).ok())
        .into_iter()
        .fold(entry, |it, ids| it.with("against", ids));
    entry.with_all(&audit::arrival_notes(tx, identified, because_of)).log(&mut tx.store);
    run::answer(tx, reply)
}

/// Records what a confirmation of this call would cover, and gives the id to confirm.
pub fn offer(
    tx: &mut Tx,
    identified: &IdentifiedCall,
    reason: HoldReason,
    against: &[LoadedWrite],
) -> Result<String, Fault> {
    let scope = &identified.raw.call.scope;
    let name = identified.hold.clone();
    // What was confirmed already need not be confirmed again, and a replay must not take it away.
    let mut covered = confirmation::covered_writes(tx, identified)?;
    let new: Vec<_> = against.iter().map(|loaded| loaded.write.id.clone()).filter(|id| !covered.contains(id)).collect();
    if !new.is_empty() {
        covered.extend(new);
        calls::put_hold(tx, &name, &Hold::new(scope, reason, covered));
    }
    Ok(name)
}
