//! Erases a write's arguments and result. Its digests stay, so its replay and its retry are still recognised.

use serde_json::json;

use crate::base::wit::Step;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{erasure, flush, log, writes};
use crate::record::attempt::{Attempt, AttemptStatus};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredReply};
use crate::record::write::{ERASED, State};
use crate::report::step;

/// The reply is not stored, since each page can be run again.
pub fn page(tx: &mut Tx, mut loaded: LoadedWrite, by: &str, after: Option<&str>) -> Result<Step, Fault> {
    if let Some(first) = obstacle(&loaded, tx.now).filter(|_| !loaded.write.is_erased()) {
        let reason = format!("write {} still needs its arguments; {first}, and then erase it", loaded.write.id);
        return Ok(step::refusal(Code::Refused, reason));
    }
    let after = after.filter(|after| after.bytes().all(|byte| byte.is_ascii_graphic()));
    if after.is_none() || !loaded.write.is_erased() {
        let is_new = !loaded.write.is_erased();
        erasure::of_write(tx, &mut loaded, by);
        erasure::of_awaited_reads(tx, &loaded.write)?;
        if is_new {
            loaded.write.add_event(tx.now, "its arguments and result were erased", Some(by));
            log::entry(tx, "erase", None).about(&loaded).with("actor", by).log(&mut tx.store);
        }
        writes::save(tx, &mut loaded)?;
    }
    let write = &loaded.write;
    let next = erasure::of_tickets(tx, write, after)?;
    if !tx.store.is_untouched() {
        flush::require(tx, FlushCause::Decided);
    }
    let related = [&write.undo, &write.undoes, &write.replaces, &write.replaced_by];
    let related: Vec<_> = related.into_iter().flatten().collect();
    let set = json!({ "target": ERASED, "call.args": {}, "call.args_cut": true });
    let log = json!({ "write": write.id, "scope": write.scope, "call_id": write.call_id, "set": set });
    let reply = StoredReply::done(json!({ "id": write.id, "log": log, "related": related, "next": next }));
    step::reply(tx, &reply).map(Step::Reply)
}

/// What must come first. A read-back with no arguments could miss the write and let it be sent again.
fn obstacle(LoadedWrite { write, contract, .. }: &LoadedWrite, now: u64) -> Option<&'static str> {
    let may_yet_leave = |attempt: &Attempt| {
        attempt.status == AttemptStatus::Out
            && attempt.left_by.is_some_and(|left_by| now <= left_by.saturating_add(contract.clock_skew_ms))
    };
    match write.state() {
        State::Waiting => Some("reject it"),
        state if !state.is_settled() => Some("resolve it"),
        _ if write.is_owed() => Some("drop it"),
        _ => write.attempts.iter().any(may_yet_leave).then_some("wait a few seconds for its request to leave"),
    }
}
