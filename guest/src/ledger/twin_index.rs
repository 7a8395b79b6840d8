//! For each identity, the recent writes that have it. Writes with one identity are called *twins*.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::ids::WriteId;
use crate::base::order::Gather;
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes;
use crate::record::write::{State, Write};

/// The identities that a write is filed under. A batch is filed under each item's, so that a call which shares only
/// some of its items finds it too.
pub fn rows<'a>(whole: &'a String, items: &'a [String]) -> BTreeSet<&'a String> {
    items.iter().chain(items.is_empty().then_some(whole)).gather()
}

/// A row keeps what later calls can need: open writes, the last that applied, and the last two of all.
pub fn add(tx: &mut Tx, write: &Write) -> Result<(), Fault> {
    let mut known = BTreeMap::new();
    for row in rows(&write.identity, &write.items) {
        let mut kept = vec![write.id.clone()];
        let mut has_applied = false;
        for id in ids(tx, row)?.into_iter().rev().filter(|id| *id != write.id) {
            let (is_open, applied) = match known.get(&id) {
                Some(facts) => *facts,
                None => {
                    let twin = writes::load(tx, &id)?;
                    let applied = matches!(twin.write.state(), State::Applied | State::Undone);
                    *known.entry(id.clone()).or_insert((twin.is_open(tx.now), applied))
                }
            };
            if is_open || (applied && !has_applied) || kept.len() == 1 {
                kept.push(id);
            }
            has_applied |= applied;
        }
        kept.reverse();
        tx.store.put(RowKind::Twins, row, &kept);
    }
    Ok(())
}

pub fn remove(tx: &mut Tx, write: &Write) -> Result<(), Fault> {
    for row in rows(&write.identity, &write.items) {
        let mut kept = ids(tx, row)?;
        kept.retain(|id| *id != write.id);
        if kept.is_empty() { tx.store.delete(RowKind::Twins, row) } else { tx.store.put(RowKind::Twins, row, &kept) }
    }
    Ok(())
}

pub fn ids(tx: &mut Tx, identity: &str) -> Result<Vec<WriteId>, Fault> {
    Ok(tx.store.get(RowKind::Twins, identity)?.unwrap_or_default())
}
