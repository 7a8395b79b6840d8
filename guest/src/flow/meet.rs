//! Takes in a call: it is passed, refused, held, joined to a write, or begins one.

use std::rc::Rc;

use serde_json::Value;

use crate::base::wit::Step;
use crate::call::raw::RawCall;
use crate::expr::Vars;
use crate::flow::{begin, hold, run, shadow};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{counts, log};
use crate::policy::Then;
use crate::record::contract::Contract;
use crate::record::index::Counts;
use crate::record::reply::{Code, StoredReply};
use crate::report::{notice, step};
use crate::rules::admit::fired;
use crate::rules::identify::{Match, happened};
use crate::rules::{identify, twins};

pub fn write_call(tx: &mut Tx, raw: &RawCall, contract: Rc<Contract>) -> Result<Step, Fault> {
    let identified = match begin::identified(tx, raw, contract)? {
        Ok(identified) => identified,
        Err(reason) => return Ok(step::invalid(tx, &reason)),
    };
    let matched = identify::call(tx, &identified)?;
    if tx.options.shadow {
        return shadow::send_as_it_came(tx, &identified, matched);
    }
    let call = match matched {
        Match::Join(loaded, role) => begin::join(tx, &identified, loaded, role)?,
        Match::New(distinct_from) => begin::new_write(tx, &identified, distinct_from)?,
        Match::Hold(reason, against) if raw.context.prompts && reason.can_confirm(&against) => {
            let ask = against.last().map(|earlier| notice::question_of_hold(reason, &earlier.write, tx.now));
            let twins = twins::of_call(tx, &identified.args, &identified.contract, &identified.identities)?;
            let mut call = begin::new_write(tx, &identified, happened(&twins))?;
            call.loaded.write.question = ask;
            call
        }
        Match::Hold(reason, against) => return hold::for_confirmation(tx, &identified, reason, against),
        Match::Recall(earlier) => return hold::recall(tx, &identified, earlier),
        Match::Kin(other) => return hold::refuse_for_kin(tx, &identified, &other),
        Match::Pruned(record) => return hold::refuse_pruned(tx, &identified, record),
        Match::KeyConflict(other) => return hold::refuse_key(tx, &identified, &other),
    };
    run::proceed(tx, call)
}

/// Only a rule that says `reads = true` covers a read.
pub fn deny_read(tx: &mut Tx, raw: &RawCall) -> Result<Option<Step>, Fault> {
    let rules = || tx.policy.rules().iter().filter(|rule| rule.reads && rule.then == Then::Deny);
    if rules().next().is_none() {
        return Ok(None);
    }
    let rules: Vec<_> = rules().collect();
    let call = raw.call;
    let counts = if rules.iter().any(|rule| rule.when.uses("writes")) {
        counts::of_scope(tx, &call.scope)?
    } else {
        Counts::new()
    };
    let (args, context): (std::rc::Rc<Value>, _) = (raw.args().unwrap_or_default(), raw.whole_context());
    let vars = Vars::default().text("server", &call.server).text("tool", &call.tool).json("args", &args);
    let vars = vars.json("context", &context).time("now", tx.now);
    let Some((rule, failed)) = fired(rules.into_iter(), vars, counts).into_iter().next() else { return Ok(None) };

    let origin = raw.origin();
    let shadow = tx.options.shadow;
    let entry = log::entry(tx, if shadow { "pass" } else { "denied" }, Some(&origin)).with("rule", rule.name.as_str());
    let entry = entry.with("server", call.server.as_str()).with("tool", call.tool.as_str());
    if shadow {
        entry.with("would", "denied").log(&mut tx.store);
        return Ok(None);
    }
    entry.log(&mut tx.store);
    run::answer(tx, StoredReply::refusal(Code::Denied, notice::stopped(&notice::denied_by(rule, failed), Code::Denied)))
        .map(Some)
}
