//! Rids the files of values that were deleted or replaced.
//!
//! `secure_delete` would not do: it leaves what was freed without it, by any host and at any time, and the copies that
//! stay behind in a page whose rows have moved. Only a file that is built anew has none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::schema::Fault;
use super::{Database, MAX_WAIT, Session, describe, patiently};
use crate::{LedgerError, LedgerErrorKind};

const PAUSE: Duration = Duration::from_millis(10);

/// Each step is atomic, so it may be interrupted anywhere.
pub(super) fn run(database: &Arc<Database>) -> Result<(), LedgerError> {
    let began = Instant::now();
    Session::new(database, began + MAX_WAIT)?
        .with(|it| patiently(began + MAX_WAIT, || Ok(it.execute_batch("VACUUM")?)))?;

    // The new pages are in the write-ahead log, behind old ones, and the file itself is as it was. Another connection
    // may be copying them already, which takes about as long as writing them did.
    let mut patience = MAX_WAIT + began.elapsed();
    // The connection is given back between tries, for this process's own hooks.
    while !Session::new(database, Instant::now() + MAX_WAIT)?.with(empty_wal)? {
        // Only the pauses count, since a try may itself spend long on copying.
        patience = patience.checked_sub(PAUSE).ok_or_else(|| {
            let message = format!(
                "the ledger `{}` is being read by another program, such as a backup, whose view keeps old values in it",
                database.path.display()
            );
            LedgerError::new(LedgerErrorKind::Unavailable, message)
        })?;
        std::thread::sleep(PAUSE);
    }
    // A power cut must not give the log its old length back.
    database.wal.sync_all().map_err(|error| describe(&database.path, error.into()))
}

/// False if another connection is in the way. The passive checkpoint does the copying, while writers go on.
fn empty_wal(connection: &Connection) -> Result<bool, Fault> {
    let is_blocked = |pragma| match connection.query_row(pragma, [], |row| row.get(0)).map_err(Fault::from) {
        Err(Fault::Locked) => Ok(true),
        ended => ended,
    };
    Ok(!is_blocked("PRAGMA wal_checkpoint(PASSIVE)")? && !is_blocked("PRAGMA wal_checkpoint(TRUNCATE)")?)
}
