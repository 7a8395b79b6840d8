//! The index of writes that somebody may be retrying in other words, for each scope and server, the latest first.
//!
//! A row is named by the instant from which its write counts as abandoned. So a scan that starts at the present
//! passes over the writes that are simply in flight, and parallel calls neither load nor conflict with each other.

use crate::base::digest;
use crate::base::ids::WriteId;
use crate::call::identity::Subject;
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::index::RetriedEntry;
use crate::record::write::Write;

/// A call is compared with this many writes of its server, and with as many that have its target.
pub const MAX_COMPARED: u32 = 32;

/// A row that a scan found.
pub struct Row(String);

impl Row {
    pub fn write(&self) -> WriteId {
        id_in(&self.0)
    }
}

fn prefix(scope: &str, tenant: &str, server: &str) -> String {
    digest::short(&["retried", scope, tenant, server], 12) + "/"
}

/// A scan only goes up, so the bits are inverted to make a later instant sort first.
fn backwards(instant: u64) -> String {
    digest::hex((!instant).to_be_bytes().get(2..).unwrap_or_default())
}

fn name(write: &Write, entry: RetriedEntry) -> String {
    format!("{}{}/{}", prefix(&write.scope, &write.tenant, &write.server), backwards(entry.from), write.id)
}

pub fn index(tx: &mut Tx, write: &Write, was: Option<RetriedEntry>, is: Option<RetriedEntry>) {
    if was == is {
        return;
    }
    if let Some(was) = was {
        tx.store.delete(RowKind::Retried, &name(write, was));
    }
    if let Some(is) = is {
        tx.store.put(RowKind::Retried, &name(write, is), &());
    }
}

/// The rows of the call's scope, tenant and server whose instant has come, the latest first.
pub fn latest(tx: &mut Tx, call: Subject) -> Result<Vec<Row>, Fault> {
    let prefix = prefix(call.scope, call.tenant, call.server);
    let present = prefix.clone() + &backwards(tx.now);
    let rows = tx.store.page::<()>(RowKind::Retried, &prefix, Some(&present), MAX_COMPARED)?;
    Ok(rows.into_iter().map(|(name, ())| Row(name)).collect())
}

/// For a row that time has outdated, or that an earlier release left behind when it saved or pruned the write.
pub fn remove(tx: &mut Tx, row: &Row) {
    tx.store.delete(RowKind::Retried, &row.0);
}
