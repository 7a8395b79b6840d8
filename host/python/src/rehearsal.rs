//! Runs a hook and discards its writes, for a framework that must know beforehand whether a call needs approval.

use std::cell::Cell;

use onceguard::{Ledger, LedgerError, LogEntry, Transaction};

thread_local! {
    static REHEARSING: Cell<bool> = const { Cell::new(false) };
}

/// Nothing may be sent on the strength of what `hook` gives, since no ledger holds it.
pub fn rehearse<T>(hook: impl FnOnce() -> T) -> T {
    /// Even after a panic, this thread's next hook must commit.
    struct Ending;
    impl Drop for Ending {
        fn drop(&mut self) {
            REHEARSING.set(false);
        }
    }
    let _ending = Ending;
    REHEARSING.set(true);
    hook()
}

pub struct Rehearsable<L>(pub L);

impl<L: Ledger> Ledger for Rehearsable<L> {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        let transaction = self.0.begin()?;
        Ok(if REHEARSING.get() { Box::new(Discarded(transaction)) } else { transaction })
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        self.0.read_log(after, limit)
    }

    fn location(&self) -> Option<String> {
        self.0.location()
    }

    fn now(&self) -> Option<u64> {
        self.0.now()
    }

    fn is_serial(&self) -> bool {
        // A rehearsal must not discard the hooks of other threads.
        self.0.is_serial() && !REHEARSING.get()
    }
}

struct Discarded(Box<dyn Transaction>);

impl Transaction for Discarded {
    fn get(&mut self, key: &str) -> Result<Option<String>, LedgerError> {
        self.0.get(key)
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        self.0.scan(prefix, after, limit)
    }

    fn put(&mut self, key: &str, value: Option<&str>) -> Result<(), LedgerError> {
        self.0.put(key, value)
    }

    fn log(&mut self, _: &str) -> Result<(), LedgerError> {
        Ok(())
    }

    fn commit(self: Box<Self>, _: bool) -> Result<(), LedgerError> {
        Ok(())
    }
}
