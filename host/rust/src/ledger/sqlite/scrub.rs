//! Rids the files of values that were deleted or replaced.
//!
//! `secure_delete` would not do: it leaves what was freed without it, by any host and at any time, and the copies that
//! stay behind in a page whose rows have moved. Only a file that is built anew has none.

use std::sync::Arc;
use std::time::Instant;

use rusqlite::Connection;

use super::schema::Fault;
use super::{Database, MAX_WAIT, Session, describe, patiently};
use crate::{LedgerError, LedgerErrorKind};

/// Each step is atomic, so it may be interrupted anywhere.
pub(super) fn run(database: &Arc<Database>) -> Result<(), LedgerError> {
    let deadline = Instant::now() + MAX_WAIT;
    Session::new(database, deadline)?.with(|it| patiently(deadline, || Ok(it.execute_batch("VACUUM")?)))?;

    // The new pages are in the write-ahead log, behind old ones, and the file itself is as it was.
    let deadline = Instant::now() + MAX_WAIT;
    let mut is_emptied = false;
    while !is_emptied {
        if Instant::now() > deadline {
            let message = format!(
                "the ledger `{}` is being read by another program, such as a backup, whose view keeps old values in it",
                database.path.display()
            );
            return Err(LedgerError::new(LedgerErrorKind::Unavailable, message));
        }
        // The connection is given back between tries, for this process's own hooks.
        is_emptied = Session::new(database, Instant::now() + MAX_WAIT)?.with(empty_wal)?;
        std::thread::sleep(std::time::Duration::from_millis(1));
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
