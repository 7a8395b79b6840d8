//! The real component on one of this crate's ledgers.

use std::sync::Arc;

use onceguard::{Guard, Ledger, LedgerError, LogEntry, Step, Transaction};

use crate::runner::{Fallible, Hook, Host, Stage};

/// Notices name their ledger, and a transcript's must read the same on every one. So this ledger has no name.
#[derive(Clone)]
pub struct Nameless(Arc<dyn Ledger>);

impl Nameless {
    pub fn new(ledger: impl Ledger) -> Self {
        Self(Arc::new(ledger))
    }
}

impl Ledger for Nameless {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        self.0.begin()
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        self.0.read_log(after, limit)
    }
}

impl Stage for Nameless {
    fn configure(&self, file_name: &str, policy: &str, options: &str) -> Fallible<Box<dyn Host>> {
        let builder = Guard::builder(self.clone()).options(options);
        let builder = if policy.is_empty() { builder } else { builder.policy(file_name, policy) };
        Ok(Box::new(builder.build()?))
    }

    fn log(&self) -> Fallible<Vec<String>> {
        Ok(self.read_log(0, u32::MAX)?.into_iter().map(|entry| entry.event).collect())
    }
}

impl Host for Guard {
    fn step(&self, ticket: &str, hook: Hook, now: u64) -> Fallible<Step> {
        Ok(match hook {
            Hook::BeforeCall(call) => self.before_call(ticket, call, now),
            Hook::AfterResult(number, outcome) => self.after_result(ticket, number, &outcome, now),
            Hook::OnTimeout(number) => self.on_timeout(ticket, number, "timed-out", now),
            Hook::Resume => self.resume(ticket, now),
            Hook::Review(command) => self.run(ticket, command, now),
        }?)
    }

    fn finish(&self, ticket: &str, delivered: bool, now: u64) -> Fallible<()> {
        Ok(Guard::finish(self, ticket, delivered, now)?)
    }
}
