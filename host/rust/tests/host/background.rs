//! Reading back with no agent asking, awaiting a settlement, and the service's own word.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceguard::{
    Answer, Call, Dispatch, Effect, Error, Event, Guard, Listing, MemoryLedger, Silence, Sweep, Sweeper, Tools, Write,
};

use crate::support::faulty::Faulty;
use crate::support::{World, charge, json, keyed, read_back};

fn sweep(world: &World) -> Sweeper {
    world.guard.sweep(Sweep::new(""), world.service.clone())
}

/// Makes a call whose request is held up on its way, and gives that request too.
fn held_up(world: &World, call: Call) -> (Answer, Dispatch) {
    let request = Arc::new(Mutex::new(None));
    let tools = |dispatch: Dispatch| {
        let (request, service) = (request.clone(), world.service.clone());
        async move {
            if !dispatch.for_agent {
                return service.run(dispatch).await;
            }
            *request.lock().unwrap() = Some(dispatch);
            Err(Silence::disconnected())
        }
    };
    let answer = world.sim.run(world.guard.call(call, &tools));
    world.sim.run(answer.deliver()).unwrap();
    assert!(answer.is_in_doubt(), "{answer:?}");
    (answer, request.lock().unwrap().take().unwrap())
}

fn land(world: &World, request: Dispatch) {
    world.sim.run(world.service.run(request)).unwrap();
}

fn listed(world: &World, listing: Listing) -> Vec<Write> {
    world.guard.writes(listing).collect::<Result<_, _>>().unwrap()
}

#[test]
fn a_late_landing_is_found_within_seconds_and_its_retry_is_told() {
    let world = World::new(&read_back(false).replace("20s", "1s"));
    let _sweeper = sweep(&world);
    // The loop has just begun its longest sleep, and a reload comes between.
    world.sim.pass(2);
    let world = World { guard: world.guard.to_builder().build().unwrap(), ..world };
    land(&world, held_up(&world, charge()).1);
    world.sim.pass(5);
    assert_eq!(world.states(), ["applied"]);
    let retry = world.call(charge());
    assert_eq!((&*retry.code, retry.effect, world.service.requests()), ("joined", Effect::Applied, 1));
}

#[test]
fn a_cancelled_call_wakes_the_loop() {
    let world = World::new(&read_back(false));
    let _sweeper = sweep(&world);
    world.sim.pass(2);
    let tools = |dispatch| {
        let served = world.service.run(dispatch);
        async move { served.await.and(std::future::pending().await) }
    };
    {
        let mut call = std::pin::pin!(world.guard.call(charge(), &tools));
        assert!(call.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending());
    }
    world.sim.pass(5);
    assert_eq!((world.states(), world.service.charges(), world.service.reads()), (vec!["applied".into()], 1, 1));
}

#[test]
fn hosts_share_the_reads_and_none_sends_a_write_or_goes_on_once_dropped() {
    let reads_by = |hosts: usize| {
        let world = World::new(&read_back(false));
        let _ = held_up(&world, charge());
        let before = world.service.reads();
        let sweepers: Vec<_> = (0..hosts).map(|_| sweep(&world)).collect();
        world.sim.pass(600);
        let reads = world.service.reads();
        drop(sweepers);
        world.sim.pass(3600);
        assert_eq!((world.service.reads(), world.service.requests()), (reads, 0));
        reads - before
    };
    let alone = reads_by(1);
    assert!((2..20).contains(&alone), "{alone}");
    assert_eq!(reads_by(3), alone);
}

#[test]
fn only_the_writes_that_a_sweep_names_are_read() {
    let world = World::new(&read_back(false));
    let (_, request) = held_up(&world, Call { context: r#"{"tenant": "ann"}"#.into(), ..charge() });
    land(&world, request);
    let ann = |server| Sweep::new(server).tenant(Some("ann"));
    let (others, own) =
        ([Sweep::new(""), ann("other"), ann("").scope(Some("other")), ann("").tools(&["create_charge"])], ann(""));
    let (reads, _others) = (world.service.reads(), others.map(|it| world.guard.sweep(it, world.service.clone())));
    world.sim.pass(60);
    assert_eq!(world.service.reads(), reads);
    let _own = world.guard.sweep(own.scope(Some("order")).tools(&["list_charges"]), world.service.clone());
    world.sim.pass(5);
    assert_eq!(world.states(), ["applied"]);
}

#[test]
fn an_idle_loop_stores_nothing_and_thousands_of_them_take_turns() {
    let ledger = Faulty::default();
    let world = World::with(Guard::builder(ledger.clone()), &read_back(false));
    let _ = world.call(charge());
    let (stored, _sweeper) = (ledger.plan().stored(), sweep(&world));
    let operations = ledger.plan().operations;
    world.sim.pass(2);
    let each_scan = ledger.plan().operations - operations;
    world.sim.pass(600);
    assert_eq!(ledger.plan().operations - operations, each_scan * 21);

    let tenants = (0..2000).map(|number| Sweep::new("").tenant(Some(&number.to_string())));
    let _many: Vec<_> = tenants.map(|it| world.guard.sweep(it, world.service.clone())).collect();
    let operations = ledger.plan().operations;
    world.sim.pass(3);
    assert!((30..=45).contains(&((ledger.plan().operations - operations) / each_scan)));
    assert_eq!((ledger.plan().stored(), world.service.reads()), (stored, 0));
}

#[test]
fn the_loop_outlasts_a_ledger_that_is_down() {
    let ledger = Faulty::default();
    let world = World::with(Guard::builder(ledger.clone()), &read_back(false));
    land(&world, held_up(&world, charge()).1);
    let sweeper = sweep(&world);
    ledger.go_down();
    world.sim.pass(60);
    assert!(matches!(sweeper.failure(), Some(Error::Ledger(_))));
    ledger.come_back();
    world.sim.pass(10);
    assert!(sweeper.failure().is_none());
    assert_eq!(world.states(), ["applied"]);
}

#[test]
fn a_guard_of_the_first_release_refuses_by_name_and_still_lists() {
    let sealed = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/contract/fixtures/0.1.0/sealed.wasm");
    let world = World::with(Guard::builder(MemoryLedger::new()).component_file(sealed), "version = 1");
    let sweeper = sweep(&world);
    world.sim.pass(2);
    for (error, command) in [
        (sweeper.failure().unwrap(), "sweep"),
        (world.sim.run(world.guard.settled("w")).unwrap_err(), "peek"),
        (world.guard.hear(&Event::for_key("k")).unwrap_err(), "hear"),
    ] {
        let said = error.to_string();
        assert!(said.contains(command) && said.contains("seal its policy again"), "{said}");
    }
    let _ = world.call(charge());
    assert_eq!(listed(&world, Listing::default())[0].settled, None);
}

#[test]
fn a_settlement_is_awaited_and_an_event_gives_the_retry_its_result() {
    let world = World::new(&keyed().replace("ttl = \"24h\"", "ttl = \"1ms\""));
    let (answer, request) = held_up(&world, charge());
    let details = json(&answer.details);
    let (id, key) = (details["write"].as_str().unwrap(), details["key"].as_str().unwrap());
    assert!(world.sim.run_for(60, world.guard.settled(id)).is_none());
    land(&world, request);

    for (event, expected) in [(Event::for_key("other"), "not-found"), (Event::for_key(key).result("{"), "invalid")] {
        assert!(matches!(world.guard.hear(&event), Err(Error::Refused { code, .. }) if code == expected));
    }
    let result = r#"{"amount":123456789012345678901234567890,"id":"ch_1"}"#;
    let event = Event::for_key(key).result(result).record("ch_1").scope("order").by("webhook").note("evt_1");
    let hear = async {
        onceguard::Runtime::sleep(&world.sim, Duration::from_secs(10)).await;
        [(); 2].map(|()| world.guard.hear(&event).unwrap().changed)
    };
    let (write, changed) = world.sim.run(futures_util::future::join(world.guard.settled(id), hear));
    let evidence = write.unwrap().evidence.unwrap();
    assert_eq!((changed, &*evidence.kind, evidence.by.as_deref()), ([true, false], "service", Some("webhook")));
    assert_eq!((&*world.call(charge()).outcome.unwrap().value, world.service.requests()), (result, 1));
}

#[test]
fn an_event_by_marker_can_say_that_a_write_never_happened() {
    let world = World::new(&read_back(false));
    let description = json(&held_up(&world, charge()).1.args)["description"].clone();
    let marker = description.as_str().unwrap().split(['[', ']']).nth(1).unwrap();
    assert!(world.guard.hear(&Event::for_marker(marker).not_applied()).unwrap().write.owed);
    assert_eq!((world.call(charge()).effect, world.service.charges()), (Effect::Applied, 1));
}

#[test]
fn a_listing_filters_and_a_write_says_how_it_stands() {
    let world = World::new(&read_back(false));
    let _ = held_up(&world, charge());
    world.sim.pass(3600);
    let (all, minute) = (Listing::default, Some(Duration::from_secs(60)));
    let fitting = all().tool(Some("create_charge")).server(Some("")).states(&["unknown"]).older_than(minute);
    let [write] = &listed(&world, fitting)[..] else { panic!("not one write") };
    assert_eq!((write.settled, write.concern.as_deref()), (Some(false), Some("unknown")));
    assert!(write.sweep_at.is_some() && write.needs_person_since.is_some() && !write.headline.is_empty());
    let others = [all().tool(Some("x")), all().server(Some("x")), all().states(&["applied"]), all().only_flagged(true)];
    for listing in others.into_iter().chain([all().newer_than(minute)]) {
        assert_eq!(listed(&world, listing), []);
    }
}
