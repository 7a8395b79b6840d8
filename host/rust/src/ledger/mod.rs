//! Where the guard keeps what it knows: ordered keys with text values, and an audit log.

mod memory;
mod postgres;
mod sqlite;
mod turns;

use std::fmt;
use std::sync::Arc;

pub use memory::MemoryLedger;
pub use postgres::PostgresLedger;
pub use sqlite::SqliteLedger;

/// A store for the guard. Every method may block, for a bounded time.
pub trait Ledger: Send + Sync + 'static {
    /// Begins a serializable transaction. Dropping it discards its writes.
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError>;

    /// Up to `limit` entries of the audit log, oldest first, whose `seq` is above `after`. Start from 0.
    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError>;

    /// Deletes the audit log's entries up to and including this `seq`, but never its last, which `seq` counts on from.
    fn trim_log(&self, _through: u64) -> Result<(), LedgerError> {
        Err(LedgerError::new(LedgerErrorKind::Unavailable, "this ledger cannot trim its audit log"))
    }

    /// Gives these entries of the audit log their new text, durably. Each keeps its `seq`, and one that is gone is
    /// skipped. A ledger that has this must give a short page from `read_log` only at the log's end.
    fn rewrite_log(&self, _entries: &[LogEntry]) -> Result<(), LedgerError> {
        Err(LedgerError::new(LedgerErrorKind::Unavailable, "this ledger cannot erase: it cannot rewrite its audit log"))
    }

    /// Removes every value that was deleted or replaced from the ledger's storage, and fails if it cannot be sure of
    /// that. Unlike the other methods it may block, and hold up writers, for a time that grows with `size`.
    fn scrub(&self) -> Result<(), LedgerError> {
        Err(LedgerError::new(LedgerErrorKind::Unavailable, "this ledger cannot remove old values from its storage"))
    }

    /// About how many bytes `scrub` has to rewrite.
    fn size(&self) -> Result<u64, LedgerError> {
        Err(LedgerError::new(LedgerErrorKind::Unavailable, "this ledger cannot tell its size"))
    }

    /// What a person types after `--ledger` to reach this ledger. It appears in notices, so it holds no password.
    fn location(&self) -> Option<String> {
        None
    }

    /// The time, if the ledger keeps one clock for all its hosts. This must not block: keep an offset.
    fn now(&self) -> Option<u64> {
        None
    }

    /// Whether a transaction may wait for a disk or a network. If so, the driver runs hooks through
    /// [`Runtime::unblock`](crate::Runtime::unblock).
    fn may_block(&self) -> bool {
        true
    }

    /// Whether its transactions run one at a time. If so, the driver lets hooks that are waiting share one.
    fn is_serial(&self) -> bool {
        false
    }
}

/// One hook's view of a ledger. Reads see its own writes. After an error it is dropped.
pub trait Transaction: Send {
    fn get(&mut self, key: &str) -> Result<Option<String>, LedgerError>;

    /// Up to `limit` rows whose keys start with `prefix` and sort after the whole key `after`, in byte order.
    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<(String, String)>, LedgerError>;

    /// No value deletes the key.
    fn put(&mut self, key: &str, value: Option<&str>) -> Result<(), LedgerError>;

    /// Appends one JSON object to the audit log.
    fn log(&mut self, event: &str) -> Result<(), LedgerError>;

    /// For a ledger whose reads are slow: from now on a read may give a guess. It is not promised.
    #[doc(hidden)]
    fn start_guessing(&mut self) {}

    /// Stops guessing, and fetches all that was guessed. If a guess was wrong this discards the writes and gives false,
    /// and the hook is to be run again in this same transaction. It is not promised.
    #[doc(hidden)]
    fn check_guesses(&mut self) -> Result<bool, LedgerError> {
        Ok(true)
    }

    /// With `flush`, this transaction and every earlier one survive a power cut, even if this one wrote nothing.
    fn commit(self: Box<Self>, flush: bool) -> Result<(), LedgerError>;
}

impl<L: Ledger + ?Sized> Ledger for Arc<L> {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        (**self).begin()
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        (**self).read_log(after, limit)
    }

    fn trim_log(&self, through: u64) -> Result<(), LedgerError> {
        (**self).trim_log(through)
    }

    fn rewrite_log(&self, entries: &[LogEntry]) -> Result<(), LedgerError> {
        (**self).rewrite_log(entries)
    }

    fn scrub(&self) -> Result<(), LedgerError> {
        (**self).scrub()
    }

    fn size(&self) -> Result<u64, LedgerError> {
        (**self).size()
    }

    fn location(&self) -> Option<String> {
        (**self).location()
    }

    fn now(&self) -> Option<u64> {
        (**self).now()
    }

    fn may_block(&self) -> bool {
        (**self).may_block()
    }

    fn is_serial(&self) -> bool {
        (**self).is_serial()
    }
}

/// One entry of the audit log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// Rises from 1, perhaps with gaps.
    pub seq: u64,
    /// A JSON object.
    pub event: String,
}

impl LogEntry {
    pub fn new(seq: u64, event: String) -> Self {
        Self { seq, event }
    }
}

/// What a ledger's failure means for the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LedgerErrorKind {
    /// Locked, full or out of reach. Nothing was committed.
    Unavailable,
    /// Lost to another transaction. Nothing was committed, and the hook is run again.
    Conflict,
    /// The commit may have happened. The hook is run again.
    InDoubt,
    /// There is no ledger there, and none was to be created.
    Missing,
    /// Newer than this version, damaged, or not a ledger. It was left untouched.
    Refused,
}

/// A ledger's failure.
#[derive(Clone, Debug)]
pub struct LedgerError {
    kind: LedgerErrorKind,
    message: String,
}

impl LedgerError {
    /// The message is one line for a person, and holds no password.
    pub fn new(kind: LedgerErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn kind(&self) -> LedgerErrorKind {
        self.kind
    }
}

impl fmt::Display for LedgerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for LedgerError {}
