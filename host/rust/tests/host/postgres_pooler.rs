//! A ledger behind a real PgBouncer in transaction mode, whose server connections other applications use too.

use std::sync::Mutex;

use onceguard::{Call, Dispatch, Guard, Ledger, LedgerErrorKind, LogEntry, Outcome, PostgresLedger};

use crate::ledgers::increment;
use crate::support::postgres::{Database, PASSWORD, Server};
use crate::support::service::Fault;
use crate::support::{BARE, World, charge, get, put, read_back};

/// All that a session can keep, as one line.
const SESSION: &str = "
    SELECT pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
        (SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings WHERE source = 'session')";

fn pooler(database: &Database, server_connections: u32) -> String {
    format!("127.0.0.1:{}", database.server.order(&format!("pooler {server_connections}")))
}

/// What another application finds on the one server connection.
fn session_at(database: &Database, pooler: &str) -> String {
    database.server.order(&format!("sql postgres://ledger:{PASSWORD}@{pooler}/{} {SESSION}", database.name))
}

#[test]
fn all_that_a_ledger_does_works_and_leaves_nothing_in_the_server_connection() {
    let database = Server::shared().new_database();
    let pooler = pooler(&database, 1);
    let before = session_at(&database, &pooler);
    let ledger = PostgresLedger::open(&database.url_at(&pooler)).unwrap();
    let world = World::with(Guard::builder(ledger.clone()), &read_back(true));
    world.service.cue(Fault::AnswerLost);
    assert_eq!((world.call(charge()).code.as_str(), world.service.charges()), ("recovered", 1));

    // A hook that has lost takes a turn at its next try, which it may commit or give up.
    let direct = database.open();
    for commits in [true, false] {
        let mut loser = ledger.begin().unwrap();
        loser.get("key").and_then(|_| loser.put("key", Some("mine"))).unwrap();
        put(&direct, "key", "theirs");
        assert_eq!(loser.commit(false).unwrap_err().kind(), LedgerErrorKind::Conflict);
        let mut again = ledger.begin().unwrap();
        again.get("key").and_then(|_| again.put("key", Some(&"long ".repeat(100_000)))).unwrap();
        if commits {
            again.commit(true).unwrap();
        }
    }
    let first = ledger.read_log(0, 9).unwrap().remove(0);
    ledger.rewrite_log(&[LogEntry::new(first.seq, "{}".to_owned())]).unwrap();
    ledger.trim_log(first.seq).unwrap();
    assert!(ledger.size().unwrap() > 0);
    assert_eq!(session_at(&database, &pooler), before);
}

#[test]
fn many_hosts_on_few_server_connections_make_each_write_once() {
    let database = Server::shared().new_database();
    let url = database.url_at(&pooler(&database, 3));
    let charged = Mutex::new(Vec::new());
    let service = |dispatch: Dispatch| {
        charged.lock().unwrap().push(dispatch.args);
        async { Ok(Outcome::returned("{}")) }
    };
    let host = || {
        let ledger = PostgresLedger::open(&url).unwrap();
        let guard = Guard::builder(ledger.clone()).policy("policy.toml", BARE.replace("1s", "1h")).build().unwrap();
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for number in 0..5 {
            // Every host replays the same calls, some of which span many packets.
            let mut call = Call::new("order", "create_charge", format!(r#"{{"a":"{}"}}"#, "x".repeat(number * 20_000)));
            call.id = format!("call {number}");
            let answer = tokio.block_on(guard.call(call, &service));
            assert!(answer.failure.is_none(), "{answer:?}");
            tokio.block_on(answer.deliver()).unwrap();
            increment(&ledger);
        }
    };
    std::thread::scope(|threads| (0..6).for_each(|_| drop(threads.spawn(host))));
    assert_eq!(charged.lock().unwrap().len(), 5);
    assert_eq!(get(&database.open(), "count").as_deref(), Some("30"));
}

#[test]
fn only_a_session_that_is_a_hosts_own_is_ended_when_idle() {
    let database = Server::shared().new_database();
    let ledger = database.open();
    database.sql("ALTER TABLE onceguard.kv ADD idle text DEFAULT current_setting('idle_session_timeout')");
    put(&ledger, "direct", "");
    put(&PostgresLedger::open(&database.url_at(&pooler(&database, 1))).unwrap(), "pooled", "");
    assert_eq!(database.sql("SELECT key, idle FROM onceguard.kv ORDER BY key"), "direct|2min\npooled|0");
}
