//! On PostgreSQL, hooks that share a row take effect one after the other, and those that share none never meet.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use onceguard::{Call, Guard, Ledger, LedgerError, LedgerErrorKind, Outcome, PostgresLedger, Step, Transaction};
use serde_json::{Value, json};

use crate::support::intercepted::Intercepted;
use crate::support::postgres::{Database, Server, eventually};
use crate::support::{get, json, put, read_back};

type Work = fn(&mut dyn Transaction) -> Result<(), LedgerError>;

fn begun(
    ledger: &dyn Ledger,
    work: impl FnOnce(&mut dyn Transaction) -> Result<(), LedgerError>,
) -> Box<dyn Transaction> {
    let mut transaction = ledger.begin().unwrap();
    work(&mut *transaction).unwrap();
    transaction
}

fn is_conflict(committed: Result<(), LedgerError>) -> bool {
    committed.inspect_err(|error| assert_eq!(error.kind(), LedgerErrorKind::Conflict, "{error}")).is_err()
}

/// Holds a commit that logs `{"held":1}` at its very end, with its locks taken and its number drawn.
struct Gate<'a>(&'a Database);

impl<'a> Gate<'a> {
    fn new(database: &'a Database) -> Self {
        database.sql(
            r#"CREATE TABLE public.gate ();
            CREATE FUNCTION public.wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                WHILE EXISTS (SELECT FROM public.gate) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END $$;
            CREATE TRIGGER gate AFTER INSERT ON onceguard.log FOR EACH ROW WHEN (NEW.event = '{"held":1}')
                EXECUTE FUNCTION public.wait()"#,
        );
        Self(database)
    }

    /// Runs `meanwhile`, and then lets the commit go.
    fn hold<T>(&self, mut transaction: Box<dyn Transaction>, meanwhile: impl FnOnce() -> T) -> T {
        self.0.sql("INSERT INTO public.gate DEFAULT VALUES");
        transaction.log(r#"{"held":1}"#).unwrap();
        let held = std::thread::spawn(|| transaction.commit(true));
        self.0.wait_for("PgSleep");
        let result = meanwhile();
        self.0.sql("DELETE FROM public.gate");
        held.join().unwrap().unwrap();
        result
    }
}

/// What a hook read, what another changed meanwhile, and whether the first must be run again. At the start
/// `w/abcdef-2` and `w/abcdef-4` are there.
const MEETINGS: [(Work, &str, Option<&str>, bool); 13] = [
    (|it| it.get("w/abcdef-2").map(drop), "w/abcdef-2", Some("changed"), true),
    (|it| it.get("w/abcdef-2").map(drop), "w/abcdef-2", None, true),
    (|it| it.get("w/abcdef-3").map(drop), "w/abcdef-3", Some("added"), true),
    (|it| it.get("w/abcdef-3").map(drop), "w/abcdef-30", Some("added"), false),
    (|it| it.scan("w/abcdef-", None, 9).map(drop), "w/abcdef-5", Some("added"), true),
    (|it| it.scan("w/abcdef", None, 9).map(drop), "w/abcdef-4", None, true),
    (|it| it.scan("w/abc", None, 9).map(drop), "w/abcdef-4", Some("changed"), true),
    (|it| it.scan("w", None, 9).map(drop), "w/abcdef-1", Some("added"), true),
    (|it| it.scan("w/abcdef", None, 2).map(drop), "w/abcdef-3", Some("added"), true),
    (|it| it.scan("w/abcdef", None, 2).map(drop), "w/abcdef-5", Some("added"), false),
    (|it| it.scan("w/abcdef", Some("w/abcdef-2"), 9).map(drop), "w/abcdef-2", None, false),
    (|it| it.scan("w/abcdef", None, 9).map(drop), "w/abcdeg-1", Some("added"), false),
    (|it| (0..600).try_for_each(|n| it.get(&format!("w/abcdef-{n}")).map(drop)), "w/abcdef-7", Some("added"), true),
];

fn reset(database: &Database) {
    database.sql("DELETE FROM onceguard.kv; INSERT INTO onceguard.kv VALUES ('w/abcdef-2', ''), ('w/abcdef-4', '')");
}

#[test]
fn a_hook_is_run_again_exactly_when_what_it_read_has_changed() {
    let database = Server::shared().new_database();
    let ledger = database.open();
    for (case, (read, key, value, conflicts)) in MEETINGS.into_iter().enumerate() {
        reset(&database);
        let reader = begun(&ledger, |it| read(it).and_then(|()| it.put("decided", Some("yes"))));
        begun(&ledger, |it| it.put(key, value)).commit(false).unwrap();
        assert_eq!(is_conflict(reader.commit(false)), conflicts, "case {case}");
        assert_eq!(get(&ledger, "decided").is_none(), conflicts, "case {case}");
    }
}

#[test]
fn a_change_that_is_still_being_committed_counts_too() {
    let database = Server::shared().new_database();
    let ledger = database.open();
    let gate = Gate::new(&database);
    for (case, (read, key, value, _)) in MEETINGS.into_iter().enumerate().filter(|(_, meeting)| meeting.3) {
        reset(&database);
        let reader = begun(&ledger, |it| read(it).and_then(|()| it.put("decided", Some("yes"))));
        let waiting = gate.hold(begun(&ledger, |it| it.put(key, value)), || {
            let waiting = std::thread::spawn(|| reader.commit(false));
            database.wait_for("advisory");
            waiting
        });
        assert!(is_conflict(waiting.join().unwrap()), "case {case}");
    }
}

#[test]
fn a_reader_sees_one_moment_and_is_never_run_again() {
    let ledger = Server::shared().new_database().open();
    put(&ledger, "a", "old");
    let mut reader = begun(&ledger, |it| it.scan("", None, 9).map(drop));
    begun(&ledger, |it| it.put("a", Some("new")).and_then(|()| it.put("b", Some("new")))).commit(true).unwrap();
    assert_eq!(reader.get("b").unwrap(), None);
    reader.commit(true).unwrap();
}

#[test]
fn a_page_of_the_log_never_passes_a_commit_that_is_under_way() {
    let database = Server::shared().new_database();
    let ledger = database.open();
    let append = || begun(&ledger, |it| it.log("{}")).commit(false).unwrap();
    append();
    let reading = Gate::new(&database).hold(ledger.begin().unwrap(), || {
        append();
        let reader = ledger.clone();
        let reading = std::thread::spawn(move || reader.read_log(0, 3));
        let is_waiting =
            "SELECT 1 FROM pg_stat_activity WHERE query LIKE '%pg\\_locks%' AND datname = current_database()";
        eventually(|| reading.is_finished() || !database.sql(is_waiting).is_empty());
        // The reader holds nobody up.
        append();
        reading
    });
    assert_eq!(reading.join().unwrap().unwrap().iter().map(|entry| entry.seq).collect::<Vec<_>>(), [1, 2, 3]);
}

/// A ledger, and how many of its commits have lost to another. `before` runs ahead of each commit.
fn counting(ledger: PostgresLedger, before: impl Fn() + Send + Sync + 'static) -> (impl Ledger, Arc<AtomicUsize>) {
    let conflicts = Arc::new(AtomicUsize::new(0));
    let counted = conflicts.clone();
    let commit = move |transaction: Box<dyn Transaction>, flush| {
        before();
        transaction.commit(flush).inspect_err(|_| _ = counted.fetch_add(1, SeqCst))
    };
    (Intercepted::new(ledger, commit), conflicts)
}

fn guard_on(ledger: impl Ledger) -> Guard {
    let guard = Guard::builder(ledger).policy("policy.toml", read_back(true)).build().unwrap();
    // The first write of a tool stores its contract, which all scopes share.
    write(&guard, &guard.new_ticket(), 0);
    guard
}

fn write(guard: &Guard, scope: &str, amount: usize) {
    write_at(guard, scope, amount, guard.now());
}

fn write_at(guard: &Guard, scope: &str, amount: usize, now: u64) {
    let args = format!(r#"{{"customer":"{scope}","amount":{amount},"description":"lamps"}}"#);
    let ticket = guard.new_ticket();
    let step = guard.before_call(&ticket, &Call::new(scope, "create_charge", args), now).unwrap();
    assert!(matches!(step, Step::Send(_)), "{step:?}");
    let step = guard.after_result(&ticket, 0, &Outcome::returned("{}"), now).unwrap();
    assert!(matches!(&step, Step::Reply(reply) if reply.code == "ok"), "{step:?}");
    guard.finish(&ticket, true, now).unwrap();
}

#[test]
fn unrelated_scopes_and_a_person_who_lists_never_make_a_hook_run_again() {
    let database = Server::shared().new_database();
    let (ledger, conflicts) =
        counting(PostgresLedger::open(&format!("{}&pool_size=16", database.url())).unwrap(), || ());
    let (guard, person, is_done) = (guard_on(ledger), guard_on(database.open()), AtomicBool::new(false));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(SeqCst) {
                assert_eq!(person.review_blocking(r#"{"command":"list","open":true}"#).unwrap().code, "ok");
            }
        });
        let guard = &guard;
        let writer = |scope| threads.spawn(move || (0..25).for_each(|n| write(guard, &format!("scope {scope}"), n)));
        let ended: Vec<_> = (0..16).map(writer).collect::<Vec<_>>().into_iter().map(|writer| writer.join()).collect();
        is_done.store(true, SeqCst);
        assert!(ended.iter().all(Result::is_ok));
    });
    assert_eq!(conflicts.load(SeqCst), 0);
}

#[test]
fn a_commit_that_hangs_in_one_scope_holds_up_no_other() {
    let database = Server::shared().new_database();
    let (guard, (keep, kept)) = (guard_on(database.open()), std::sync::mpsc::channel());
    let waylaid = Intercepted::new(database.open(), move |transaction, _| {
        keep.send(transaction).unwrap();
        Ok(())
    });
    let slow = Guard::builder(waylaid).policy("policy.toml", read_back(true));
    let call = Call::new("slow", "create_charge", r#"{"customer":"slow","amount":1,"description":"lamps"}"#);
    slow.build().unwrap().before_call("ticket", &call, guard.now()).unwrap();
    let transaction = kept.recv().unwrap();
    Gate::new(&database).hold(transaction, || (0..20).for_each(|scope| write(&guard, &format!("scope {scope}"), 1)));
}

#[test]
fn pruning_ends_though_its_scope_is_written_to_during_every_page() {
    let database = Server::shared().new_database();
    let (writer, amounts) = (guard_on(database.open()), AtomicUsize::new(100));
    (0..30).for_each(|n| write_at(&writer, ["busy", "ended"][n % 2], n, writer.now() - 365 * 24 * 3600 * 1000));
    let (ledger, conflicts) = counting(database.open(), move || write(&writer, "busy", amounts.fetch_add(1, SeqCst)));
    let pruner = Guard::builder(ledger).build().unwrap();
    let (mut after, mut pruned) = (Value::Null, 0);
    loop {
        let page =
            json(&pruner.review_blocking(&json!({"command": "prune", "after": after}).to_string()).unwrap().details);
        (after, pruned) = (page["next"].clone(), pruned + page["pruned"].as_u64().unwrap());
        if after.is_null() {
            break;
        }
    }
    assert_eq!((pruned, conflicts.load(SeqCst)), (30, 0));
}

#[test]
fn no_writer_of_a_crowded_scope_is_starved() {
    let database = Server::shared().new_database();
    let hosts: Vec<_> = (0..4).map(|_| guard_on(database.open())).collect();
    std::thread::scope(|threads| {
        for (writer, guard) in hosts.iter().cycle().take(64).enumerate() {
            threads.spawn(move || (0..3).for_each(|n| write(guard, "crowded", writer * 3 + n)));
        }
    });
}

#[test]
fn a_host_that_hangs_in_its_turn_is_waited_for_only_briefly() {
    let database = Server::shared().new_database();
    database.sql(
        "CREATE TABLE public.limits (wait text); ALTER FUNCTION pg_advisory_lock(bigint) RENAME TO true_lock;
         CREATE FUNCTION pg_catalog.pg_advisory_lock(bigint) RETURNS void LANGUAGE sql
         AS $$ INSERT INTO public.limits VALUES (current_setting('lock_timeout')); SELECT true_lock($1) $$",
    );
    let ledger = PostgresLedger::open(&format!("{}&connect_timeout=12", database.url())).unwrap();
    let change: Work = |it| it.get("key").and_then(|_| it.put("key", Some("mine")));
    let lose_and_retry = || {
        let loser = begun(&ledger, change);
        put(&ledger, "key", "theirs");
        assert!(is_conflict(loser.commit(false)));
        begun(&ledger, change)
    };
    let _hung = lose_and_retry();
    lose_and_retry().commit(false).unwrap();
    assert_eq!(database.sql("SELECT wait FROM public.limits"), "2s");
}
