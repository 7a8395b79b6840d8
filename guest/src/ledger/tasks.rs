//! The rows of tasks.

use crate::base::digest;
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::task::Task;

pub fn of_scope(tx: &mut Tx, scope: &str) -> Result<Option<Task>, Fault> {
    named(tx, &digest::scope_name(scope))
}

pub fn named(tx: &mut Tx, name: &str) -> Result<Option<Task>, Fault> {
    tx.store.get(RowKind::Task, name)
}

pub fn save(tx: &mut Tx, scope: &str, task: &Task) {
    tx.store.put(RowKind::Task, &digest::scope_name(scope), task);
}

pub fn save_all(tx: &mut Tx, tasks: &[(String, Task)]) {
    for (scope, task) in tasks {
        save(tx, scope, task);
    }
}
