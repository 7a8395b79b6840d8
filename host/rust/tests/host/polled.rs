//! Calls that their owner advances, as the Python package does.

use std::cell::Cell;

use onceguard::{Guard, Outcome, Polled, PolledCall};

use crate::support::faulty::{Failure, Faulty};
use crate::support::postgres::eventually;
use crate::support::{charge, json};

struct Library {
    ledger: Faulty,
    guard: Guard,
    charges: Cell<usize>,
}

impl Library {
    fn new() -> Self {
        let (ledger, policy) = (Faulty::default(), "version = 1\n[defaults]\nrepeat = \"allow\"");
        let guard = Guard::builder(ledger.clone()).runtime(Polled).policy("policy.toml", policy).build().unwrap();
        Self { ledger, guard, charges: Cell::new(0) }
    }

    /// Gives the call, answered and not yet ended, and its code. `meanwhile` runs while its request is out.
    fn answer(&self, meanwhile: impl Fn()) -> (PolledCall, String) {
        let call = PolledCall::call_to_deliver(&self.guard, charge());
        loop {
            if let Ok(answer) = call.advance() {
                return (call, answer.code.clone());
            }
            let request = call.take_request().unwrap();
            self.charges.set(self.charges.get() + 1);
            meanwhile();
            request.end(Ok(Outcome::returned("{}")));
        }
    }

    fn call(&self) -> (String, usize) {
        let (call, code) = self.answer(|| ());
        call.deliver();
        (code, self.charges.get())
    }
}

#[test]
fn a_success_takes_two_transactions_and_the_same_call_again_is_a_new_write() {
    let library = Library::new();
    assert_eq!(library.call(), ("ok".to_owned(), 1));
    assert_eq!(library.ledger.plan().commits, 2);
    assert_eq!(library.call(), ("ok".to_owned(), 2));
}

#[test]
fn an_answer_that_is_cancelled_or_dropped_is_taken_back() {
    for end in [|call: PolledCall| call.cancel(), drop] {
        let library = Library::new();
        end(library.answer(|| ()).0);
        assert_eq!(library.call(), ("joined".to_owned(), 1));
    }
}

#[test]
fn a_failure_anywhere_in_the_shared_transaction_leaves_the_write_open_for_its_retry() {
    for failure in [Failure::Down, Failure::DoubtfulButKept, Failure::DoubtfulAndLost] {
        for at in 0.. {
            let library = Library::new();
            let (call, code) = library.answer(|| {
                let mut plan = library.ledger.plan();
                (plan.failure, plan.failing) = (failure, plan.operations + at..plan.operations + at + 1);
            });
            if code == "ok" {
                assert!(at > 4);
                break;
            }
            call.deliver();
            assert_eq!(library.call(), ("joined".to_owned(), 1), "{failure:?} at {at}");
        }
    }
}

#[test]
fn a_result_that_the_ledger_did_not_take_is_recorded_later_though_nobody_advances_anything() {
    let library = Library::new();
    library.answer(|| library.ledger.go_down()).0.deliver();
    library.ledger.come_back();
    let listed = || json(&library.guard.review_blocking(r#"{"command":"list"}"#).unwrap().details);
    eventually(|| listed()["writes"][0]["state"] == "applied");
    assert_eq!(library.call(), ("joined".to_owned(), 1));
}
