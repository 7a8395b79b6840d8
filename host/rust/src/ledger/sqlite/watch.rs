//! Notices when a ledger's files are changed behind SQLite's back.
//!
//! SQLite goes on with the descriptors and the pages that it holds. So a host would keep writing to a deleted log that
//! no other process reads, and would not see a halt. Or it would copy its log over a backup that was put in its place.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rusqlite::Connection;

use super::raw::{self, Index};
use super::schema::{self, Fault};
use crate::files::{self, FileId};

pub(super) struct Watch {
    database: Watched,
    wal: Watched,
    index: Watched,
    seen: Option<Seen>,
    /// The highest `seq` that the audit log has had. Its last entry is never deleted.
    last_seq: i64,
}

struct Watched {
    path: PathBuf,
    id: Option<FileId>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
}

/// The database file at the last look, and the index just before that.
#[derive(Clone, Copy)]
struct Seen {
    index: Index,
    stamp: Stamp,
    header: raw::Header,
}

/// One of the files that SQLite keeps beside a database.
pub(super) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

impl Watched {
    fn new(path: PathBuf) -> io::Result<Self> {
        Ok(Self { id: files::id_of(&path.metadata()?), path })
    }

    /// Gives nothing if the path no longer leads to the same file.
    fn stamp(&self) -> io::Result<Option<Stamp>> {
        match self.path.metadata() {
            Ok(now) if files::id_of(&now) != self.id => Ok(None),
            Ok(now) => Ok(Some(Stamp { length: now.len(), modified: now.modified().ok() })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Watch {
    /// `named` may be a link to `real`.
    pub(super) fn new(named: &Path, real: &Path, connection: &Connection) -> Result<Self, Fault> {
        let [database, wal, index] = [named.to_owned(), beside(real, "-wal"), beside(real, "-shm")].map(Watched::new);
        let mut watch = Self { database: database?, wal: wal?, index: index?, seen: None, last_seq: 0 };
        watch.check_files(connection).map(|()| watch)
    }

    /// Call this outside a transaction. Unless the database file has changed, it costs three system calls.
    pub(super) fn check_files(&mut self, connection: &Connection) -> Result<(), Fault> {
        let index_file = self.index.stamp()?;
        // The index is mapped into memory, where reading past the file's end would kill the process.
        if index_file.is_some_and(|stamp| stamp.length < raw::INDEX_BYTES as u64) {
            return Err(Fault::Disturbed("its `-shm` file was emptied"));
        }
        let before = Index::read(connection)?;
        let stamp = self.database.stamp()?.ok_or(Fault::Disturbed("it was deleted or replaced"))?;
        let wal = self.wal.stamp()?;
        if stamp.length == 0 {
            return Err(Fault::Disturbed("it was emptied"));
        }
        let header = match self.seen {
            Some(seen) if seen.stamp == stamp => seen.header,
            _ => raw::header(connection)?,
        };
        let after = Index::read(connection)?;

        if let Some(seen) = self.seen.filter(|seen| seen.stamp != stamp) {
            // Only a checkpoint writes to the database file. `touch` changes its time and nothing else.
            if !after.may_have_checkpointed_since(seen.index)
                && (seen.stamp.length, seen.header) != (stamp.length, header)
            {
                return Err(Fault::Disturbed("it was overwritten"));
            }
            self.read_afresh(connection)?;
        }
        let Some(wal) = wal else { return Err(self.rescue_wal(connection)) };
        if before == after && wal.length < after.least_wal_bytes() {
            return Err(Fault::Disturbed("its `-wal` file was emptied"));
        }
        index_file.ok_or(Fault::Disturbed("its `-shm` file was deleted or replaced"))?;
        self.seen = Some(Seen { index: before, stamp, header });
        Ok(())
    }

    /// A copy may have followed the checkpoint, and the pages in memory would hide that it is an older ledger.
    fn read_afresh(&mut self, connection: &Connection) -> Result<(), Fault> {
        connection.execute_batch("PRAGMA shrink_memory")?;
        connection.prepare("SELECT event FROM log WHERE seq <= ? ORDER BY seq DESC")?.exists([self.last_seq])?;
        self.check_log(connection)?;
        schema::check_health(connection)
    }

    /// Refuses a ledger that has gone back in time, as it does when SQLite itself restores a backup into it.
    pub(super) fn check_log(&mut self, connection: &Connection) -> Result<(), Fault> {
        let last: Option<i64> =
            connection.prepare_cached("SELECT max(seq) FROM log")?.query_row([], |row| row.get(0))?;
        if last.unwrap_or(0) < self.last_seq {
            return Err(Fault::Disturbed("an older copy was put in its place"));
        }
        self.last_seq = last.unwrap_or(0);
        Ok(())
    }

    pub(super) fn saw_logged(&mut self, seq: i64) {
        self.last_seq = self.last_seq.max(seq);
    }

    /// The deleted log holds the latest writes, and would vanish with this process. So they are copied into the
    /// database, unless another process has begun a log of its own.
    fn rescue_wal(&self, connection: &Connection) -> Fault {
        let checkpoint =
            |row: &rusqlite::Row| <(bool, i64, i64)>::try_from(row).map(|(busy, all, copied)| !busy && copied == all);
        let is_in_use = self.wal.path.metadata().is_ok_and(|other| other.len() > 0);
        if !is_in_use && connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], checkpoint) == Ok(true) {
            return Fault::WalRescued;
        }
        Fault::Disturbed("its `-wal` file was deleted or replaced")
    }
}
