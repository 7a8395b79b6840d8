//! The ledgers. A file is let go of before a fork, which no SQLite connection may cross; PostgreSQL sees to itself.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use onceguard::{LedgerError, LedgerErrorKind, LogEntry, MemoryLedger, PostgresLedger, SqliteLedger, Transaction};
use pyo3::prelude::*;

use crate::{failure, lock};

#[pyclass(frozen, module = "onceguard._native")]
pub struct Ledger(pub Arc<Closable>);

#[pymethods]
impl Ledger {
    #[staticmethod]
    fn in_memory() -> Self {
        Self::of(MemoryLedger::new(), None)
    }

    #[staticmethod]
    fn open(py: Python<'_>, path: Option<PathBuf>) -> PyResult<Self> {
        let url = path.as_ref().map(|path| path.to_string_lossy()).filter(|it| PostgresLedger::is_url(it));
        let open = || match url {
            Some(url) => Ok(Self::of(PostgresLedger::open(&url)?, None)),
            None => {
                let ledger = SqliteLedger::open(path.clone().map_or_else(SqliteLedger::default_path, Ok)?)?;
                let file = ledger.path().to_owned();
                Ok(Self::of(ledger, Some(file)))
            }
        };
        py.detach(open).map_err(failure)
    }

    fn disconnect(&self, py: Python<'_>) {
        py.detach(|| {
            let mut connection = lock(&self.0.connection);
            if let (Connection::Open(_), Some(file)) = (&*connection, &self.0.file) {
                *connection = Connection::ToReopen(file.clone());
            }
        });
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| *lock(&self.0.connection) = Connection::Closed);
    }

    fn read_log(&self, py: Python<'_>, after: u64, limit: u32) -> PyResult<Vec<(u64, String)>> {
        let entries = py.detach(|| self.0.connected()?.read_log(after, limit));
        Ok(entries.map_err(|error| failure(error.into()))?.into_iter().map(|entry| (entry.seq, entry.event)).collect())
    }
}

impl Ledger {
    fn of(ledger: impl onceguard::Ledger, file: Option<PathBuf>) -> Self {
        let (location, is_serial) = (ledger.location(), ledger.is_serial());
        Self(Arc::new(Closable {
            connection: Mutex::new(Connection::Open(Arc::new(ledger))),
            file,
            location,
            is_serial,
        }))
    }
}

/// Lets go of a ledger while guards still refer to it. A transaction that is under way ends first.
pub struct Closable {
    connection: Mutex<Connection>,
    file: Option<PathBuf>,
    location: Option<String>,
    is_serial: bool,
}

enum Connection {
    Open(Arc<dyn onceguard::Ledger>),
    ToReopen(PathBuf),
    Closed,
}

impl Closable {
    fn connected(&self) -> Result<Arc<dyn onceguard::Ledger>, LedgerError> {
        let mut connection = lock(&self.connection);
        let ledger: Arc<dyn onceguard::Ledger> = match &*connection {
            Connection::Open(ledger) => return Ok(ledger.clone()),
            Connection::ToReopen(file) => Arc::new(SqliteLedger::open_existing(file)?),
            Connection::Closed => return Err(LedgerError::new(LedgerErrorKind::Refused, "the ledger is closed")),
        };
        *connection = Connection::Open(ledger.clone());
        Ok(ledger)
    }
}

impl onceguard::Ledger for Closable {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        self.connected()?.begin()
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        self.connected()?.read_log(after, limit)
    }

    fn location(&self) -> Option<String> {
        self.location.clone()
    }

    /// A file keeps no clock, and is not opened again just to ask.
    fn now(&self) -> Option<u64> {
        if self.file.is_some() { None } else { self.connected().ok()?.now() }
    }

    fn is_serial(&self) -> bool {
        self.is_serial
    }
}
