//! The reads that the agent has been asked to make, each with the writes that wait for it.

use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::scan::Awaiting;

pub fn exists(tx: &mut Tx, read: &str) -> Result<bool, Fault> {
    Ok(tx.store.text(RowKind::AwaitedRead, read)?.is_some())
}

pub fn writes(tx: &mut Tx, read: &str) -> Result<Vec<Awaiting>, Fault> {
    Ok(tx.store.get(RowKind::AwaitedRead, read)?.unwrap_or_default())
}

pub fn put(tx: &mut Tx, read: &str, writes: &[Awaiting]) {
    if writes.is_empty() {
        tx.store.delete(RowKind::AwaitedRead, read)
    } else {
        tx.store.put(RowKind::AwaitedRead, read, &writes)
    }
}
