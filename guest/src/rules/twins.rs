//! Finds a call's *twins*: the earlier writes that have its identity, or that share items with it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::Value;

use crate::base::order::Order;
use crate::call::identified::Identities;
use crate::call::identity::{Subject, same_scheme};
use crate::ledger::store::Fault;
use crate::ledger::twin_index::rows;
use crate::ledger::tx::Tx;
use crate::ledger::{contracts, twin_index, writes};
use crate::policy::Lookup;
use crate::record::contract::Contract;
use crate::record::loaded::LoadedWrite;
use crate::record::write::Write;

pub struct Twin {
    pub loaded: LoadedWrite,
    /// Everything that the call would write is in this write. Otherwise they share only some items.
    pub covers: bool,
    /// The call's arguments are this write's, but for the key.
    pub exact: bool,
}

/// Repeats count: `[a, b]` does not contain `[a, a]`.
fn contains_all(outer: &[String], inner: &[String]) -> bool {
    let [mut outer, mut inner] = [outer, inner].map(|items| items.iter().collect::<Vec<_>>());
    outer.order_by(Ord::cmp);
    inner.order_by(Ord::cmp);
    let mut outer = outer.into_iter();
    inner.into_iter().all(|item| outer.any(|candidate| candidate == item))
}

pub fn identities(tx: &mut Tx, subject: Subject, contract: &Rc<Contract>) -> Result<Identities, Fault> {
    let schemes = contracts::schemes(tx, subject.server, subject.tool, contract)?;
    let earlier = schemes.iter().skip(1).map(|scheme| subject.identity(scheme)).collect();
    Ok(Identities { own: subject.identity(contract), earlier })
}

/// The call's twins, the oldest first.
pub fn of_call(
    tx: &mut Tx,
    args: &Rc<Value>,
    contract: &Contract,
    identities: &Identities,
) -> Result<Vec<Twin>, Fault> {
    let mut twins = Vec::new();
    let mut seen = BTreeSet::new();
    for identity in identities.all() {
        for row in rows(&identity.whole, &identity.items) {
            for id in twin_index::ids(tx, row)?.into_iter().filter(|id| seen.insert(id.clone())) {
                let mut loaded = writes::load(tx, &id)?;
                let exact = identities.are_exactly(&loaded.write);
                if exact || is_same_operation(tx, args, contract, &mut loaded)? {
                    let covers = exact || contains_all(&loaded.write.items, &identity.items);
                    twins.push(Twin { loaded, covers, exact });
                }
            }
        }
    }
    twins.order_by_key(|twin| twin.loaded.write.created_at);
    Ok(twins)
}

/// Whether a call's identity may be compared with that of an earlier write of its tool. If their contracts identify
/// calls differently, either the policy has changed, or `when` gives them different entries, as for a tool that both
/// creates and deletes. Only the first makes them one operation, and then today's policy gives both the same entry.
pub fn is_same_operation(
    tx: &mut Tx,
    args: &Rc<Value>,
    contract: &Contract,
    other: &mut LoadedWrite,
) -> Result<bool, Fault> {
    if same_scheme(contract, &other.contract) || other.write.is_erased() {
        return Ok(true);
    }
    let other_args = writes::args(tx, other)?;
    let Write { server, tool, .. } = &other.write;
    let entry = |args: &Rc<Value>| tx.policy.contract_for(&Lookup::of_write(server, tool, &|| args.clone()));
    Ok(entry(args).source == entry(&other_args).source)
}

/// A twin that may have happened since this write was set aside, and that sending this one would duplicate.
pub fn overtaker(tx: &mut Tx, loaded: &mut LoadedWrite) -> Result<Option<Twin>, Fault> {
    let args = writes::args(tx, loaded)?;
    let identities = identities(tx, loaded.write.subject(&args), &loaded.contract)?;
    let write = &loaded.write;
    let overtakes = |Twin { loaded: twin, .. }: &Twin| {
        twin.write.id != write.id
            && twin.write.state().may_have_happened()
            && !write.distinct_from.contains(&twin.write.id)
    };
    Ok(of_call(tx, &args, &loaded.contract, &identities)?.into_iter().rfind(overtakes))
}

/// The write that sending this one would double although their identities may differ: the reworded retry that replaced
/// it, or the owed write that it replaced, if that may have happened after all.
pub fn stand_in(tx: &mut Tx, write: &Write) -> Result<Option<LoadedWrite>, Fault> {
    if let Some(successor) = &write.replaced_by {
        return writes::find(tx, successor);
    }
    let Some(predecessor) = &write.replaces else { return Ok(None) };
    Ok(writes::find(tx, predecessor)?.filter(|earlier| earlier.write.state().may_stand()))
}

/// All of a write's twins, itself included. The index keeps only the recent ones, so older ones are reached through
/// each twin's `distinct_from`.
pub fn all(tx: &mut Tx, loaded: &mut LoadedWrite, at_most: usize) -> Result<Vec<Write>, Fault> {
    let args = writes::args(tx, loaded)?;
    let identities = identities(tx, loaded.write.subject(&args), &loaded.contract)?;
    let mut unseen: Vec<_> =
        of_call(tx, &args, &loaded.contract, &identities)?.into_iter().map(|twin| twin.loaded.write.id).collect();
    let mut found = BTreeMap::new();
    while let Some(id) = unseen.pop().filter(|_| found.len() < at_most) {
        if let Entry::Vacant(place) = found.entry(id)
            && let Some(twin) = writes::find(tx, place.key())?
        {
            unseen.extend_from_slice(&place.insert(twin.write).distinct_from);
        }
    }
    Ok(found.into_values().collect())
}
