//! How a scope stands: complete, stopped safely, or unresolved.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::ids::WriteId;
use crate::base::members::Members;
use crate::base::order::{Gather, Order};
use crate::ledger::counts::Counts;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes::Among;
use crate::ledger::{tasks, writes};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredReply};
use crate::record::task::Task;
use crate::record::write::{State, Write};
use crate::report::{notice, summary};

/// One hook loads at most this many writes to say how a scope stands.
pub const MAX_WRITES: usize = 25_000;

/// How many writes of each list an agent is shown, and how many obligations.
const AGENT_IS_SHOWN: (usize, usize) = (5, 20);

/// The scope's certificate. `tenant` is given when an agent asks. Then only that tenant's writes are named, each list is
/// cut short, and `totals` has the whole length of each.
pub fn scope(tx: &mut Tx, scope: &str, tenant: Option<&str>) -> Result<StoredReply, Fault> {
    let task = tasks::of_scope(tx, scope)?;
    let bound: Vec<_> = task.iter().flat_map(Task::bound_writes).collect();
    let Some(loaded_writes) = writes::of_concern(tx, scope, &[Among::Open, Among::Flagged], &bound, MAX_WRITES)? else {
        return Ok(too_many_writes());
    };
    let (mut counts, mut of_scope) = (BTreeMap::new(), Counts::of_scope(scope));
    for state in State::ALL {
        counts.extend(Some((state, of_scope.count(tx, "*", &|it| it == state)?)).filter(|(_, count)| *count > 0));
    }
    let tx = &*tx;
    let mut shown: Vec<_> = loaded_writes.iter().filter(|it| tenant.is_none_or(|own| own == it.write.tenant)).collect();
    shown.order_by(|one, other| (one.write.created_at, &one.write.id).cmp(&(other.write.created_at, &other.write.id)));
    let (most_writes, most_obligations) = if tenant.is_some() { AGENT_IS_SHOWN } else { (usize::MAX, usize::MAX) };
    let with_writes = |members: Members, name, list: &[&LoadedWrite]| {
        members.with_objects(name, list.iter().take(most_writes).map(|loaded| summary::members(tx, loaded)))
    };

    let applied = shown.iter().filter(|loaded| loaded.write.state() == State::Applied);
    let applied: BTreeMap<&WriteId, &LoadedWrite> = applied.map(|loaded| (&loaded.write.id, *loaded)).gather();
    let (mut obligations, mut owed, mut exceeded) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (obligation, bound) in task.iter().flat_map(|task| task.spec.obligations.iter().zip(&task.bound)) {
        let met: Vec<_> = bound.iter().filter_map(|id| applied.get(id).copied()).collect();
        owed.extend(((met.len() as u64) < obligation.count).then_some(&obligation.name));
        // Only a wrong release, or writes made before the task began, can take an obligation past its count.
        exceeded.extend(met.iter().skip(obligation.count.try_into().unwrap_or(usize::MAX)).map(|it| &it.write.id));
        let members = Members::default().with("count", obligation.count).with("met", met.len());
        let members = members.with("name", &obligation.name).with("tool", &obligation.tool);
        obligations.push(with_writes(members, "writes", &met));
    }
    let named = |is: &dyn Fn(&Write) -> bool| -> Vec<_> { shown.iter().copied().filter(|it| is(&it.write)).collect() };
    let unknown = named(&|write| {
        matches!(write.state(), State::InFlight | State::Unknown | State::Suspended) || write.may_be_doubled()
    });
    let duplicates = named(&|write| write.anomalies.duplicates > 0 || exceeded.contains(&write.id));
    let contradicted = named(&|write| write.anomalies.contradicted);
    let unverified = named(&Write::is_unverified);
    let agent_releases = named(&Write::was_released_by_agent);
    let unfinished =
        named(&|write| matches!(write.state(), State::Waiting | State::Partial) || write.is_partly_applied());
    let presumed = named(&Write::is_presumed);
    let owed_writes = named(&Write::is_owed);

    let doubts = reasons([
        (unknown.len(), "write", "may or may not have happened, or may have happened twice"),
        (duplicates.len(), "write", "happened more often than was meant"),
        (contradicted.len(), "write", "reported a success that a read-back does not show"),
        (unverified.len(), "write", "succeeded with no key, and no read-back has ruled out a copy yet"),
        (agent_releases.len(), "write", "rested on the agent's own release, which no person has signed off"),
        (presumed.len(), "write", "went again after being presumed lost, which no later read or person has borne out"),
    ]);
    let gaps = reasons([
        (owed.len(), "obligation", "of the task went unmet"),
        (owed_writes.len(), "write", "did not happen after being in doubt, and must still be made or dropped"),
        (unfinished.len(), "write", "stopped halfway, or before a person's approval"),
    ]);
    let verdict = match (doubts.is_empty(), gaps.is_empty()) {
        (false, _) => "unresolved",
        (true, false) => "stopped-safely",
        (true, true) => "complete",
    };
    let notice = notice::certificate::at_end(tx, shown.iter().copied());
    let mut totals = Members::default().with("obligations", obligations.len()).with("owed", owed.len());
    owed.truncate(most_obligations);
    let mut certificate = Members::default()
        .with("scope", scope)
        .with("verdict", verdict)
        .with("reasons", [doubts, gaps].concat())
        .with("notice", &notice)
        .with("at", tx.now)
        .with("policy", tx.policy.digest())
        .with("has_task", task.is_some())
        .with("counts", counts)
        .with_objects("obligations", obligations.into_iter().take(most_obligations))
        .with("owed", owed);
    for (name, list) in [
        ("owed_writes", owed_writes),
        ("unfinished", unfinished),
        ("unknown", unknown),
        ("duplicates", duplicates),
        ("contradicted", contradicted),
        ("unverified", unverified),
        ("agent_releases", agent_releases),
        ("presumed", presumed),
    ] {
        totals.set(name, list.len());
        certificate = with_writes(certificate, name, &list);
    }
    let certificate = if tenant.is_some() { certificate.with_object("totals", &totals) } else { certificate };
    Ok(StoredReply { notice, ..StoredReply::done_with(certificate.text()) })
}

pub fn too_many_writes() -> StoredReply {
    let reason = format!(
        "the scope has more than {MAX_WRITES} writes that are open, flagged or part of its task, so the guard cannot say \
         that its work is complete; a person can go through them with `list`"
    );
    StoredReply::refusal(Code::Refused, reason)
}

/// One sentence for each kind of trouble that occurs, from its count, its noun and the rest of the sentence.
fn reasons<const N: usize>(troubles: [(usize, &str, &str); N]) -> Vec<String> {
    let sentence = |(count, noun, rest)| format!("{count} {noun}{} {rest}.", if count == 1 { "" } else { "s" });
    troubles.into_iter().filter(|(count, ..)| *count > 0).map(sentence).collect()
}
