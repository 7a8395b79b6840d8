//! The rows of what has been learned. Every host on the ledger shares them, and pruning leaves them.

use crate::base::digest;
use crate::call::identity::Subject;
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::lesson::{Lesson, Offer};

/// A lesson names the account that makes the records, so each tenant has its own.
pub fn name(call: Subject, offer: &Offer) -> String {
    digest::short(&[call.tenant, call.server, call.tool, &offer.definitions], 20)
}

pub fn find(tx: &mut Tx, name: &str) -> Result<Option<Lesson>, Fault> {
    tx.store.get(RowKind::Lesson, name)
}

pub fn save(tx: &mut Tx, name: &str, lesson: &Lesson) {
    tx.store.put(RowKind::Lesson, name, lesson);
}

pub fn remove(tx: &mut Tx, name: &str) {
    tx.store.delete(RowKind::Lesson, name);
}

pub fn all(tx: &mut Tx) -> Result<Vec<(String, Lesson)>, Fault> {
    tx.store.all(RowKind::Lesson, "")
}
