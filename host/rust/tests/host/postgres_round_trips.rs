//! A hook is run on guesses, so that it needs few round trips. A wrong guess must cost time and nothing else.

use std::sync::atomic::Ordering::SeqCst;

use onceguard::{Call, Guard, Ledger, PostgresLedger};

use crate::support::postgres::Server;
use crate::support::relay::Relay;
use crate::support::service::Fault;
use crate::support::{BARE, World, charge, keyed, read_back};

fn charge_of(customer: usize) -> Call {
    Call::new("order", "create_charge", charge().args.replace("c1", &format!("c{customer}")))
}

#[test]
fn a_write_takes_at_most_six_round_trips_while_another_host_writes_to_its_scope() {
    let relay = Relay::to(Server::shared().port);
    for policy in [BARE, &keyed(), &read_back(true), "version = 1"] {
        let database = Server::shared().new_database();
        let world = World::with(Guard::builder(PostgresLedger::open(&database.url_at(&relay.host())).unwrap()), policy);
        let other =
            Guard::builder(database.open()).runtime(world.sim.clone()).policy("policy.toml", policy).build().unwrap();
        let trips = (0..4).map(|customer| {
            let before = relay.round_trips.load(SeqCst);
            assert_eq!(world.call(charge_of(customer)).code, "ok");
            let trips = relay.round_trips.load(SeqCst) - before;
            world.sim.run(async { other.call(charge_of(9 + customer), &world.service).await.deliver().await }).unwrap();
            trips
        });
        let trips: Vec<_> = trips.collect();
        assert!(trips.iter().all(|trips| *trips <= 6), "{policy}: {trips:?}");
        assert_eq!(world.service.charges(), 8);
    }
}

#[test]
fn what_another_host_has_changed_counts_and_not_what_this_one_remembers() {
    let database = Server::shared().new_database();
    let (world, person) = (World::with(Guard::builder(database.open()), BARE), Guard::builder(database.open()));
    let person = person.build().unwrap();
    let command = |json: &str| assert_eq!(person.review_blocking(json).unwrap().code, "ok");
    world.service.cue(Fault::RequestLost);
    assert_eq!(world.call(charge()).code, "needs-person");
    command(&format!(
        r#"{{"command":"resolve","id":{},"outcome":"not-applied","force":true}}"#,
        world.writes()[0]["id"]
    ));
    command(r#"{"command":"halt"}"#);
    assert_eq!((world.call(charge()).code.as_str(), world.service.charges()), ("halted", 0));
    command(r#"{"command":"halt","lift":true}"#);
    assert_eq!((world.call(charge()).code.as_str(), world.service.charges()), ("ok", 1));
}

#[test]
fn without_guesses_a_commit_is_one_round_trip_and_so_is_each_new_read() {
    let database = Server::shared().new_database();
    let relay = Relay::to(database.server.port);
    let ledger = PostgresLedger::open(&database.url_at(&relay.host())).unwrap();
    let before = relay.round_trips.load(SeqCst);
    let mut transaction = ledger.begin().unwrap();
    ["a", "b", "a"].iter().for_each(|key| drop(transaction.get(key).unwrap()));
    for key in ["a", "b", "c"] {
        transaction.put(key, Some("1")).and_then(|()| transaction.log("{}")).unwrap();
    }
    transaction.commit(true).unwrap();
    assert_eq!((relay.round_trips.load(SeqCst) - before, relay.connections.load(SeqCst)), (3, 1));
}
