//! The index of writes by their *tokens*: the keys and markers by which a service may name them.

use crate::base::digest;
use crate::base::ids::WriteId;
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::write::Write;

/// Of a batch, only this many items are found by their own markers.
pub const MAX_MARKED_ITEMS: usize = 256;

fn prefix(token: &str) -> String {
    digest::short(&["token", token.trim_matches('"')], 20) + "/"
}

/// Adds the rows that the write lacks. They stay until it is pruned.
pub fn file(tx: &mut Tx, write: &mut Write) {
    let was = write.filed.replace(write.key.generation);
    if was == write.filed {
        return;
    }
    let mut tokens = vec![write.key.value.clone()];
    if was.is_none() {
        tokens.extend(write.key.earlier.iter().map(|(value, _)| value.clone()));
        if write.is_marked() {
            tokens.push(write.marker(None));
            tokens.extend((0..write.items.len().min(MAX_MARKED_ITEMS)).map(|item| write.marker(Some(item))));
        }
    }
    for token in tokens {
        tx.store.put(RowKind::Token, &(prefix(&token) + &write.id), &());
    }
}

pub fn writes_with(tx: &mut Tx, token: &str) -> Result<Vec<WriteId>, Fault> {
    Ok(tx.store.all::<()>(RowKind::Token, &prefix(token))?.iter().map(|(name, ())| id_in(name)).collect())
}
