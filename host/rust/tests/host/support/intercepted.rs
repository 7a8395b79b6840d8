//! A ledger whose commits go through a test's own function.

use std::sync::Arc;

use onceguard::{Ledger, LedgerError, LogEntry, Transaction};

type Commit = dyn Fn(Box<dyn Transaction>, bool) -> Result<(), LedgerError> + Send + Sync;

pub struct Intercepted<T>(T, Arc<Commit>);

impl<L: Ledger> Intercepted<L> {
    pub fn new(
        ledger: L,
        commit: impl Fn(Box<dyn Transaction>, bool) -> Result<(), LedgerError> + Send + Sync + 'static,
    ) -> Self {
        Self(ledger, Arc::new(commit))
    }
}

impl<L: Ledger> Ledger for Intercepted<L> {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        Ok(Box::new(Intercepted(self.0.begin()?, self.1.clone())))
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        self.0.read_log(after, limit)
    }

    fn now(&self) -> Option<u64> {
        self.0.now()
    }
}

impl Transaction for Intercepted<Box<dyn Transaction>> {
    fn get(&mut self, key: &str) -> Result<Option<String>, LedgerError> {
        self.0.get(key)
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        self.0.scan(prefix, after, limit)
    }

    fn put(&mut self, key: &str, value: Option<&str>) -> Result<(), LedgerError> {
        self.0.put(key, value)
    }

    fn log(&mut self, event: &str) -> Result<(), LedgerError> {
        self.0.log(event)
    }

    fn start_guessing(&mut self) {
        self.0.start_guessing();
    }

    fn check_guesses(&mut self) -> Result<bool, LedgerError> {
        self.0.check_guesses()
    }

    fn commit(self: Box<Self>, flush: bool) -> Result<(), LedgerError> {
        (self.1)(self.0, flush)
    }
}
