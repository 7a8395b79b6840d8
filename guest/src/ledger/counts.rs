//! How many writes a scope has, by tool and state.

use crate::base::digest;
use crate::base::order::Gather;
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::index::{Counts, OpenEntry, ToolCounts};
use crate::record::loaded::LoadedWrite;
use crate::record::write::{State, Write};

/// Moves a write from one state's count to another's. Only settled states are stored, and `of_scope` counts the rest
/// from the open writes. Otherwise every send would change a row that parallel calls share, and they would conflict.
pub fn recount(tx: &mut Tx, write: &Write, was: Option<State>, is: State) -> Result<(), Fault> {
    let [was, is] = [was, Some(is)].map(|state| state.filter(|state| state.is_settled()));
    if was == is {
        return Ok(());
    }
    let name = [digest::scope_name(&write.scope), digest::of_names("tool", &write.tool)].join("/");
    let mut counts: ToolCounts = tx.store.get(RowKind::Counts, &name)?.unwrap_or_default();
    if let Some(count) = was.and_then(|was| counts.states.get_mut(&was)) {
        *count = count.saturating_sub(1);
    }
    if let Some(is) = is {
        *counts.states.entry(is).or_default() += 1;
    }
    counts.states.retain(|_, count| *count > 0);
    counts.tool.clone_from(&write.tool);
    tx.store.put(RowKind::Counts, &name, &counts);
    Ok(())
}

pub fn of_scope(tx: &mut Tx, scope: &str) -> Result<Counts, Fault> {
    let rows = tx.store.all::<ToolCounts>(RowKind::Counts, &(digest::scope_name(scope) + "/"))?;
    let mut counts: Counts = rows.into_iter().map(|(_, counts)| (counts.tool, counts.states)).gather();
    for (name, entry) in tx.store.all::<OpenEntry>(RowKind::Open, &digest::scope_prefix(scope))? {
        let Some(state) = entry.unsettled else { continue };
        let write: Write = tx.store.require(RowKind::Write, &id_in(&name))?;
        if write.scope == scope {
            *counts.entry(write.tool).or_default().entry(state).or_default() += 1;
        }
    }
    Ok(counts)
}

/// The counts of the write's scope without the write itself, which must not count against its own resend.
pub fn without(tx: &mut Tx, loaded: &LoadedWrite) -> Result<Counts, Fault> {
    let mut counts = of_scope(tx, &loaded.write.scope)?;
    if let Some(count) = loaded.stored_state().and_then(|state| counts.get_mut(&loaded.write.tool)?.get_mut(&state)) {
        *count = count.saturating_sub(1);
    }
    Ok(counts)
}
