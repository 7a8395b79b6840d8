//! The durable ledger.
//!
//! SQLite cannot change `synchronous` inside a transaction, and only at a hook's end is it known whether it needs a
//! flush. So every commit is unflushed, and we flush the write-ahead log ourselves, after the write lock is released.
//! That covers every earlier commit of every process: each is in that log, or was flushed by a checkpoint.

mod flush;
mod raw;
mod schema;
mod scrub;
mod watch;

use std::fs::{File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};

use self::flush::SharedFlush;
use self::schema::Fault;
use self::watch::Watch;
use super::turns::{MAX_WAIT, Turns};
use super::{Ledger, LedgerError, LedgerErrorKind, LogEntry, Transaction};
use crate::{files, lock};

/// A ledger in a SQLite file, which any number of processes on one machine may share. Clones share a connection.
#[derive(Clone)]
pub struct SqliteLedger(Arc<Database>);

struct Database {
    path: PathBuf,
    watch: Mutex<Watch>,
    connection: Arc<Turns<Connection>>,
    /// Closing any descriptor of a file drops the process's POSIX locks on it. SQLite locks the database and its
    /// index but never the log, so this is the one file that we may open ourselves.
    wal: File,
    flush: SharedFlush,
    /// Once the file is found damaged or newer, nothing more is written to it.
    refusal: OnceLock<LedgerError>,
}

impl SqliteLedger {
    /// `onceguard/ledger.db` in the user's local data folder.
    pub fn default_path() -> Result<PathBuf, LedgerError> {
        dirs::data_local_dir().map(|folder| folder.join("onceguard").join("ledger.db")).ok_or_else(|| {
            LedgerError::new(LedgerErrorKind::Missing, "this user has no data folder, so the ledger needs a path")
        })
    }

    /// Opens a ledger, creating it and its folder for the owner alone if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, LedgerError> {
        let path = path.as_ref();
        create_file(path).map_err(|error| describe(path, error.into()))?;
        Self::connect(path)
    }

    /// Opens a ledger, and fails with [`LedgerErrorKind::Missing`] if there is no such file, or it is empty.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self, LedgerError> {
        let path = path.as_ref();
        if path.try_exists().is_ok_and(|exists| !exists) || is_empty_file(path) {
            let message = format!("there is no ledger at `{}`", path.display());
            return Err(LedgerError::new(LedgerErrorKind::Missing, message));
        }
        Self::connect(path)
    }

    fn connect(path: &Path) -> Result<Self, LedgerError> {
        Ok(Self(Arc::new(Database::open(path).map_err(|fault| describe(path, fault))?)))
    }

    /// The file's absolute path.
    pub fn path(&self) -> &Path {
        &self.0.path
    }
}

fn create_file(path: &Path) -> io::Result<()> {
    // No other thread may lock the new file before our descriptor is closed. See `Database::wal`.
    let _alone = lock(&OPENING);
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    if missing == 0 {
        // An empty file, as `touch` or `mktemp` leaves it, is about to become a new ledger.
        return if is_empty_file(&path) { files::make_private(&path) } else { Ok(()) };
    }
    path.parent().map_or(Ok(()), files::create_private_folder)?;
    drop(files::private_file().create(true).open(&path)?);
    for folder in path.ancestors().skip(1).take(missing) {
        // Not every system can flush a folder.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
    }
    Ok(())
}

fn is_empty_file(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0)
}

static OPENING: Mutex<()> = Mutex::new(());

fn describe(path: &Path, fault: Fault) -> LedgerError {
    let kind = match fault {
        Fault::Foreign | Fault::Newer(_) | Fault::Damaged(_) | Fault::Disturbed(_) | Fault::WalRescued => {
            LedgerErrorKind::Refused
        }
        Fault::Sqlite(_) | Fault::Io(_) | Fault::Locked => LedgerErrorKind::Unavailable,
    };
    LedgerError::new(kind, format!("the ledger `{}` {fault}", path.display()))
}

/// Tries again while another process holds a lock. SQLite's own handler is skipped in some cases, such as a change of
/// journal mode, and it sleeps for so long that a busy neighbour starves it.
fn patiently<T>(deadline: Instant, mut attempt: impl FnMut() -> Result<T, Fault>) -> Result<T, Fault> {
    let mut pause = Duration::from_micros(50);
    loop {
        match attempt() {
            Err(Fault::Locked) if Instant::now() < deadline => std::thread::sleep(pause),
            ended => return ended,
        }
        pause = (pause * 2).min(Duration::from_millis(2));
    }
}

fn execute(connection: &Connection, sql: &str, parameters: impl rusqlite::Params) -> Result<(), Fault> {
    connection.prepare_cached(sql)?.execute(parameters)?;
    Ok(())
}

/// Closing the last connection copies the log into the file, which a refused ledger must be spared.
fn leave_untouched_on_close(connection: &Connection, untouched: bool) -> rusqlite::Result<bool> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, untouched)
}

impl Database {
    fn open(given: &Path) -> Result<Self, Fault> {
        // SQLite keeps the log beside the real file, not beside a link to it.
        let real = given.canonicalize()?;
        match real.metadata()? {
            metadata if !metadata.is_file() => return Err(io::Error::other("it is not a file").into()),
            // SQLite would take a file of one byte for an empty one.
            metadata if metadata.len() == 1 => return Err(Fault::Damaged("it is one byte long".to_owned())),
            _ => drop(lock(&OPENING)),
        }
        let (path, wal_path) = (std::path::absolute(given)?, watch::beside(&real, "-wal"));
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(&real, flags)?;
        connection.busy_timeout(Duration::ZERO)?;
        leave_untouched_on_close(&connection, wal_path.exists())?;
        patiently(Instant::now() + MAX_WAIT, || {
            let exists = schema::exists(&connection)?;
            if exists {
                schema::check_health(&connection)?;
            }
            // A hook changes many pages, and each checkpoint costs flushes of its own, so checkpoints are made rare.
            connection.execute_batch("PRAGMA wal_autocheckpoint = 4000")?;
            let mode: String = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
            if mode != "wal" {
                return Err(io::Error::other("its file system does not support a write-ahead log").into());
            }
            connection.execute_batch(
                "PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON; PRAGMA journal_size_limit = 33554432",
            )?;
            // The read also opens the log, which then stays the same file for as long as we are connected.
            if exists { schema::exists(&connection).map(drop) } else { schema::create(&mut connection) }
        })?;
        leave_untouched_on_close(&connection, false)?;
        Ok(Self {
            watch: Mutex::new(Watch::new(&path, &real, &connection)?),
            path,
            wal: OpenOptions::new().write(true).open(wal_path)?,
            connection: Turns::new(connection),
            flush: SharedFlush::default(),
            refusal: OnceLock::new(),
        })
    }

    fn flush(self: &Arc<Self>) -> io::Result<()> {
        self.flush.wait(|after_failure| {
            if !after_failure {
                return self.wal.sync_data();
            }
            // The system may have marked pages clean that it failed to write, so a second flush would prove nothing.
            // A checkpoint writes them all again.
            let checkpoint = Session::new(self, Instant::now() + MAX_WAIT).and_then(|session| {
                session.with(|connection| {
                    let blocked = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
                    if blocked { Err(Fault::Locked) } else { Ok(()) }
                })
            });
            checkpoint.map_err(io::Error::other)
        })
    }
}

impl Drop for Database {
    /// An idle host has not looked at the files, and its last checkpoint would ruin a backup that was copied there.
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take(Instant::now())
            && self.refusal.get().is_none()
            && lock(&self.watch).check_files(&connection).is_err()
        {
            let _ = leave_untouched_on_close(&connection, true);
        }
    }
}

impl SqliteLedger {
    fn begin_session(&self) -> Result<Session, LedgerError> {
        let deadline = Instant::now() + MAX_WAIT;
        let session = Session::new(&self.0, deadline)?;
        session.with(|connection| {
            patiently(deadline, || execute(connection, "BEGIN IMMEDIATE", []))?;
            // A newer onceguard may have upgraded the file since we opened it.
            schema::check_version(connection.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))?)?;
            lock(&self.0.watch).check_log(connection)
        })?;
        Ok(session)
    }
}

impl Ledger for SqliteLedger {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        Ok(Box::new(self.begin_session()?))
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        let deadline = Instant::now() + MAX_WAIT;
        let after = i64::try_from(after).unwrap_or(i64::MAX);
        Session::new(&self.0, deadline)?.with(|connection| {
            patiently(deadline, || {
                let mut query = connection.prepare_cached("SELECT seq, event FROM log WHERE seq > ? ORDER BY seq")?;
                let entry = |row: &rusqlite::Row| Ok(LogEntry::new(row.get::<_, i64>(0)?.unsigned_abs(), row.get(1)?));
                Ok(query.query_map([after], entry)?.take(limit as usize).collect::<Result<_, _>>()?)
            })
        })
    }

    fn trim_log(&self, through: u64) -> Result<(), LedgerError> {
        let session = self.begin_session()?;
        let delete = "DELETE FROM log WHERE seq <= min(?, (SELECT max(seq) FROM log) - 1)";
        session.with(|connection| execute(connection, delete, [i64::try_from(through).unwrap_or(i64::MAX)]))?;
        Box::new(session).commit(false)
    }

    fn rewrite_log(&self, entries: &[LogEntry]) -> Result<(), LedgerError> {
        let session = self.begin_session()?;
        for LogEntry { seq, event } in entries {
            let parameters = params![event, i64::try_from(*seq).unwrap_or(i64::MAX)];
            session.with(|connection| execute(connection, "UPDATE log SET event = ? WHERE seq = ?", parameters))?;
        }
        Box::new(session).commit(!entries.is_empty())
    }

    fn scrub(&self) -> Result<(), LedgerError> {
        // For its checks, since `VACUUM` cannot run inside a transaction.
        drop(self.begin_session()?);
        scrub::run(&self.0)
    }

    fn size(&self) -> Result<u64, LedgerError> {
        self.begin_session()?.with(schema::size)
    }

    fn location(&self) -> Option<String> {
        Some(self.path().display().to_string())
    }

    fn is_serial(&self) -> bool {
        true
    }
}

impl std::fmt::Debug for SqliteLedger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SqliteLedger").field(&self.path()).finish()
    }
}

/// One thread's turn at the connection. Dropping it rolls back what is not committed.
struct Session {
    database: Arc<Database>,
    connection: Option<Connection>,
    /// The `seq` of the last entry that it has logged, or 0.
    logged: i64,
}

impl Session {
    fn new(database: &Arc<Database>, deadline: Instant) -> Result<Self, LedgerError> {
        let session = Self { database: database.clone(), connection: database.connection.take(deadline), logged: 0 };
        database.refusal.get().cloned().map_or(Ok(()), Err)?;
        session.with(|connection| patiently(deadline, || lock(&database.watch).check_files(connection)))?;
        Ok(session)
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, LedgerError> {
        let connection = self.connection.as_ref().ok_or_else(|| describe(&self.database.path, Fault::Locked))?;
        work(connection).map_err(|fault| {
            let error = describe(&self.database.path, fault);
            if error.kind() == LedgerErrorKind::Refused {
                let _ = leave_untouched_on_close(connection, true);
                let _ = self.database.refusal.set(error.clone());
            }
            error
        })
    }
}

impl Transaction for Session {
    fn get(&mut self, key: &str) -> Result<Option<String>, LedgerError> {
        self.with(|connection| {
            let mut query = connection.prepare_cached("SELECT value FROM kv WHERE key = ?")?;
            Ok(query.query_row([key], |row| row.get(0)).optional()?)
        })
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        // One lower bound, so that the index is entered at the right place however many rows come before it.
        // Keys are printable ASCII, so the least key after `after` is that with a space added.
        let start = after.filter(|after| *after >= prefix).map_or_else(|| prefix.to_owned(), |key| format!("{key} "));
        self.with(|connection| {
            let mut query =
                connection.prepare_cached("SELECT key, value FROM kv WHERE key >= ? AND key < ? ORDER BY key")?;
            let rows = query.query_map([start, format!("{prefix}\x7f")], |row| row.try_into())?;
            Ok(rows.take(limit as usize).collect::<Result<_, _>>()?)
        })
    }

    fn put(&mut self, key: &str, value: Option<&str>) -> Result<(), LedgerError> {
        let upsert = "INSERT INTO kv (key, value) VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value";
        self.with(|connection| match value {
            Some(value) => execute(connection, upsert, params![key, value]),
            None => execute(connection, "DELETE FROM kv WHERE key = ?", [key]),
        })
    }

    fn log(&mut self, event: &str) -> Result<(), LedgerError> {
        self.logged =
            self.with(|it| Ok(it.prepare_cached("INSERT INTO log (event) VALUES (?)")?.insert([event])?))?;
        Ok(())
    }

    fn commit(self: Box<Self>, flush: bool) -> Result<(), LedgerError> {
        self.with(|connection| execute(connection, "COMMIT", []))?;
        let database = self.database.clone();
        lock(&database.watch).saw_logged(self.logged);
        drop(self);
        if !flush {
            return Ok(());
        }
        database.flush().map_err(|error| {
            let message = format!("the ledger `{}` could not be flushed: {error}", database.path.display());
            LedgerError::new(LedgerErrorKind::InDoubt, message)
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            if !connection.is_autocommit() {
                // If this fails, so does the next `BEGIN`, and its session tries again.
                let _ = execute(&connection, "ROLLBACK", []);
            }
            self.database.connection.give_back(connection);
        }
    }
}
