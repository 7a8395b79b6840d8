//! The ledger of a fleet. docs/internals/formats.md describes its format and how it keeps transactions apart.

mod address;
mod begin;
mod certificate;
mod clock;
mod connection;
mod fault;
mod flush;
mod log;
mod password;
mod pool;
mod recent;
mod schema;
mod scrub;
mod session;
mod snapshot;
mod tls;
mod wire;

use std::sync::Arc;

use self::address::Address;
use self::fault::Fault;
use self::pool::Pool;
use self::session::Session;
use super::{Ledger, LedgerError, LogEntry, Transaction};

/// A ledger in a PostgreSQL database, which hosts on any number of machines may share. Clones share a pool.
///
/// It needs no async runtime, may be used from inside one, and survives a `fork`.
#[derive(Clone)]
pub struct PostgresLedger(Arc<Pool>);

impl PostgresLedger {
    /// Opens the ledger at a `postgres://` URL, creating its tables if need be.
    ///
    /// A server that is out of reach is no error here: writes are refused until it is back. One that answers and
    /// turns us down is.
    pub fn open(url: &str) -> Result<Self, LedgerError> {
        let pool = Pool::new(Address::parse(url)?, true);
        match pool.lend() {
            Ok(_) | Err(Fault::Unreachable(_) | Fault::Silent) => Ok(Self(pool)),
            Err(fault) => Err(pool.describe(fault)),
        }
    }

    /// Opens a ledger that can be reached now, and fails with [`Missing`](super::LedgerErrorKind::Missing) if the
    /// database holds none.
    pub fn open_existing(url: &str) -> Result<Self, LedgerError> {
        let pool = Pool::new(Address::parse(url)?, false);
        pool.lend().map_err(|fault| pool.describe(fault))?;
        Ok(Self(pool))
    }

    /// Whether a person meant this as a database and not as a file. That includes what [`open`](Self::open) refuses, such
    /// as libpq's `keyword=value` form, since a password must never become the name of a file.
    pub fn is_url(text: &str) -> bool {
        address::is_url(text)
    }

    /// The [`location`](Ledger::location) of the ledger at this URL, which has no password. Nothing is connected to.
    pub fn location_of(url: &str) -> Result<String, LedgerError> {
        Ok(Address::parse(url)?.location)
    }
}

impl Ledger for PostgresLedger {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        Ok(Box::new(Session::new(&self.0)))
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        log::read(&self.0, after, limit).map_err(|fault| self.0.describe(fault))
    }

    fn trim_log(&self, through: u64) -> Result<(), LedgerError> {
        log::trim(&self.0, through).map_err(|fault| self.0.describe(fault))
    }

    fn rewrite_log(&self, entries: &[LogEntry]) -> Result<(), LedgerError> {
        log::rewrite(&self.0, entries).map_err(|fault| self.0.describe(fault))
    }

    fn scrub(&self) -> Result<(), LedgerError> {
        scrub::run(&self.0).map_err(|fault| self.0.describe(fault))
    }

    fn size(&self) -> Result<u64, LedgerError> {
        scrub::size(&self.0).map_err(|fault| self.0.describe(fault))
    }

    fn location(&self) -> Option<String> {
        Some(self.0.address.location.clone())
    }

    fn now(&self) -> Option<u64> {
        self.0.clock.now()
    }
}

impl std::fmt::Debug for PostgresLedger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PostgresLedger").field(&self.0.address.location).finish()
    }
}
