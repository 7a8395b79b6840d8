//! The halt switch.

use crate::base::digest;
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::index::Halt;

fn halt_name(scope: Option<&str>) -> String {
    scope.map(digest::scope_name).unwrap_or_default()
}

/// Whether writes are halted in one of these scopes, or in all scopes.
pub fn any<'s>(tx: &mut Tx, scopes: impl Iterator<Item = &'s str>) -> Result<bool, Fault> {
    for scope in scopes.map(Some).chain([None]) {
        if tx.store.text(RowKind::Halt, &halt_name(scope))?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One with no scope is the halt of all scopes.
pub fn all(tx: &mut Tx) -> Result<Vec<Halt>, Fault> {
    Ok(tx.store.all(RowKind::Halt, "")?.into_iter().map(|(_, halt)| halt).collect())
}

pub fn set(tx: &mut Tx, scope: Option<&str>, by: String) {
    tx.store.put(RowKind::Halt, &halt_name(scope), &Halt { scope: scope.map(str::to_owned), by, at: tx.now });
}

pub fn lift(tx: &mut Tx, scope: Option<&str>) {
    tx.store.delete(RowKind::Halt, &halt_name(scope));
}
