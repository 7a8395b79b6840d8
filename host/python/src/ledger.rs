//! The ledgers. A file is let go of before a fork, which no SQLite connection may cross; PostgreSQL sees to itself.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use onceguard::{LedgerError, LogEntry, MemoryLedger, PostgresLedger, SqliteLedger, Transaction};
use pyo3::prelude::*;

use crate::rehearsal::Rehearsable;
use crate::{failure, lock};

#[pyclass(frozen, module = "onceguard._native")]
pub struct Ledger {
    pub shared: Arc<dyn onceguard::Ledger>,
    file: Option<Arc<Reopening>>,
}

#[pymethods]
impl Ledger {
    #[staticmethod]
    fn in_memory() -> Self {
        Self { shared: Arc::new(Rehearsable(MemoryLedger::new())), file: None }
    }

    #[staticmethod]
    fn open(py: Python<'_>, path: Option<PathBuf>) -> PyResult<Self> {
        if let Some(url) = path.as_ref().map(|path| path.to_string_lossy()).filter(|it| PostgresLedger::is_url(it)) {
            let ledger = py.detach(|| PostgresLedger::open(&url)).map_err(|error| failure(error.into()))?;
            return Ok(Self { shared: Arc::new(Rehearsable(ledger)), file: None });
        }
        let opened = py.detach(|| SqliteLedger::open(path.map_or_else(SqliteLedger::default_path, Ok)?));
        let ledger = opened.map_err(|error| failure(error.into()))?;
        let (path, location) = (ledger.path().to_owned(), onceguard::Ledger::location(&ledger));
        let file = Arc::new(Reopening { path, location, open: Mutex::new(Some(ledger)) });
        Ok(Self { shared: Arc::new(Rehearsable(file.clone())), file: Some(file) })
    }

    fn disconnect(&self, py: Python<'_>) {
        py.detach(|| self.file.iter().for_each(|file| *lock(&file.open) = None));
    }

    fn read_log(&self, py: Python<'_>, after: u64, limit: u32) -> PyResult<Vec<(u64, String)>> {
        let entries = py.detach(|| self.shared.read_log(after, limit)).map_err(|error| failure(error.into()))?;
        Ok(entries.into_iter().map(|entry| (entry.seq, entry.event)).collect())
    }
}

struct Reopening {
    path: PathBuf,
    location: Option<String>,
    open: Mutex<Option<SqliteLedger>>,
}

impl Reopening {
    fn connected(&self) -> Result<SqliteLedger, LedgerError> {
        let mut open = lock(&self.open);
        let ledger = open.take().map_or_else(|| SqliteLedger::open_existing(&self.path), Ok)?;
        Ok(open.insert(ledger).clone())
    }
}

impl onceguard::Ledger for Reopening {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        self.connected()?.begin()
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        self.connected()?.read_log(after, limit)
    }

    fn location(&self) -> Option<String> {
        self.location.clone()
    }

    fn is_serial(&self) -> bool {
        true
    }
}
