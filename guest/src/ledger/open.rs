//! The index of writes that may be open.

use crate::base::digest;
use crate::base::ids::WriteId;
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::index::OpenEntry;
use crate::record::write::{State, Write};

/// Files the write by its target and by its kin, or takes it out of both if there is no `entry`.
pub fn index(tx: &mut Tx, write: &Write, entry: Option<&OpenEntry>) {
    let of = |entry: &OpenEntry| entry.unsettled.map(|_| (scope_digits(&write.scope), write.tool.clone()));
    let entry = entry.map(|entry| OpenEntry { of: of(entry), ..entry.clone() });
    let kin = write.kin.as_ref().map(|kin| (RowKind::Kin, format!("{kin}/{}", write.id)));
    for (kind, name) in kin.into_iter().chain([(RowKind::Open, write.open_name())]) {
        match &entry {
            Some(entry) => tx.store.put(kind, &name, entry),
            None => tx.store.delete(kind, &name),
        }
    }
}

fn scope_digits(scope: &str) -> String {
    digest::scope_name(scope).split_off(22)
}

/// The tool and the state of each write of the scope that is not settled.
pub fn unsettled(tx: &mut Tx, scope: &str) -> Result<Vec<(String, State)>, Fault> {
    let (mut found, own_digits) = (Vec::new(), scope_digits(scope));
    for (name, entry) in tx.store.all::<OpenEntry>(RowKind::Open, &digest::scope_prefix(scope))? {
        let Some(state) = entry.unsettled else { continue };
        let (digits, tool) = match entry.of {
            Some(of) => of,
            None => {
                tx.store.require(RowKind::Write, &id_in(&name)).map(|it: Write| (scope_digits(&it.scope), it.tool))?
            }
        };
        found.extend((digits == own_digits).then_some((tool, state)));
    }
    Ok(found)
}

/// The writes that may be open and have this `Write::kin`.
pub fn of_kin(tx: &mut Tx, kin: &str) -> Result<Vec<(WriteId, OpenEntry)>, Fault> {
    entries(tx, RowKind::Kin, &format!("{kin}/"))
}

/// The writes of a scope that may be open and have this target.
pub fn with_target(tx: &mut Tx, scope: &str, target: &str) -> Result<Vec<(WriteId, OpenEntry)>, Fault> {
    entries(tx, RowKind::Open, &format!("{}/{target}/", digest::scope_prefix(scope)))
}

fn entries(tx: &mut Tx, kind: RowKind, prefix: &str) -> Result<Vec<(WriteId, OpenEntry)>, Fault> {
    Ok(tx.store.all(kind, prefix)?.into_iter().map(|(name, entry)| (id_in(&name), entry)).collect())
}

/// What one page of the index holds of writes that `ledger::tokens` and `ledger::due` do not know.
pub struct Unfiled {
    /// Those that have been sent: they are in flight, or their host died, or an earlier release saved them.
    pub writes: Vec<(WriteId, OpenEntry)>,
    pub next: Option<String>,
}

pub fn unfiled(tx: &mut Tx, scope: Option<&str>, after: Option<&str>, limit: u32) -> Result<Unfiled, Fault> {
    let prefix = scope.map(digest::scope_prefix).unwrap_or_default();
    let rows = tx.store.page::<OpenEntry>(RowKind::Open, &prefix, after, limit)?;
    let next = rows.last().filter(|_| rows.len() == limit as usize).map(|(name, _)| name.clone());
    let rows = rows.into_iter().filter(|(_, entry)| !entry.filed && entry.unsettled != Some(State::Waiting));
    Ok(Unfiled { writes: rows.map(|(name, entry)| (id_in(&name), entry)).collect(), next })
}
