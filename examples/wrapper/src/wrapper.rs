//! The `wrapper` world: each hook goes to the inner guard, and each step that comes back is screened.
//!
//! Screening steps, and not calls, covers every way to a `send` (a resend, an approval, the end of a wait), and leaves
//! alone a call that the guard answers from its ledger.

use crate::exports::onceguard::guard::{hooks, review};
use crate::onceguard::guard::types::{Call, Document, Outcome, OutcomeKind, Step};
use crate::onceguard::guard::{hooks as inner, ledger, review as inner_review};

#[derive(serde::Serialize)]
struct NotSent {
    message: &'static str,
}

/// Holds the objection to a ticket until it is finished. An instance may keep nothing between hooks, and a hook that
/// is run again must give the same step. No key of the guard's own starts with `wrapper/`.
fn objection_key(ticket: &str) -> String {
    format!("wrapper/objection/{}", ticket.escape_default())
}

fn screen(ticket: &str, mut step: Step, now: u64) -> Step {
    // Read-backs and undos are the guard's own, and go as they are.
    while let Step::Send(request) = &step
        && request.for_agent
        && let Some(objection) = crate::objection(&request.args)
    {
        ledger::put(&objection_key(ticket), Some(objection));
        // The guard has recorded this attempt as in flight. Untold, it would hold every retry as "unknown".
        let value = serde_json::to_string(&NotSent { message: objection }).unwrap_or_default();
        let outcome = Outcome { kind: OutcomeKind::NotSent, value, lossy: false };
        step = inner::after_result(ticket, request.number, &outcome, now);
    }
    // What is known of the write stays the guard's to say: an earlier attempt may have happened.
    if let Step::Reply(reply) = &mut step
        && reply.code != "ok"
        && let Some(objection) = ledger::get(&objection_key(ticket))
    {
        reply.notice = Some(reply.notice.iter().fold(objection, |objection, notice| format!("{objection} {notice}")));
    }
    step
}

struct Wrapper;

impl hooks::Guest for Wrapper {
    fn configure(policies: Vec<Document>, options: String) -> Result<String, String> {
        inner::configure(&policies, &options)
    }

    fn before_call(ticket: String, call: Call, now: u64) -> Step {
        screen(&ticket, inner::before_call(&ticket, &call, now), now)
    }

    fn after_result(ticket: String, number: u32, outcome: Outcome, now: u64) -> Step {
        screen(&ticket, inner::after_result(&ticket, number, &outcome, now), now)
    }

    fn on_timeout(ticket: String, number: u32, reason: String, now: u64) -> Step {
        screen(&ticket, inner::on_timeout(&ticket, number, &reason, now), now)
    }

    fn resume(ticket: String, now: u64) -> Step {
        screen(&ticket, inner::resume(&ticket, now), now)
    }

    fn finish(ticket: String, delivered: bool, now: u64) {
        inner::finish(&ticket, delivered, now);
        if ledger::get(&objection_key(&ticket)).is_some() {
            ledger::put(&objection_key(&ticket), None);
        }
    }
}

impl review::Guest for Wrapper {
    fn run(ticket: String, command: String, now: u64) -> Step {
        screen(&ticket, inner_review::run(&ticket, &command, now), now)
    }
}

crate::export!(Wrapper with_types_in crate);
