//! The guards that the hosts run: this one, and release 0.1.0 where `tests/run two-releases` provides it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use onceguard_guest::{Call, Document, Guard, Ledger, Outcome, Step};

pub const HAS_EARLIER_RELEASE: bool = cfg!(feature = "two-releases");

#[derive(Clone, Copy)]
pub enum Hook<'a> {
    BeforeCall(&'a Call),
    AfterResult(u32, &'a Outcome),
    OnTimeout(u32),
    Resume,
    Review(&'a str),
}

pub trait Release {
    fn step(&self, ledger: &mut dyn Ledger, ticket: &str, hook: Hook, now: u64) -> Step;
    fn end(&self, ledger: &mut dyn Ledger, ticket: &str, delivered: bool, now: u64);
}

impl Release for Guard {
    fn step(&self, ledger: &mut dyn Ledger, ticket: &str, hook: Hook, now: u64) -> Step {
        match hook {
            Hook::BeforeCall(call) => self.before_call(ledger, ticket, call, now),
            Hook::AfterResult(number, outcome) => self.after_result(ledger, ticket, number, outcome, now),
            Hook::OnTimeout(number) => self.on_timeout(ledger, ticket, number, "timed-out", now),
            Hook::Resume => self.resume(ledger, ticket, now),
            Hook::Review(command) => self.review(ledger, ticket, command, now),
        }
    }

    fn end(&self, ledger: &mut dyn Ledger, ticket: &str, delivered: bool, now: u64) {
        self.finish(ledger, ticket, delivered, now);
    }
}

type ByPolicyAndAge = HashMap<(String, bool), Rc<dyn Release>>;

/// A guard keeps only its configuration, so seeds with equal policies share one.
#[derive(Default)]
pub struct Guards(RefCell<ByPolicyAndAge>);

impl Guards {
    pub fn under(&self, policy: String, is_earlier: bool) -> Rc<dyn Release> {
        let configure = |(text, is_earlier): &(String, bool)| -> Rc<dyn Release> {
            let name = "simulation.toml".to_owned();
            let guard = match is_earlier {
                #[cfg(feature = "two-releases")]
                true => crate::earlier_release::configure(name, text.clone()),
                _ => Guard::configure(&[Document { name, text: text.clone() }], "{}").map(|it| Rc::new(it) as _),
            };
            guard.unwrap_or_else(|error| panic!("{error}\n{text}"))
        };
        self.0.borrow_mut().entry((policy, is_earlier)).or_insert_with_key(configure).clone()
    }
}
