//! The results that replays get.

use crate::ledger::row_kind::RowKind;
use crate::ledger::store::{Fault, damaged};
use crate::ledger::tx::Tx;
use crate::record::reply::{ResultSource, StoredBody};
use crate::record::write::Write;

pub fn can_keep(tx: &Tx, result: &str) -> bool {
    result.len() <= tx.policy.limits().result_bytes && !result.contains('\0')
}

pub fn keep(tx: &mut Tx, write: &Write, source: ResultSource, value: &str) {
    if write.is_erased() {
        return;
    }
    tx.store.put_text(RowKind::Result, &write.content_name(), &format!("{}{value}", char::from(source as u8)));
}

pub fn forget(tx: &mut Tx, write: &Write) {
    tx.store.delete(RowKind::Result, &write.content_name());
}

/// The result under this `Write::content_name`. If none is kept, the source is `Missing` and the text is empty.
pub fn named(tx: &mut Tx, name: &str) -> Result<(ResultSource, String), Fault> {
    let Some(mut row) = tx.store.text(RowKind::Result, name)? else {
        return Ok((ResultSource::Missing, String::new()));
    };
    let is_it = |source: &ResultSource| row.as_bytes().first() == Some(&(*source as u8));
    let source = [ResultSource::Returned, ResultSource::Raised, ResultSource::ReadBack].into_iter().find(is_it);
    let source = source.ok_or_else(|| damaged(RowKind::Result, name))?;
    Ok((source, row.split_off(1)))
}

/// The body for a reply that shows the write's recorded result, and where that result is from.
pub fn recorded(tx: &mut Tx, write: &Write) -> Result<(StoredBody, ResultSource), Fault> {
    let name = write.content_name();
    let (source, _) = named(tx, &name)?;
    Ok((if source == ResultSource::Missing { StoredBody::Nothing } else { StoredBody::ResultOf(name) }, source))
}
