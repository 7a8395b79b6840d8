use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use super::turns::{MAX_WAIT, Turns};
use super::{Ledger, LedgerError, LedgerErrorKind, LogEntry, Transaction};

/// A ledger that lasts as long as the process, for tests and simulations. Clones share their contents.
#[derive(Clone)]
pub struct MemoryLedger(Arc<Turns<Contents>>);

#[derive(Default)]
struct Contents {
    rows: BTreeMap<String, String>,
    log: Vec<LogEntry>,
}

impl Contents {
    fn replace(&mut self, key: &str, value: Option<String>) -> Option<String> {
        match value {
            Some(value) => self.rows.insert(key.to_owned(), value),
            None => self.rows.remove(key),
        }
    }
}

impl MemoryLedger {
    /// An empty ledger.
    pub fn new() -> Self {
        Self(Turns::new(Contents::default()))
    }

    fn take_turn(&self) -> Result<MemoryTransaction, LedgerError> {
        let contents = self.0.take(Instant::now() + MAX_WAIT);
        let contents =
            contents.ok_or_else(|| LedgerError::new(LedgerErrorKind::Unavailable, "the ledger is locked"))?;
        Ok(MemoryTransaction { home: self.0.clone(), logged: contents.log.len(), contents, undo: Vec::new() })
    }
}

impl Default for MemoryLedger {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for MemoryLedger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("MemoryLedger")
    }
}

impl Ledger for MemoryLedger {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        Ok(Box::new(self.take_turn()?))
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        let turn = self.take_turn()?;
        let log = &turn.contents.log;
        Ok(log.iter().skip(log.partition_point(|entry| entry.seq <= after)).take(limit as usize).cloned().collect())
    }

    fn trim_log(&self, through: u64) -> Result<(), LedgerError> {
        let mut turn = self.take_turn()?;
        let log = &mut turn.contents.log;
        log.drain(..log.partition_point(|entry| entry.seq <= through).min(log.len().saturating_sub(1)));
        Ok(())
    }

    fn rewrite_log(&self, entries: &[LogEntry]) -> Result<(), LedgerError> {
        let mut turn = self.take_turn()?;
        let log = &mut turn.contents.log;
        for entry in entries {
            if let Some(old) = log.binary_search_by_key(&entry.seq, |old| old.seq).ok().and_then(|at| log.get_mut(at)) {
                *old = entry.clone();
            }
        }
        Ok(())
    }

    /// It has no storage.
    fn scrub(&self) -> Result<(), LedgerError> {
        Ok(())
    }

    fn size(&self) -> Result<u64, LedgerError> {
        Ok(0)
    }

    fn may_block(&self) -> bool {
        false
    }
}

/// Changes the contents in place, and undoes what is not committed.
struct MemoryTransaction {
    home: Arc<Turns<Contents>>,
    contents: Contents,
    undo: Vec<(String, Option<String>)>,
    logged: usize,
}

impl Transaction for MemoryTransaction {
    fn get(&mut self, key: &str) -> Result<Option<String>, LedgerError> {
        Ok(self.contents.rows.get(key).cloned())
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        let start = after.filter(|after| *after >= prefix).map_or(Bound::Included(prefix), Bound::Excluded);
        let rows = self.contents.rows.range::<str, _>((start, Bound::Unbounded));
        let rows = rows.take_while(|(key, _)| key.starts_with(prefix)).take(limit as usize);
        Ok(rows.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn put(&mut self, key: &str, value: Option<&str>) -> Result<(), LedgerError> {
        self.undo.push((key.to_owned(), self.contents.replace(key, value.map(str::to_owned))));
        Ok(())
    }

    fn log(&mut self, event: &str) -> Result<(), LedgerError> {
        let seq = self.contents.log.last().map_or(1, |last| last.seq + 1);
        self.contents.log.push(LogEntry::new(seq, event.to_owned()));
        Ok(())
    }

    fn commit(mut self: Box<Self>, _flush: bool) -> Result<(), LedgerError> {
        self.undo.clear();
        self.logged = self.contents.log.len();
        Ok(())
    }
}

impl Drop for MemoryTransaction {
    fn drop(&mut self) {
        for (key, value) in self.undo.drain(..).rev() {
            self.contents.replace(&key, value);
        }
        self.contents.log.truncate(self.logged);
        self.home.give_back(std::mem::take(&mut self.contents));
    }
}
