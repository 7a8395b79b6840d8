//! The ledger fails at every Nth operation, in every way, through a write and through each kind of recovery.

use std::sync::{Arc, Mutex};

use onceguard::{Answer, Call, Dispatch, Effect, Guard, Outcome, Tools};

use crate::support::faulty::{Failure, Faulty};
use crate::support::service::Fault;
use crate::support::{BARE, World, charge, get, json, keyed, read_back};

/// Operations in a row that fail: a blip, one that outlasts the host's repeats, and an outage until the next retry.
const OUTAGES: [(Failure, usize); 7] = [
    (Failure::Down, 1),
    (Failure::Down, 1 << 20),
    (Failure::Conflict, 2),
    (Failure::DoubtfulButKept, 1),
    (Failure::DoubtfulButKept, 2),
    (Failure::DoubtfulButKept, 1 << 20),
    (Failure::DoubtfulAndLost, 1),
];

/// One try by the agent. True if it heard that the charge was made.
fn try_once(world: &World, ledger: &Faulty, case: &str) -> bool {
    let flushes = std::cell::Cell::new(ledger.plan().flushes);
    let tools = |dispatch: Dispatch| {
        let now = ledger.plan().flushes;
        assert!(!dispatch.for_agent || flushes.replace(now) < now, "{case}: sent with no flush");
        world.service.run(dispatch)
    };
    let answer: Answer = world.sim.run(world.guard.call(charge(), &tools));
    let _ = world.sim.run(answer.deliver());
    let has_receipt = answer.outcome.as_ref().is_some_and(|outcome| json(&outcome.value)["id"] == "ch_1");
    let succeeded = answer.effect == Effect::Applied || has_receipt;
    assert!(succeeded || answer.notice.is_some(), "{case}: told nothing: {answer:?}");
    if succeeded || answer.effect == Effect::NotApplied {
        assert_eq!(world.service.charges(), usize::from(succeeded), "{case}: a false report: {answer:?}");
    }
    succeeded
}

fn fail_every_operation(policy: &str, fault: Option<Fault>) {
    let start = || {
        let ledger = Faulty::default();
        let world = World::with(Guard::builder(ledger.clone()), policy);
        fault.into_iter().for_each(|fault| world.service.cue(fault));
        (world, ledger)
    };
    let (world, ledger) = start();
    assert!(try_once(&world, &ledger, "no failure"));
    let operations = ledger.plan().operations;
    assert!(operations > 6);

    for (failure, length) in OUTAGES {
        for first in 0..operations {
            let case = format!("{failure:?} for {length} from operation {first}");
            let (world, ledger) = start();
            ledger.plan().failing = first..first + length;
            ledger.plan().failure = failure;
            let mut succeeded = try_once(&world, &ledger, &case);
            assert!(succeeded || failure != Failure::Conflict, "{case}: the host should have run the hook again");
            ledger.come_back();
            for _ in 0..3 {
                world.sim.pass(30);
                succeeded = succeeded || try_once(&world, &ledger, &case);
            }
            assert_eq!((succeeded, world.service.charges()), (true, 1), "{case}");
        }
    }
}

#[test]
fn through_a_write() {
    fail_every_operation(&read_back(true), None);
}

#[test]
fn through_a_read_back() {
    fail_every_operation(&read_back(true), Some(Fault::AnswerLost));
}

#[test]
fn through_a_resend_under_the_key() {
    fail_every_operation(&keyed(), Some(Fault::AnswerLost));
}

#[test]
fn through_a_resend_after_proof_of_absence() {
    fail_every_operation(&read_back(true), Some(Fault::RequestLost));
}

#[test]
fn a_write_that_could_not_be_flushed_is_known_not_to_have_left() {
    let ledger = Faulty::default();
    let world = World::with(Guard::builder(ledger.clone()), "version = 1");
    ledger.plan().cannot_flush = true;
    assert!(!try_once(&world, &ledger, "the flush fails"));
    ledger.plan().cannot_flush = false;
    assert!(try_once(&world, &ledger, "the disk is back"), "the retry was held for a write that never left");
    assert_eq!(world.service.charges(), 1);
}

/// Sixteen agents each make one call, whose hooks share transactions. The service takes no key.
async fn call_side_by_side(failure: Failure, failing: std::ops::Range<usize>) {
    let (case, ledger) = (format!("{failure:?} at {failing:?}"), Faulty::default());
    let guard = Guard::builder(ledger.clone()).policy("policy.toml", BARE.replace("1s", "1h")).build().unwrap();
    ledger.plan().failure = failure;
    ledger.plan().failing = failing;
    let charged = Arc::new(Mutex::new(Vec::new()));
    let agent = |customer: usize| {
        let (guard, ledger, charged) = (guard.clone(), ledger.clone(), charged.clone());
        tokio::spawn(async move {
            let service = |dispatch: Dispatch| {
                let is_durable = get(&ledger.after_power_cut(), &format!("t/{}", dispatch.ticket.id())).is_some();
                charged.lock().unwrap().push((customer, is_durable));
                async { Ok(Outcome::returned("{}")) }
            };
            let args = format!(r#"{{"customer":{customer}}}"#);
            let answer = guard.call(Call::new("order", "create_charge", args), &service).await;
            let _ = answer.deliver().await;
            answer.outcome.is_some()
        })
    };
    let mut has_result = Vec::new();
    for (customer, agent) in (0..16).map(agent).enumerate().collect::<Vec<_>>() {
        has_result.extend(agent.await.unwrap().then_some((customer, true)));
    }
    charged.lock().unwrap().sort_unstable();
    assert_eq!(*charged.lock().unwrap(), has_result, "{case}");
    assert!(has_result.len() >= 15, "{case}: one failure refused several calls");
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_shared_transaction_one_failure_costs_at_most_one_call_and_nothing_is_sent_unflushed() {
    for failure in [Failure::Down, Failure::Conflict, Failure::DoubtfulButKept, Failure::DoubtfulAndLost] {
        for first in (0..480).step_by(7) {
            call_side_by_side(failure, first..first + 1).await;
        }
    }
}
