//! The index of writes that may be open.

use crate::base::digest;
use crate::base::ids::WriteId;
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::index::OpenEntry;
use crate::record::write::Write;

/// Files the write by its target and by its kin, or takes it out of both if there is no `entry`.
pub fn index(tx: &mut Tx, write: &Write, entry: Option<&OpenEntry>) {
    let kin = write.kin.as_ref().map(|kin| (RowKind::Kin, format!("{kin}/{}", write.id)));
    for (kind, name) in kin.into_iter().chain([(RowKind::Open, write.open_name())]) {
        match entry {
            Some(entry) => tx.store.put(kind, &name, entry),
            None => tx.store.delete(kind, &name),
        }
    }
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
