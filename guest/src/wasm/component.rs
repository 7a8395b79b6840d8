//! Joins the guard to the component's imports and exports.

use std::cell::OnceCell;

use crate::base::diagnostic::Diagnostic;
use crate::base::wit::exports::onceguard::guard::{hooks, review};
use crate::base::wit::onceguard::guard::ledger;
use crate::base::wit::{self, Call, Document, Outcome, Step};
use crate::guard::{self, Guard};
use crate::ledger::store::Ledger;
use crate::record::reply::Code;
use crate::report::{notice, step};

thread_local! {
    static GUARD: OnceCell<Guard> = const { OnceCell::new() };
}

struct HostLedger;

impl Ledger for HostLedger {
    fn get(&mut self, key: &str) -> Option<String> {
        ledger::get(key)
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Vec<(String, String)> {
        ledger::scan(prefix, after, limit)
    }

    fn put(&mut self, key: &str, value: Option<&str>) {
        ledger::put(key, value);
    }

    fn log(&mut self, event: &str) {
        ledger::log(event);
    }

    fn require_flush(&mut self) {
        ledger::require_flush();
    }
}

fn with_guard(hook: impl FnOnce(&Guard, &mut dyn Ledger) -> Step) -> Step {
    GUARD.with(|guard| match guard.get() {
        Some(guard) => hook(guard, &mut HostLedger),
        None => {
            step::refusal(Code::Invalid, notice::refusal::unsent(Code::Invalid, "the host did not configure the guard"))
        }
    })
}

struct Component;

impl hooks::Guest for Component {
    fn configure(policies: Vec<Document>, options: String) -> Result<String, String> {
        let guard = Guard::configure(&policies, &options)?;
        let configuration = guard.configuration();
        GUARD.with(|slot| slot.set(guard)).map_err(|_| {
            let help = Some("to reload a policy, configure a new instance".to_owned());
            guard::failure(&[Diagnostic::plain("this instance is configured already", help)])
        })?;
        Ok(configuration)
    }

    fn before_call(ticket: String, call: Call, now: u64) -> Step {
        with_guard(|guard, ledger| guard.before_call(ledger, &ticket, &call, now))
    }

    fn after_result(ticket: String, number: u32, outcome: Outcome, now: u64) -> Step {
        with_guard(|guard, ledger| guard.after_result(ledger, &ticket, number, &outcome, now))
    }

    fn on_timeout(ticket: String, number: u32, reason: String, now: u64) -> Step {
        with_guard(|guard, ledger| guard.on_timeout(ledger, &ticket, number, &reason, now))
    }

    fn resume(ticket: String, now: u64) -> Step {
        with_guard(|guard, ledger| guard.resume(ledger, &ticket, now))
    }

    fn finish(ticket: String, delivered: bool, now: u64) {
        GUARD.with(|guard| guard.get().map(|guard| guard.finish(&mut HostLedger, &ticket, delivered, now)));
    }
}

impl review::Guest for Component {
    fn run(ticket: String, command: String, now: u64) -> Step {
        with_guard(|guard, ledger| guard.review(ledger, &ticket, &command, now))
    }
}

wit::export!(Component with_types_in wit);
