//! Lets one configured guard serve many episodes, each on a ledger of its own.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use onceguard::{Ledger, LedgerError, LogEntry, MemoryLedger, Transaction};

use crate::lock;

#[derive(Clone, Default)]
pub struct Slot(Arc<Mutex<MemoryLedger>>);

impl Slot {
    pub fn insert(&self, ledger: MemoryLedger) {
        *lock(&self.0) = ledger;
    }

    pub fn ledger(&self) -> MemoryLedger {
        lock(&self.0).clone()
    }
}

impl Ledger for Slot {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        lock(&self.0).begin()
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        lock(&self.0).read_log(after, limit)
    }

    fn may_block(&self) -> bool {
        false
    }
}

/// The rows only. Nothing in an episode reads the log.
pub fn copy_of(ledger: &MemoryLedger) -> Result<MemoryLedger> {
    let copy = MemoryLedger::new();
    let mut into = copy.begin()?;
    for (key, value) in ledger.begin()?.scan("", None, u32::MAX)? {
        into.put(&key, Some(&value))?;
    }
    into.commit(false)?;
    Ok(copy)
}
