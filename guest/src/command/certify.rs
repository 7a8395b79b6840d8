//! How a scope stands: complete, stopped safely, or unresolved.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::base::order::Gather;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{counts, tasks, writes};
use crate::record::loaded::LoadedWrite;
use crate::record::write::{State, Write};
use crate::report::{notice, summary};

/// The scope's certificate. `tenant` is given when an agent asks, and then only that tenant's writes are named.
pub fn scope(tx: &mut Tx, scope: &str, tenant: Option<&str>) -> Result<Value, Fault> {
    let mut loaded_writes = writes::of_concern(tx, scope)?;
    loaded_writes.extend(writes::flagged_in_scope(tx, scope)?);
    let is_shown = |loaded: &LoadedWrite| tenant.is_none_or(|tenant| tenant == loaded.write.tenant);
    loaded_writes.retain(is_shown);
    let task = tasks::of_scope(tx, scope)?;
    let (mut obligations, mut owed, mut exceeded) = (Vec::new(), Vec::new(), Vec::new());
    for (task, (index, obligation)) in
        task.iter().flat_map(|task| task.spec.obligations.iter().enumerate().map(move |each| (task, each)))
    {
        let mut bound = tasks::writes_for(tx, task, index)?;
        bound.retain(is_shown);
        let applied: Vec<_> = bound.iter().filter(|loaded| loaded.write.state() == State::Applied).collect();
        let met = applied.len() as u64;
        owed.extend((met < obligation.count).then_some(&obligation.name));
        // Only a wrong release, or writes made before the task began, can take an obligation past its count.
        exceeded.extend(
            applied
                .iter()
                .skip(obligation.count.try_into().unwrap_or(usize::MAX))
                .map(|loaded| loaded.write.id.clone()),
        );
        let writes: Vec<_> = applied.iter().map(|loaded| summary::of(tx, loaded)).collect();
        obligations.push(json!({
            "name": obligation.name, "tool": obligation.tool, "count": obligation.count, "met": met, "writes": writes,
        }));
        loaded_writes.extend(bound);
    }
    let loaded_writes: BTreeMap<_, LoadedWrite> =
        loaded_writes.into_iter().map(|loaded| ((loaded.write.created_at, loaded.write.id.clone()), loaded)).gather();
    let named = |is: &dyn Fn(&Write) -> bool| -> Vec<Value> {
        loaded_writes.values().filter(|loaded| is(&loaded.write)).map(|loaded| summary::of(tx, loaded)).collect()
    };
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
    let mut counts = BTreeMap::<State, u64>::new();
    for (state, count) in counts::of_scope(tx, scope)?.into_values().flatten() {
        *counts.entry(state).or_default() += count;
    }
    Ok(json!({
        "scope": scope,
        "verdict": verdict,
        "reasons": ([doubts, gaps].concat()),
        "at": tx.now,
        "policy": tx.policy.digest(),
        "has_task": task.is_some(),
        "counts": counts,
        "obligations": obligations,
        "owed": owed,
        "owed_writes": owed_writes,
        "unfinished": unfinished,
        "unknown": unknown,
        "duplicates": duplicates,
        "contradicted": contradicted,
        "unverified": unverified,
        "agent_releases": agent_releases,
        "presumed": presumed,
        "notice": notice::certificate::at_end(tx, loaded_writes.values()),
    }))
}

/// One sentence for each kind of trouble that occurs, from its count, its noun and the rest of the sentence.
fn reasons<const N: usize>(troubles: [(usize, &str, &str); N]) -> Vec<String> {
    let sentence = |(count, noun, rest)| format!("{count} {noun}{} {rest}.", if count == 1 { "" } else { "s" });
    troubles.into_iter().filter(|(count, ..)| *count > 0).map(sentence).collect()
}
