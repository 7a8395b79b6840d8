//! A ledger that counts its operations, fails those that it is told to, and can lose what was not flushed.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use onceguard::{Ledger, LedgerError, LedgerErrorKind, LogEntry, MemoryLedger, Transaction};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Failure {
    #[default]
    Down,
    Conflict,
    /// A commit happens, unflushed, and reports that it may not have. Other operations just fail.
    DoubtfulButKept,
    DoubtfulAndLost,
}

#[derive(Clone, Default)]
pub struct Faulty {
    inner: MemoryLedger,
    plan: Arc<Mutex<Plan>>,
}

#[derive(Default)]
pub struct Plan {
    pub operations: usize,
    pub commits: usize,
    pub flushes: usize,
    pub failing: Range<usize>,
    pub failure: Failure,
    /// Commits go through, and every flush fails.
    pub cannot_flush: bool,
    /// Runs at each commit.
    pub on_commit: Option<Box<dyn Fn() + Send>>,
    committed: Vec<(String, Option<String>)>,
    flushed: usize,
}

impl Plan {
    /// How many rows have been put or deleted.
    pub fn stored(&self) -> usize {
        self.committed.len()
    }
}

impl Faulty {
    pub fn plan(&self) -> MutexGuard<'_, Plan> {
        self.plan.lock().unwrap()
    }

    pub fn go_down(&self) {
        self.plan().failing = 0..usize::MAX;
    }

    pub fn come_back(&self) {
        self.plan().failing = 0..0;
    }

    /// What would be left if the power were cut now.
    pub fn after_power_cut(&self) -> MemoryLedger {
        let (ledger, plan) = (MemoryLedger::new(), self.plan());
        let mut transaction = ledger.begin().unwrap();
        for (key, value) in &plan.committed[..plan.flushed] {
            transaction.put(key, value.as_deref()).unwrap();
        }
        transaction.commit(true).unwrap();
        ledger
    }

    fn next_failure(&self) -> Option<Failure> {
        let mut plan = self.plan();
        plan.operations += 1;
        plan.failing.contains(&(plan.operations - 1)).then_some(plan.failure)
    }

    fn operate(&self) -> Result<(), LedgerError> {
        self.next_failure().map_or(Ok(()), |failure| Err(certain(failure)))
    }
}

fn certain(failure: Failure) -> LedgerError {
    let kind = if failure == Failure::Conflict { LedgerErrorKind::Conflict } else { LedgerErrorKind::Unavailable };
    LedgerError::new(kind, "the ledger failed on cue")
}

impl Ledger for Faulty {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        self.operate()?;
        Ok(Box::new(FaultyTransaction { ledger: self.clone(), inner: self.inner.begin()?, puts: Vec::new() }))
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        self.inner.read_log(after, limit)
    }

    fn is_serial(&self) -> bool {
        true
    }
}

struct FaultyTransaction {
    ledger: Faulty,
    inner: Box<dyn Transaction>,
    puts: Vec<(String, Option<String>)>,
}

impl Transaction for FaultyTransaction {
    fn get(&mut self, key: &str) -> Result<Option<String>, LedgerError> {
        self.ledger.operate().and_then(|()| self.inner.get(key))
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        self.ledger.operate().and_then(|()| self.inner.scan(prefix, after, limit))
    }

    fn put(&mut self, key: &str, value: Option<&str>) -> Result<(), LedgerError> {
        self.puts.push((key.to_owned(), value.map(str::to_owned)));
        self.ledger.operate().and_then(|()| self.inner.put(key, value))
    }

    fn log(&mut self, event: &str) -> Result<(), LedgerError> {
        self.ledger.operate().and_then(|()| self.inner.log(event))
    }

    fn commit(self: Box<Self>, flush: bool) -> Result<(), LedgerError> {
        let doubt = Err(LedgerError::new(LedgerErrorKind::InDoubt, "the connection broke on cue"));
        let failure = self.ledger.next_failure();
        match failure {
            Some(failure @ (Failure::Down | Failure::Conflict)) => return Err(certain(failure)),
            Some(Failure::DoubtfulAndLost) => return doubt,
            Some(Failure::DoubtfulButKept) | None => self.inner.commit(flush)?,
        }
        let mut plan = self.ledger.plan();
        plan.commits += 1;
        plan.committed.extend(self.puts);
        if flush && plan.cannot_flush {
            return doubt;
        }
        plan.on_commit.iter().for_each(|on_commit| on_commit());
        if failure.is_some() {
            return doubt;
        }
        if flush {
            plan.flushes += 1;
            plan.flushed = plan.committed.len();
        }
        Ok(())
    }
}
