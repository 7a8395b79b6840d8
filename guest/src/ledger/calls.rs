//! Rows about calls: which write each met, the keys that callers brought, and holds.

use crate::base::ids::WriteId;
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::hold::{CallRecord, Hold, Relation};
use crate::record::write::Write;

pub fn record(tx: &mut Tx, name: &str) -> Result<Option<CallRecord>, Fault> {
    tx.store.get(RowKind::Call, name)
}

pub fn has_record(tx: &mut Tx, name: &str) -> Result<bool, Fault> {
    Ok(tx.store.text(RowKind::Call, name)?.is_some())
}

pub fn put_record(tx: &mut Tx, record: &str, write: &WriteId, relation: Relation) {
    tx.store.put(RowKind::Call, record, &CallRecord { write: write.to_owned(), relation });
}

/// Leaves a record of a pruned write's first call, so that a replay of that call is not sent as a new write. If the
/// call's id is just its ticket, no later call can have that id, and no record is needed. That does not hold for a
/// `watched` write, whose ticket comes from the harness.
pub fn leave_trace(tx: &mut Tx, write: &Write) -> Result<(), Fault> {
    let is_unique = write.attempts.first().is_some_and(|first| first.ticket == write.call_id && !write.watched);
    if !is_unique && tx.store.text(RowKind::Call, &write.id)?.is_none() {
        put_record(tx, &write.id, &write.id, Relation::Pruned(write.state()));
    }
    Ok(())
}

/// The write for which a caller has used a key of its own.
pub fn write_of_key(tx: &mut Tx, row: &str) -> Result<Option<WriteId>, Fault> {
    tx.store.get(RowKind::CallerKey, row)
}

pub fn put_key(tx: &mut Tx, row: &str, write: &WriteId) {
    tx.store.put(RowKind::CallerKey, row, write);
}

pub fn hold(tx: &mut Tx, name: &str) -> Result<Option<Hold>, Fault> {
    tx.store.get(RowKind::Hold, name)
}

pub fn put_hold(tx: &mut Tx, name: &str, hold: &Hold) {
    tx.store.put(RowKind::Hold, name, hold);
}
