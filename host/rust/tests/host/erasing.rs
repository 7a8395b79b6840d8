//! `Guard::erase`. The command's tests search the bytes of real ledgers.

use onceguard::{Call, Error, Guard, Ledger, LedgerError, LogEntry, MemoryLedger, SqliteLedger, Transaction};

use crate::support::{BARE, World, charge};

#[test]
fn an_erased_write_is_in_no_row_and_on_no_page_of_the_log() {
    let world = World::new(BARE);
    let (call, ledger) = (Call { id: "first".into(), ..charge() }, world.guard.ledger());
    _ = world.call(call.clone());
    let mut transaction = ledger.begin().unwrap();
    (0..2500).for_each(|_| transaction.log("{}").unwrap());
    transaction.commit(false).unwrap();
    assert_eq!(world.call(call.clone()).code, "replayed");
    assert_eq!(world.call(Call { id: "again".into(), ..call.clone() }).code, "needs-confirmation");
    assert!(contents(&**ledger).contains("two lamps"));

    let id = world.writes()[0]["id"].as_str().unwrap().to_owned();
    assert!(world.guard.erase(&id, Some("ann")).unwrap().log_entries >= 3);
    assert_eq!(world.call(call).code, "replayed");
    assert!(!contents(&**ledger).contains("two lamps"), "{}", contents(&**ledger).replace("{}", ""));
    assert_eq!(world.guard.erase(&id, None).unwrap().log_entries, 0);
}

fn contents(ledger: &dyn Ledger) -> String {
    let rows = ledger.begin().unwrap().scan("", None, u32::MAX).unwrap();
    let log = ledger.read_log(0, u32::MAX).unwrap().into_iter().map(|entry| entry.event);
    rows.into_iter().map(|(_, value)| value).chain(log).collect()
}

#[test]
fn a_ledger_that_was_written_before_there_was_erasing_says_so_and_is_not_changed() {
    struct Plain(MemoryLedger);
    impl Ledger for Plain {
        fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
            self.0.begin()
        }

        fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
            self.0.read_log(after, limit)
        }
    }
    let world = World::with(Guard::builder(Plain(MemoryLedger::new())), BARE);
    _ = world.call(charge());
    let error = world.guard.erase(world.writes()[0]["id"].as_str().unwrap(), None).unwrap_err();
    assert!(matches!(&error, Error::Ledger(error) if error.to_string().contains("cannot erase")), "{error}");
    assert_eq!(world.writes()[0]["erased"], false);
}

#[test]
fn writers_on_other_connections_lose_nothing_to_a_scrub() {
    let folder = tempfile::tempdir().unwrap();
    let open = || SqliteLedger::open(folder.path().join("ledger.db")).unwrap();
    let (scrubbed, written) = (open(), open());
    std::thread::scope(|scope| {
        scope.spawn(|| (0..100).for_each(|_| crate::ledgers::increment(&written)));
        (0..5).for_each(|_| scrubbed.scrub().unwrap());
    });
    assert_eq!(crate::support::get(&scrubbed, "count").as_deref(), Some("100"));
}
