//! A PostgreSQL that is down, silent, replaced by its standby, or on another time.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceguard::{Call, Dispatch, Guard, Ledger, LedgerErrorKind, Outcome, PostgresLedger, Runtime, Silence, Tokio};

use crate::support::postgres::{Database, Server, eventually};
use crate::support::relay::Relay;
use crate::support::service::Fault;
use crate::support::{BARE, World, charge, get, json, put};

const YEAR_MS: u64 = 365 * 24 * 3600 * 1000;

fn world_at(url: &str) -> World {
    World::with(Guard::builder(PostgresLedger::open(url).unwrap()), BARE)
}

fn charge_in(scope: &str) -> Call {
    Call::new(scope, "create_charge", charge().args)
}

fn assert_only_reads_go(world: &World, reason: &str) {
    let requests = world.service.requests();
    let refused = world.call(charge_in("refused"));
    assert_eq!((refused.code.as_str(), world.service.requests()), ("ledger-error", requests));
    assert!(refused.failure.as_ref().unwrap().to_string().contains(reason), "{refused:?}");
    assert_eq!(world.call(Call::new("order", "list_charges", "{}")).code, "pass");
}

#[test]
fn while_the_database_is_down_only_reads_go_and_hosts_recover_by_themselves() {
    let database = Server::start().new_database();
    database.server.order("stop fast");
    let early = world_at(&database.url());
    assert_only_reads_go(&early, "is out of reach");
    assert_eq!(PostgresLedger::open_existing(&database.url()).unwrap_err().kind(), LedgerErrorKind::Unavailable);
    database.server.order("start");
    assert_eq!(early.call(charge_in("first")).code, "ok");

    let idle = world_at(&database.url());
    early.service.cue(Fault::AnswerLost);
    assert_eq!(early.call(charge()).code, "needs-person");
    database.server.order("stop immediate");
    assert_only_reads_go(&early, "is out of reach");
    database.server.order("start");
    // This host's one connection died unseen, and that costs it no call.
    assert_eq!((idle.call(charge_in("second")).code.as_str(), idle.service.charges()), ("ok", 1));
    assert_eq!((early.call(charge()).code.as_str(), early.service.charges()), ("needs-person", 2));
}

#[test]
fn a_result_is_handed_over_though_the_database_went_down_meanwhile() {
    let database = Server::start().new_database();
    let world = world_at(&database.url());
    let tools = |_| {
        database.server.order("stop immediate");
        async { Ok(Outcome::returned("receipt")) }
    };
    assert_eq!(world.sim.run(world.guard.call(charge(), &tools)).outcome.unwrap().value, "receipt");
}

#[test]
fn a_silent_database_is_waited_for_once_and_not_by_every_write() {
    let database = Server::shared().new_database();
    let relay = Relay::to(database.server.port);
    let url = format!("{}&connect_timeout=2", database.url_at(&relay.host()));
    let world = world_at(&url);
    eventually(|| world.call(charge_in("before")).failure.is_none());
    relay.is_black_hole.store(true, SeqCst);
    let before = relay.connections.load(SeqCst);
    (0..40).for_each(|_| assert_only_reads_go(&world, "does not answer"));
    // Each wait is an attempt to connect.
    assert!(relay.connections.load(SeqCst) - before < 10);
    let late = world_at(&url);
    assert_only_reads_go(&late, "does not answer");
    relay.is_black_hole.store(false, SeqCst);
    for (world, scope) in [(&world, "after"), (&late, "late")] {
        eventually(|| world.call(charge_in(scope)).failure.is_none());
    }
    assert_eq!(late.service.charges(), 1);
}

#[test]
fn a_commit_whose_answer_is_lost_sends_its_write_once() {
    let database = Server::shared().new_database();
    let relay = Relay::to(database.server.port);
    let ledger = PostgresLedger::open(&format!("{}&sslmode=disable", database.url_at(&relay.host()))).unwrap();
    let world = World::with(Guard::builder(ledger), BARE);
    relay.loses_a_commits_answer.store(true, SeqCst);
    assert_eq!((world.call(charge()).code.as_str(), world.service.requests()), ("ok", 1));
    assert_eq!((relay.connections.load(SeqCst), world.states()), (2, vec!["applied".to_owned()]));
}

#[test]
fn only_a_flush_waits_for_the_standby_and_a_failover_loses_no_write() {
    let (database, standby) = (Server::start().new_database(), Server::start());
    let primary = &database.server;
    let url = database.url_at(&format!("127.0.0.1:{},127.0.0.1:{}", standby.port, primary.port));
    database.open();
    standby.order(&format!("standby {}", primary.port));
    primary.order("stop fast");
    primary.order("start -c synchronous_standby_names=standby -c synchronous_commit=off");
    let ledger = PostgresLedger::open(&url).unwrap();

    let mut unflushed = ledger.begin().unwrap();
    unflushed.put("unflushed", Some("1")).and_then(|()| unflushed.commit(false)).unwrap();
    let empty = ledger.begin().unwrap();
    let flushing = std::thread::spawn(|| empty.commit(true));
    database.wait_for("SyncRep");
    // The server then reports success, though no standby has the commit.
    database.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    assert_eq!(flushing.join().unwrap().unwrap_err().kind(), LedgerErrorKind::InDoubt);

    standby.order("start");
    let world = world_at(&url);
    let tools = |dispatch| {
        primary.order("stop immediate");
        world.service.cue(Fault::AnswerLost);
        onceguard::Tools::run(&world.service, dispatch)
    };
    assert_eq!(world.sim.run(world.guard.call(charge(), &tools)).code, "ledger-error");
    assert_only_reads_go(&world, "is out of reach");
    standby.order("sql postgres SELECT pg_promote()");
    assert_eq!((get(&ledger, "unflushed").as_deref(), world.writes().len()), (Some("1"), 1));
    let retry = tokio().block_on(on_real_time(&url).call(charge(), &world.service));
    assert_eq!((retry.effect, world.service.requests()), (onceguard::Effect::Unknown, 1), "{retry:?}");
    assert!(retry.failure.is_none());
}

#[test]
fn without_its_standby_a_server_is_left_no_waiting_session_and_only_one_write_is_in_doubt() {
    let database = Server::start().new_database();
    database.open();
    let restart = |settings: &str| ["stop fast", &format!("start {settings}")].map(|it| database.server.order(it));
    restart("-c synchronous_standby_names=absent");
    let world = world_at(&format!("{}&connect_timeout=2", database.url()));
    for scope in ["first", "second"] {
        eventually(|| world.call(charge_in(scope)).failure.unwrap().to_string().contains("cannot flush"));
    }
    eventually(|| database.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == "0");
    assert_eq!((world.service.requests(), world.writes().len()), (0, 1));
    // What the standby lacks could be numbered again after a failover.
    assert_eq!(world.guard.ledger().read_log(0, 1).unwrap_err().kind(), LedgerErrorKind::Unavailable);
    restart("");
    eventually(|| world.call(charge_in("third")).failure.is_none());
    assert_eq!(world.service.charges(), 1);
}

#[test]
fn entries_of_the_log_that_were_read_outlive_a_crash() {
    let database = Server::start().new_database();
    database.server.order("stop fast");
    database.server.order("start -c wal_writer_delay=10s");
    let ledger = database.open();
    let append = |event| {
        let mut transaction = ledger.begin().unwrap();
        transaction.log(event).and_then(|()| transaction.commit(false)).unwrap();
    };
    append(r#"{"before":1}"#);
    let seen = ledger.read_log(0, 9).unwrap();
    database.server.order("stop immediate");
    database.server.order("start");
    append(r#"{"after":1}"#);
    assert_eq!(ledger.read_log(0, 1).unwrap(), seen);
    assert_eq!(ledger.read_log(seen[0].seq, 9).unwrap().len(), 1);
}

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn on_real_time(url: &str) -> Guard {
    let policy = format!("{BARE}max_wait = \"300ms\"");
    Guard::builder(PostgresLedger::open(url).unwrap()).policy("policy.toml", policy).build().unwrap()
}

/// Gives the database a clock of its own, ahead of this machine's.
fn skew(database: &Database, years: i64) {
    database.sql(&format!(
        "DO $$ BEGIN IF to_regproc('true_time') IS NULL THEN ALTER FUNCTION clock_timestamp RENAME TO true_time; END IF; END $$;
         CREATE OR REPLACE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz
         RETURN true_time() + {years} * 365 * interval '24 hours'"
    ));
}

#[test]
fn hooks_deadlines_and_waits_are_on_the_databases_clock_even_when_it_jumps() {
    let database = Server::shared().new_database();
    skew(&database, 0);
    let (guard, tokio) = (on_real_time(&database.url()), tokio());
    for years in [1, -1] {
        skew(&database, years);
        let deadlines = Arc::new(Mutex::new(Vec::new()));
        let tools = |dispatch: Dispatch| {
            deadlines.lock().unwrap().push(dispatch.send_by);
            std::future::pending::<Result<Outcome, Silence>>()
        };
        let call = || guard.call(charge_in(&format!("{years} years")), &tools);
        // The second call waits for the first, until an instant that this machine would put a year away.
        let both =
            async { tokio::time::timeout(Duration::from_secs(60), futures_util::future::join(call(), call())).await };
        drop(tokio.block_on(both).unwrap());
        let database_ms = Tokio.now().strict_add_signed(years * YEAR_MS as i64);
        let [send_by] = deadlines.lock().unwrap()[..] else { panic!("it was not sent once") };
        assert!(send_by.abs_diff(database_ms) < 120_000 && guard.now().abs_diff(database_ms) < 120_000);
        let log = guard.ledger().read_log(0, u32::MAX).unwrap().into_iter().map(|entry| json(&entry.event));
        let times = log.filter(|event| event["scope"] == format!("{years} years")).map(|event| event["at"].as_u64());
        assert!(times.map(|at| at.unwrap().abs_diff(database_ms)).max().unwrap() < 120_000);
    }
}

#[test]
fn the_instant_that_a_host_gives_a_hook_is_corrected_with_the_clock() {
    let database = Server::shared().new_database();
    skew(&database, 0);
    let guard = on_real_time(&database.url());
    for years in [1, -1] {
        skew(&database, years);
        let call = charge_in(&format!("{years} years"));
        let step = guard.before_call(&guard.new_ticket(), &call, guard.now()).unwrap();
        let onceguard::Step::Send(dispatch) = step else { panic!("{step:?}") };
        assert!(dispatch.send_by.abs_diff(Tokio.now().strict_add_signed(years * YEAR_MS as i64)) < 120_000);
    }
}

#[test]
fn a_ledger_is_opened_and_a_call_is_dropped_on_a_tokio_thread() {
    let database = Server::shared().new_database();
    let log = tokio().block_on(async {
        let (guard, sent) = (on_real_time(&database.url()), tokio::sync::Notify::new());
        // More operations than tokio lets a task make before it must yield.
        (0..200).for_each(|_| put(&**guard.ledger(), "wrapper/key", "value"));
        let tools = |_| {
            sent.notify_one();
            std::future::pending::<Result<Outcome, Silence>>()
        };
        tokio::select! {
            answer = guard.call(charge(), &tools) => panic!("{answer:?}"),
            () = sent.notified() => {}
        }
        guard.ledger().read_log(0, u32::MAX).unwrap()
    });
    assert_eq!(json(&log.last().unwrap().event)["decision"], "gone");
}
