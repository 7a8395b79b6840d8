//! The native guard on a ledger in memory.

use std::cell::RefCell;
use std::rc::Rc;

use onceguard_guest::{Document, Guard, Ledger, Step};

use crate::ledger::FragileLedger;
use crate::runner::{Fallible, Hook, Host, Stage};

#[derive(Clone, Default)]
pub struct Native(Rc<RefCell<Shared>>);

#[derive(Default)]
struct Shared {
    ledger: FragileLedger,
    log: Vec<String>,
}

struct NativeHost {
    guard: Guard,
    stage: Native,
}

impl Native {
    /// Whether the latest hook asked for a flush.
    pub fn has_flushed(&self) -> bool {
        self.0.borrow().ledger.unflushed() == 0
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.0.borrow().ledger.mentions(text)
    }

    fn transact<T>(&self, hook: impl FnOnce(&mut dyn Ledger) -> T) -> T {
        let Shared { ledger, log } = &mut *self.0.borrow_mut();
        let result = ledger.transact(hook);
        log.append(&mut ledger.events);
        result
    }
}

impl Stage for Native {
    fn configure(&self, file_name: &str, policy: &str, options: &str) -> Fallible<Box<dyn Host>> {
        let document = (!policy.is_empty()).then(|| Document { name: file_name.to_owned(), text: policy.to_owned() });
        Ok(Box::new(NativeHost { guard: Guard::configure(document.as_slice(), options)?, stage: self.clone() }))
    }

    fn log(&self) -> Fallible<Vec<String>> {
        Ok(self.0.borrow().log.clone())
    }
}

impl Host for NativeHost {
    fn step(&self, ticket: &str, hook: Hook, now: u64) -> Fallible<Step> {
        Ok(self.stage.transact(|ledger| match hook {
            Hook::BeforeCall(call) => self.guard.before_call(ledger, ticket, call, now),
            Hook::AfterResult(number, outcome) => self.guard.after_result(ledger, ticket, number, &outcome, now),
            Hook::OnTimeout(number) => self.guard.on_timeout(ledger, ticket, number, "timed-out", now),
            Hook::Resume => self.guard.resume(ledger, ticket, now),
            Hook::Review(command) => self.guard.review(ledger, ticket, command, now),
        }))
    }

    fn finish(&self, ticket: &str, delivered: bool, now: u64) -> Fallible<()> {
        self.stage.transact(|ledger| self.guard.finish(ledger, ticket, delivered, now));
        Ok(())
    }
}
