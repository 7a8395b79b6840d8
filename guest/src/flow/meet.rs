//! Takes in a call: it is passed, refused, held, joined to a write, or begins one.

use std::rc::Rc;

use serde_json::Value;

use crate::base::wit::Step;
use crate::call::raw::RawCall;
use crate::expr::Vars;
use crate::flow::defer::Deferral;
use crate::flow::{begin, defer, hold, learn, observe, run, shadow};
use crate::ledger::counts::Counts;
use crate::ledger::log;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::policy::Then;
use crate::record::contract::Contract;
use crate::record::reply::{Code, StoredReply};
use crate::report::{notice, step};
use crate::rules::admit::fired;
use crate::rules::identify::{Match, happened};
use crate::rules::{identify, task, twins};

/// Asks `rules::identify` which write the call is, and acts on the answer. `earlier` is empty unless the call was
/// deferred and is being taken in again.
pub fn write_call(tx: &mut Tx, raw: &RawCall, contract: Rc<Contract>, deferral: &Deferral) -> Result<Step, Fault> {
    let (contract, learned) = learn::contract_for(tx, raw, contract)?;
    let identified = match begin::identified(tx, raw, contract)? {
        Ok(identified) => identified,
        Err(reason) => return Ok(step::invalid(tx, &reason)),
    };
    let matched = identify::call(tx, &identified, &deferral.recovered)?;
    if tx.options.shadow {
        return shadow::send_as_it_came(tx, &identified, matched);
    }
    let mut call = match matched {
        Match::Join(loaded, role) => begin::join(tx, &identified, loaded, role)?,
        Match::New { distinct_from, owed } => {
            let mut call = begin::new_write(tx, &identified, distinct_from)?;
            let unfinished = if owed.is_some() { owed } else { task::unfinished_in_its_place(tx, &mut call.loaded)? };
            match unfinished {
                Some(owed) if owed.write.is_owed() => begin::in_place_of(tx, &mut call, owed),
                Some(doubted) if deferral.may_recover(tx, &identified, &doubted) => {
                    return defer::recover_first(tx, &identified, doubted, deferral);
                }
                _ => {}
            }
            call
        }
        Match::Hold(reason, mut against) => {
            if let Some(doubted) = against.iter().rposition(|loaded| deferral.may_recover(tx, &identified, loaded)) {
                return defer::recover_first(tx, &identified, against.swap_remove(doubted), deferral);
            }
            let read = against.last_mut().map_or(Ok(None), |latest| observe::read_that_may_settle(tx, latest, raw))?;
            if read.is_some() || !raw.context.prompts || !reason.can_confirm(&against) {
                return hold::for_confirmation(tx, &identified, reason, against, read);
            }
            // The harness can ask its user. So the call becomes a write of its own, which goes only if the user agrees.
            let ask = against.last().map(|latest| notice::question::of_hold(tx, reason, &latest.write));
            let twins = twins::of_call(tx, &identified.args, &identified.contract, &identified.identities)?;
            let mut call = begin::new_write(tx, &identified, happened(&twins))?;
            call.loaded.write.question = ask;
            call
        }
        Match::Recall(earlier) => return hold::recall(tx, &identified, earlier),
        Match::Kin(other) => return hold::refuse_for_kin(tx, &identified, &other),
        Match::Pruned(record) => return hold::refuse_pruned(tx, &identified, record),
        Match::KeyConflict(other) => return hold::refuse_key(tx, &identified, &other),
    };
    if !call.loaded.is_stored() {
        (call.loaded.write.learnable, call.ticket.origin.may_teach) = (learned.learnable, learned.may_teach);
    }
    deferral.carry_on(&mut call);
    run::proceed(tx, call)
}

/// Gives the refusal if a rule denies this read. Only a rule that says `reads = true` covers a read.
pub fn deny_read(tx: &mut Tx, raw: &RawCall) -> Result<Option<Step>, Fault> {
    let policy = tx.policy;
    let rules = || policy.rules().iter().filter(|rule| rule.reads && rule.then == Then::Deny);
    if rules().next().is_none() {
        return Ok(None);
    }
    let rules: Vec<_> = rules().collect();
    let call = raw.call;
    let (args, context): (std::rc::Rc<Value>, _) = (raw.args().unwrap_or_default(), raw.whole_context());
    let vars = Vars::default().text("server", &call.server).text("tool", &call.tool).json("args", &args);
    let vars = vars.json("context", &context).time("now", tx.now);
    let Some((rule, failed)) = fired(tx, rules.into_iter(), vars, Counts::of_scope(&call.scope))?.into_iter().next()
    else {
        return Ok(None);
    };

    let origin = raw.origin();
    let shadow = tx.options.shadow;
    let entry = log::entry(tx, if shadow { "pass" } else { "denied" }, Some(&origin)).with("rule", rule.name.as_str());
    let entry = entry.with("server", call.server.as_str()).with("tool", call.tool.as_str());
    if shadow {
        entry.with("would", "denied").log(&mut tx.store);
        return Ok(None);
    }
    entry.log(&mut tx.store);
    let notice = notice::refusal::unsent(Code::Denied, &notice::refusal::denied_by(rule, failed));
    run::answer(tx, StoredReply::refusal(Code::Denied, notice)).map(Some)
}
