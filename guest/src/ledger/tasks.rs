//! The rows of tasks.

use crate::base::digest;
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes;
use crate::record::loaded::LoadedWrite;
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

pub fn writes_for(tx: &mut Tx, task: &Task, obligation: usize) -> Result<Vec<LoadedWrite>, Fault> {
    task.bound.get(obligation).into_iter().flatten().map(|id| writes::load(tx, id)).collect()
}
