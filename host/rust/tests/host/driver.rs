use std::future::ready;

use futures_util::FutureExt;
use onceguard::{
    Call, Dispatch, Effect, Error, Guard, MemoryLedger, Outcome, OutcomeKind, Runtime, SqliteLedger, Tools, Write,
};
use serde_json::json;

use crate::support::faulty::{Failure, Faulty};
use crate::support::service::Fault;
use crate::support::{BARE, World, charge, json, read_back};

const NO_POLICY: &str = "version = 1";

#[test]
fn a_read_touches_no_ledger_and_a_write_costs_one_flush() {
    let ledger = Faulty::default();
    let world = World::with(Guard::builder(ledger.clone()), BARE);
    assert_eq!(world.call(Call::new("order", "list_charges", "{}")).code, "pass");
    assert_eq!(ledger.plan().operations, 0);
    assert_eq!(world.call(charge()).code, "ok");
    assert_eq!((ledger.plan().flushes, world.service.charges()), (1, 1));
}

#[test]
fn a_label_touches_no_ledger_and_is_given_only_if_a_policy_asks() {
    let ledger = Faulty::default();
    let world = World::with(Guard::builder(ledger.clone()), "version = 1\nlabel_sources = true");
    let label = world.guard.label("bank", "list_charges", "c1").unwrap().unwrap();
    assert_eq!(label.around(&label.close).matches(&label.close).count(), 1);
    assert_eq!(ledger.plan().operations, 0);
    assert!(World::new(NO_POLICY).guard.label("bank", "list_charges", "c1").unwrap().is_none());
}

#[test]
fn arguments_and_results_keep_every_digit() {
    let world = World::new(NO_POLICY);
    let text = r#"{"id":123456789012345678901234567890,"price":1.10,"name":"\u00e9🙂"}"#;
    let echo = |dispatch: Dispatch| ready(Ok(Outcome::returned(dispatch.args)));
    let answer = world.sim.run(world.guard.call(Call::new("order", "create_item", text), &echo));
    assert_eq!((answer.code.as_str(), answer.outcome.unwrap().value.as_str()), ("ok", text));
}

#[test]
fn a_result_that_comes_after_the_timeout_is_still_recorded() {
    let world = World::new(BARE);
    world.service.cue(Fault::Slow(90));
    let started = world.sim.now();
    assert_eq!(world.call(charge()).effect, Effect::Unknown);
    assert!((1_000..10_000).contains(&(world.sim.now() - started)));
    world.sim.pass(100);
    let retry = world.call(charge());
    assert_eq!((retry.effect, retry.recorded, world.service.requests()), (Effect::Applied, true, 1));
}

#[test]
fn a_late_result_cuts_a_wait_short() {
    let world = World::new(&read_back(true).replace("in_flight = \"2s\"", "in_flight = \"10s\""));
    world.service.cue(Fault::Slow(2));
    let started = world.sim.now();
    assert_eq!(world.call(charge()).effect, Effect::Applied);
    assert_eq!((world.sim.now() - started, world.service.requests()), (2_000, 1));
}

#[test]
fn a_cancelled_call_is_finished_and_its_result_is_still_recorded() {
    let world = World::new(NO_POLICY);
    world.service.cue(Fault::Slow(90));
    assert!(world.sim.run_for(1, world.guard.call(charge(), &world.service)).is_none());
    // Only the knowledge that its caller has gone tells this from a parallel call.
    let reworded = Call { args: charge().args.replace("two lamps", "a pair of lamps"), ..charge() };
    assert_eq!(world.call(reworded).code, "needs-confirmation");
    world.sim.pass(100);
    assert_eq!((world.call(charge()).effect, world.service.requests()), (Effect::Applied, 1));
}

#[test]
fn an_abandoned_guard_records_nothing_more() {
    let ledger = Faulty::default();
    let world = World::with(Guard::builder(ledger.clone()), NO_POLICY);
    world.service.cue(Fault::Slow(90));
    let mut call = Box::pin(world.guard.call(charge(), &world.service));
    assert!(world.sim.run_for(1, &mut call).is_none());
    let operations = ledger.plan().operations;
    world.guard.abandon();
    drop(call);
    world.sim.pass(100);
    assert!(matches!(world.call(charge()).failure, Some(Error::Abandoned)));
    assert_eq!((ledger.plan().operations, world.service.requests()), (operations, 1));
}

#[test]
fn only_an_answer_that_was_delivered_makes_the_next_call_a_repeat() {
    for (deliver, take_back, charges) in [(true, false, 2), (false, false, 1), (true, true, 1)] {
        let world = World::new(NO_POLICY);
        let answer = world.sim.run(world.guard.call(charge(), &world.service));
        let ticket = answer.ticket().clone();
        if deliver {
            world.sim.run(answer.deliver()).unwrap();
        }
        drop(answer);
        if take_back {
            world.sim.run(ticket.take_back()).unwrap();
        }
        assert_eq!((world.call(charge()).effect, world.service.charges()), (Effect::Applied, charges));
    }
}

#[test]
fn a_request_is_not_sent_after_its_time() {
    let ledger = Faulty::default();
    let world = World::with(Guard::builder(ledger.clone()), &read_back(true));
    let sim = world.sim.clone();
    ledger.plan().on_commit = Some(Box::new(move || sim.stall(60)));
    assert_eq!((world.call(charge()).effect, world.service.requests()), (Effect::NotApplied, 0));
    ledger.plan().on_commit = None;

    let queued = |dispatch: Dispatch| {
        assert_eq!(dispatch.too_late(), None);
        world.sim.stall(60);
        ready(Ok(dispatch.too_late().unwrap()))
    };
    assert_eq!(world.sim.run(world.guard.call(charge(), &queued)).effect, Effect::NotApplied);
    assert_eq!((world.call(charge()).effect, world.service.charges()), (Effect::Applied, 1));
}

#[test]
fn a_send_lost_in_a_doubtful_commit_is_reported_as_not_sent() {
    let counted = Faulty::default();
    let world = World::with(Guard::builder(counted.clone()), BARE);
    world.guard.before_call("ticket", &charge(), world.sim.now()).unwrap();
    let commit = counted.plan().operations - 1;

    let ledger = Faulty::default();
    let world = World::with(Guard::builder(ledger.clone()), BARE);
    ledger.plan().failure = Failure::DoubtfulButKept;
    ledger.plan().failing = commit..commit + 2;
    assert_eq!((world.call(charge()).code.as_str(), world.service.requests()), ("ledger-error", 0));
    // This contract has no recovery, so otherwise only a person could free it.
    assert_eq!((world.call(charge()).code.as_str(), world.service.charges()), ("ok", 1));
}

#[test]
fn an_accepted_request_is_settled_by_a_later_report() {
    let world = World::new(BARE);
    let start_task = |_: Dispatch| ready(Ok(Outcome::new(OutcomeKind::Accepted, r#"{"task":{"taskId":"t1"}}"#)));
    let answer = world.sim.run(world.guard.call(charge(), &start_task));
    world.sim.run(answer.deliver()).unwrap();
    assert_eq!((answer.code.as_str(), world.states()), ("pending", vec!["in-flight".to_owned()]));
    world.sim.run(answer.ticket().report(0, &Outcome::returned(r#"{"id":"ch_1"}"#))).unwrap();
    assert_eq!(world.states(), ["applied"]);
}

#[test]
fn an_oversized_call_is_refused_and_one_at_the_limit_is_sent() {
    let world = World::new(&read_back(true));
    let sized = |bytes: usize| {
        let args = json!({"customer": "c1", "description": "lamps", "scan": "x".repeat(bytes)});
        world.call(Call::new("order", "create_charge", args.to_string()))
    };
    let refused = sized(16 << 20);
    assert_eq!((refused.effect, refused.is_error(), world.service.requests()), (Effect::NotApplied, true, 0));
    // The resend has to load the arguments from the ledger, so it needs as much fuel.
    world.service.cue(Fault::RequestLost);
    let answer = sized((16 << 20) - 1024);
    assert_eq!((answer.effect, world.service.charges()), (Effect::Applied, 1), "{:?}", answer.failure);
}

#[test]
fn the_fuel_is_enough_for_a_filter_of_a_thousand_by_a_thousand() {
    // In five parts, since the guard bounds each expression by itself.
    let rule = |part| {
        let when = format!("size(args.rows[{part}].filter(r, !args.known.exists(k, k.id == r.id))) != 200");
        format!("[[rule]]\nname = \"all-new-{part}\"\nwhen = \"{when}\"\nthen = \"deny\"\n")
    };
    let world = World::new(&format!("{BARE}{}", (0..5).map(rule).collect::<String>()));
    let records = |from: u32| (from..from + 1000).map(|id| json!({"id": id})).collect::<Vec<_>>();
    let args = json!({"rows": records(0).chunks(200).collect::<Vec<_>>(), "known": records(1000)});
    let answer = world.call(Call::new("order", "create_charge", args.to_string()));
    assert_eq!((answer.code.as_str(), world.service.charges()), ("ok", 1), "{:?}", answer.failure);
}

#[test]
fn an_oversized_result_reaches_the_agent_whole_and_is_judged_by_its_start() {
    let padding = "é".repeat(10 << 20);
    let content = json!([{"type": "text", "text": format!("timed out {padding}")}]);
    for (outcome, effect) in [
        (Outcome::returned(json!({"content": content}).to_string()), Effect::Applied),
        (Outcome::returned(json!({"content": content, "isError": true}).to_string()), Effect::Unknown),
        (Outcome::raised("Error", &format!("timed out {padding}")), Effect::Unknown),
    ] {
        // Too little memory for the whole, so the guard must have been given less.
        let builder = Guard::builder(MemoryLedger::new()).max_message_bytes(1 << 20).max_memory_bytes(16 << 20);
        let world = World::with(builder, NO_POLICY);
        let answer = world.sim.run(world.guard.call(charge(), &|_: Dispatch| ready(Ok(outcome.clone()))));
        assert_eq!((answer.effect, answer.failure.map(|failure| failure.to_string())), (effect, None));
        assert!(answer.outcome == Some(outcome));
    }
}

#[test]
fn a_command_that_reads_back_is_driven_like_a_call() {
    let world = World::new(&read_back(false));
    let never_answers = |dispatch: Dispatch| world.service.run(dispatch).then(|_| std::future::pending());
    assert!(world.sim.run_for(0, world.guard.call(charge(), &never_answers)).is_none());
    world.sim.pass(60);

    let reconcile = json!({"command": "reconcile", "id": world.writes()[0]["id"]}).to_string();
    assert!(matches!(world.guard.review_blocking(&reconcile), Err(Error::NeedsTools)));
    let answer = world.sim.run(world.guard.review(&reconcile, &world.service));
    assert_eq!((answer.code.as_str(), &json(&answer.details)["state"]), ("ok", &json!("applied")));
    assert_eq!(world.service.requests(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_tokio_and_sqlite_parallel_twins_are_sent_once_and_other_calls_all_go() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Guard::builder(SqliteLedger::open(folder.path().join("ledger.db")).unwrap());
    let guard = builder.policy("policy.toml", "version = 1\n[defaults]\nmax_wait = \"5m\"").build().unwrap();
    let service = World::new(NO_POLICY).service;
    let tasks = (0..24).map(|n| {
        let (guard, service) = (guard.clone(), service.clone());
        let call = Call::new("order", "create_charge", json!({"amount": n % 8}).to_string());
        tokio::spawn(async move { guard.call(call, &service).await })
    });
    for answer in futures_util::future::join_all(tasks).await {
        assert_eq!(answer.unwrap().effect, Effect::Applied);
    }
    assert_eq!(service.charges(), 8);
}

#[test]
fn a_host_that_only_watches_also_passes_reads_when_the_ledger_is_down() {
    let ledger = Faulty::default();
    let world = World::with(Guard::builder(ledger.clone()).runs_tools(false), &read_back(true));
    ledger.go_down();
    for read in ["get_customer", "list_charges"] {
        let step = world.guard.before_call(read, &Call::new("order", read, "{}"), world.sim.now());
        assert!(matches!(step, Ok(onceguard::Step::Pass)), "{read}: {step:?}");
    }
    assert!(world.guard.before_call("write", &charge(), world.sim.now()).is_err());
}

#[test]
fn the_agents_wait_takes_the_patience_that_the_host_gives_and_sends_nothing() {
    let world = World::new(NO_POLICY);
    world.service.cue(Fault::RequestLost);
    let write = json(&world.call(charge()).details)["write"].take();
    for (context, waited) in [("{}", 50_000), (r#"{"patience_ms": 7000}"#, 7_000)] {
        let wait = Call::new("order", "onceguard", json!({"action": "wait", "id": write}).to_string());
        let started = world.sim.now();
        assert!(world.call(Call { context: context.into(), ..wait }).is_in_doubt());
        assert_eq!((world.sim.now() - started, world.service.requests()), (waited, 1));
    }
}

#[test]
fn a_write_says_whether_it_is_owed() {
    let world = World::new(BARE);
    world.service.cue(Fault::RequestLost);
    let id = json(&world.call(charge()).details)["write"].take();
    let after = |command: serde_json::Value| world.guard.command::<Write>(&command.to_string()).unwrap();
    assert!(after(json!({"command": "resolve", "id": id, "outcome": "not-applied"})).owed);
    let dropped = after(json!({"command": "drop", "id": id}));
    assert!(!dropped.owed && !dropped.open);
}
