//! The index of writes that the background is to read, for each server and tenant, the earliest first.

use crate::base::digest;
use crate::base::ids::WriteId;
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::loaded::LoadedWrite;
use crate::record::write::Write;

pub struct Row {
    pub name: String,
    pub at: u64,
    pub write: WriteId,
    /// The read that it needs.
    pub tool: String,
}

/// A gate's reads are served in another way, so its writes are kept apart.
fn prefix(server: &str, tenant: &str, is_gated: bool) -> String {
    digest::short(&[if is_gated { "due at a gate" } else { "due" }, server, tenant], 16) + "/"
}

fn name(write: &Write, at: u64) -> String {
    format!("{}{at:016x}/{}", prefix(&write.server, &write.tenant, write.gated), write.id)
}

/// Moves the write's row to when it is now due.
pub fn index(tx: &mut Tx, loaded: &mut LoadedWrite) {
    let write = &mut loaded.write;
    write.schedule.watches |= write.is_presumed() || write.was_released_by_agent();
    let is = loaded.due_at();
    let was = std::mem::replace(&mut loaded.write.schedule.due_at, is);
    if was == is {
        return;
    }
    if let Some(was) = was {
        tx.store.delete(RowKind::Due, &name(&loaded.write, was));
    }
    if let Some((is, read_back)) = is.zip(loaded.contract.read_back.as_ref()) {
        tx.store.put(RowKind::Due, &name(&loaded.write, is), &read_back.tool);
    }
}

pub fn page(tx: &mut Tx, server: &str, tenant: &str, after: Option<&str>, limit: u32) -> Result<Vec<Row>, Fault> {
    let prefix = prefix(server, tenant, tx.options.gate.is_some());
    let row = |(name, tool): (String, String)| {
        let at = name.split('/').nth(1).and_then(|at| u64::from_str_radix(at, 16).ok()).unwrap_or(0);
        Row { at, write: id_in(&name), tool, name }
    };
    Ok(tx.store.page(RowKind::Due, &prefix, after, limit)?.into_iter().map(row).collect())
}

/// For a row that an earlier release left behind when it saved or pruned the write.
pub fn remove(tx: &mut Tx, row: &Row) {
    tx.store.delete(RowKind::Due, &row.name);
}
