//! The SQLite file's format, and the checks that come before any write to it.

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

/// "once" in ASCII.
const APPLICATION_ID: i64 = 0x6F6E_6365;
const VERSION: i64 = 1;
const TABLES: &str = "
    CREATE TABLE kv (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE TABLE log (seq INTEGER PRIMARY KEY, event TEXT NOT NULL) STRICT;";
/// A ledger of up to this size is checked whole when it is opened. A larger one would slow every start.
const MAX_CHECKED_BYTES: u64 = 1 << 20;

/// Why a file cannot be used, before its name is added.
pub(super) enum Fault {
    Sqlite(rusqlite::Error),
    Io(std::io::Error),
    Locked,
    Foreign,
    Newer(i64),
    Damaged(String),
    /// This was done to its files while it was open.
    Disturbed(&'static str),
    /// Its log was deleted while it was open, and we have saved what that held.
    WalRescued,
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Sqlite(error),
        }
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::SystemIoFailure) => {
                write!(f, "cannot be used: {error}{}", crate::limits::file_size_hint())
            }
            Self::Sqlite(error) => write!(f, "cannot be used: {error}"),
            Self::Io(error) => write!(f, "cannot be used: {error}"),
            Self::Locked => write!(f, "stayed locked for {} seconds", super::MAX_WAIT.as_secs()),
            Self::Foreign => f.write_str("is another program's database, and was left untouched"),
            Self::Newer(version) => write!(
                f,
                "has format {version}, newer than this onceguard's {VERSION}, and was left untouched; upgrade onceguard"
            ),
            Self::Damaged(reason) => write!(f, "is damaged or is not a ledger ({reason}), and was left untouched"),
            Self::Disturbed(what) => write!(
                f,
                "takes no more writes, since {what} while this process had it open; it may have lost its latest \
                 writes, so stop every host and see \"Restoring a backup\" in the ledger's manual"
            ),
            Self::WalRescued => f.write_str(
                "takes no more writes, since its `-wal` file was deleted while this process had it open; what that \
                 held was saved, so stop every host and then start them again",
            ),
        }
    }
}

/// True for a ledger of our version, false for an empty database. Only reads.
pub(super) fn exists(connection: &Connection) -> Result<bool, Fault> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    match connection.query_row(query, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(false),
        (APPLICATION_ID, version, _) => check_version(version).map(|()| true),
        _ => Err(Fault::Foreign),
    }
}

pub(super) fn check_version(version: i64) -> Result<(), Fault> {
    match version {
        VERSION => Ok(()),
        ..VERSION => Err(Fault::Damaged(format!("there is no format {version}"))),
        _ => Err(Fault::Newer(version)),
    }
}

/// Looks for damage in a bounded time. Only reads.
pub(super) fn check_health(connection: &Connection) -> Result<(), Fault> {
    for probe in ["SELECT key, value FROM kv LIMIT 1", "SELECT seq, event FROM log ORDER BY seq DESC LIMIT 1"] {
        match connection.prepare(probe).and_then(|mut probe| probe.exists([])).map_err(Fault::from) {
            Err(Fault::Sqlite(error)) => return Err(Fault::Damaged(error.to_string())),
            other => other?,
        };
    }
    if size(connection)? <= MAX_CHECKED_BYTES {
        let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Fault::Damaged(verdict.lines().last().unwrap_or_default().to_owned()));
        }
    }
    Ok(())
}

pub(super) fn size(connection: &Connection) -> Result<u64, Fault> {
    let query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    Ok(connection.query_row(query, [], |row| row.get::<_, i64>(0))?.unsigned_abs())
}

/// Makes an empty database a ledger, unless another process just did.
pub(super) fn create(connection: &mut Connection) -> Result<(), Fault> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if !exists(&transaction)? {
        transaction.execute_batch(TABLES)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", VERSION)?;
    }
    Ok(transaction.commit()?)
}
