//! Release 0.1.0 as a guard of the simulation. Its types are made from the same WIT, but are another crate's.

use std::rc::Rc;

use earlier_guest as earlier;
use onceguard_guest::{Body, Call, Effect, Ledger, Outcome, OutcomeKind, Reply, Request, Step};

use crate::guards::{Hook, Release};

pub fn configure(name: String, text: String) -> Result<Rc<dyn Release>, String> {
    Ok(Rc::new(earlier::Guard::configure(&[earlier::Document { name, text }], "{}")?))
}

impl Release for earlier::Guard {
    fn step(&self, ledger: &mut dyn Ledger, ticket: &str, hook: Hook, now: u64) -> Step {
        let ledger = &mut SharedLedger(ledger);
        step(match hook {
            Hook::BeforeCall(call) => {
                let Call { scope, id, server, tool, args, context } = call.clone();
                self.before_call(ledger, ticket, &earlier::Call { scope, id, server, tool, args, context }, now)
            }
            Hook::AfterResult(number, Outcome { kind, value, lossy }) => {
                let kind = KINDS.iter().find(|(own, _)| own == kind).unwrap().1;
                self.after_result(
                    ledger,
                    ticket,
                    number,
                    &earlier::Outcome { kind, value: value.clone(), lossy: *lossy },
                    now,
                )
            }
            Hook::OnTimeout(number) => self.on_timeout(ledger, ticket, number, "timed-out", now),
            Hook::Resume => self.resume(ledger, ticket, now),
            Hook::Review(command) => self.review(ledger, ticket, command, now),
        })
    }

    fn end(&self, ledger: &mut dyn Ledger, ticket: &str, delivered: bool, now: u64) {
        self.finish(&mut SharedLedger(ledger), ticket, delivered, now);
    }
}

const KINDS: [(OutcomeKind, earlier::OutcomeKind); 5] = [
    (OutcomeKind::Returned, earlier::OutcomeKind::Returned),
    (OutcomeKind::Raised, earlier::OutcomeKind::Raised),
    (OutcomeKind::NotSent, earlier::OutcomeKind::NotSent),
    (OutcomeKind::Suspended, earlier::OutcomeKind::Suspended),
    (OutcomeKind::Accepted, earlier::OutcomeKind::Accepted),
];

fn step(step: earlier::Step) -> Step {
    match step {
        earlier::Step::Pass => Step::Pass,
        earlier::Step::Wait(until) => Step::Wait(until),
        earlier::Step::Send(earlier::Request {
            number,
            for_agent,
            server,
            tool,
            args,
            envelope,
            send_by,
            timeout_ms,
        }) => Step::Send(Request { number, for_agent, server, tool, args, envelope, send_by, timeout_ms }),
        earlier::Step::Reply(earlier::Reply { effect, code, body, notice, details }) => {
            let effect = match effect {
                earlier::Effect::Applied => Effect::Applied,
                earlier::Effect::NotApplied => Effect::NotApplied,
                earlier::Effect::Unknown => Effect::Unknown,
            };
            let body = match body {
                earlier::Body::AsReturned => Body::AsReturned,
                earlier::Body::None => Body::None,
                earlier::Body::Recorded(earlier::Outcome { kind, value, lossy }) => Body::Recorded(Outcome {
                    kind: KINDS.iter().find(|(_, its)| *its == kind).unwrap().0,
                    value,
                    lossy,
                }),
            };
            Step::Reply(Reply { effect, code, body, notice, details })
        }
    }
}

struct SharedLedger<'l>(&'l mut dyn Ledger);

impl earlier::Ledger for SharedLedger<'_> {
    fn get(&mut self, key: &str) -> Option<String> {
        self.0.get(key)
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Vec<(String, String)> {
        self.0.scan(prefix, after, limit)
    }

    fn put(&mut self, key: &str, value: Option<&str>) {
        self.0.put(key, value);
    }

    fn log(&mut self, event: &str) {
        self.0.log(event);
    }

    fn require_flush(&mut self) {
        self.0.require_flush();
    }
}
