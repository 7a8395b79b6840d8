//! What every ledger must do.

use onceguard::{Ledger, LedgerError, LedgerErrorKind, LogEntry, MemoryLedger, SqliteLedger, Transaction};

use crate::support::postgres::Server;
use crate::support::{get, put};

macro_rules! on_each_ledger {
    ($($test:ident),* $(,)?) => {
        mod memory {
            $(#[test] fn $test() { super::$test(&super::MemoryLedger::new()) })*
        }
        mod sqlite {
            $(#[test] fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(&super::SqliteLedger::open(folder.path().join("ledger.db")).unwrap())
            })*
        }
        mod postgres {
            $(#[test] fn $test() { super::$test(&super::Server::shared().new_database().open()) })*
        }
    };
}

on_each_ledger!(
    a_transaction_sees_its_own_writes,
    a_dropped_transaction_leaves_nothing,
    text_stays_text,
    a_scan_is_ordered_bounded_and_resumable,
    the_log_is_read_in_pages,
    concurrent_increments_are_not_lost,
    a_scan_sees_its_own_writes_within_its_limit,
    any_text_may_be_asked_for,
    the_log_is_trimmed_but_for_its_last_entry,
    a_rewritten_and_scrubbed_log_keeps_its_numbers,
);

fn a_transaction_sees_its_own_writes(ledger: &dyn Ledger) {
    put(ledger, "a", "old");
    put(ledger, "b", "old");
    let mut transaction = ledger.begin().unwrap();
    transaction.put("a", None).unwrap();
    transaction.put("b", Some("new")).unwrap();
    transaction.put("never there", None).unwrap();
    assert_eq!(transaction.get("a").unwrap(), None);
    assert_eq!(transaction.scan("", None, 9).unwrap(), [("b".to_owned(), "new".to_owned())]);
    transaction.commit(false).unwrap();
    assert_eq!((get(ledger, "a"), get(ledger, "b").as_deref()), (None, Some("new")));
}

fn a_dropped_transaction_leaves_nothing(ledger: &dyn Ledger) {
    put(ledger, "kept", "1");
    let mut transaction = ledger.begin().unwrap();
    for (key, value) in [("kept", Some("2")), ("kept", None), ("added", Some("3"))] {
        transaction.put(key, value).unwrap();
    }
    transaction.log("{}").unwrap();
    drop(transaction);
    assert_eq!((get(ledger, "kept").as_deref(), get(ledger, "added")), (Some("1"), None));
    assert_eq!(ledger.read_log(0, 9).unwrap(), []);
}

fn text_stays_text(ledger: &dyn Ledger) {
    let large = "é".repeat(2 << 20);
    let rows = [("'; DROP TABLE kv; --", "\"\\ $1 ?"), ("007", "1.10"), ("7", ""), ("A", "🙂\r\n"), ("a", &large)];
    rows.iter().for_each(|(key, value)| put(ledger, key, value));
    for (key, value) in rows {
        assert!(get(ledger, key).as_deref() == Some(value), "{key}");
    }
}

fn a_scan_is_ordered_bounded_and_resumable(ledger: &dyn Ledger) {
    let keys = [
        "", " ", "W/1", "w", "w ", "w%", "w/", "w/ ", "w/1", "w/1 ", "w/10", "w/2", "w/B", "w/a", "w/~", "w/~~", "w0",
        "w_", "~",
    ];
    keys.iter().rev().for_each(|key| put(ledger, key, key));
    let mut transaction = ledger.begin().unwrap();
    for prefix in ["", "w", "w/", "w/1", "w%", "w_", "w/~", "x"] {
        for after in keys.into_iter().chain(["v", "w/15"]).map(Some).chain([None]) {
            for limit in [0, 2, u32::MAX] {
                let wanted = keys.into_iter().filter(|key| key.starts_with(prefix) && Some(*key) > after);
                let wanted: Vec<_> = wanted.take(limit as usize).map(|key| (key.to_owned(), key.to_owned())).collect();
                assert_eq!(transaction.scan(prefix, after, limit).unwrap(), wanted, "{prefix:?} {after:?} {limit}");
            }
        }
    }
}

fn the_log_is_read_in_pages(ledger: &dyn Ledger) {
    let events: Vec<_> = (0..7).map(|n| format!(r#"{{"n": {n}}}"#)).collect();
    for events in events.chunks(2) {
        let mut transaction = ledger.begin().unwrap();
        events.iter().for_each(|event| transaction.log(event).unwrap());
        transaction.commit(false).unwrap();
    }
    let mut after = 0;
    for wanted in events.chunks(3) {
        let page = ledger.read_log(after, 3).unwrap();
        after = page.last().unwrap().seq;
        assert_eq!(page.into_iter().map(|entry| entry.event).collect::<Vec<_>>(), wanted);
    }
    assert_eq!([after, u64::MAX].map(|after| ledger.read_log(after, 3).unwrap().len()), [0, 0]);
}

fn a_scan_sees_its_own_writes_within_its_limit(ledger: &dyn Ledger) {
    ["a", "b", "c", "e", "g"].iter().for_each(|key| put(ledger, key, "old"));
    let mut transaction = ledger.begin().unwrap();
    for (key, value) in [("a", None), ("b", None), ("d", Some("new")), ("e", Some("new")), ("h", Some("new"))] {
        transaction.put(key, value).unwrap();
    }
    let rows = transaction.scan("", None, 4).unwrap();
    assert_eq!(
        rows.iter().map(|(key, value)| format!("{key} {value}")).collect::<Vec<_>>(),
        ["c old", "d new", "e new", "g old"]
    );
}

/// Only stored keys are printable. A person's `--after` can be anything.
fn any_text_may_be_asked_for(ledger: &dyn Ledger) {
    ["a", "b"].iter().for_each(|key| put(ledger, key, key));
    let mut transaction = ledger.begin().unwrap();
    for text in ["a\0", "aé", &"a".repeat(10_000)] {
        assert_eq!((transaction.get(text).unwrap(), transaction.scan(text, None, 9).unwrap().len()), (None, 0));
        assert_eq!(transaction.scan("", Some(text), 9).unwrap(), [("b".to_owned(), "b".to_owned())]);
    }
    transaction.put("c", Some("c")).unwrap();
    transaction.commit(false).unwrap();
}

fn the_log_is_trimmed_but_for_its_last_entry(ledger: &dyn Ledger) {
    let append = |count| {
        let mut transaction = ledger.begin().unwrap();
        (0..count).for_each(|_| transaction.log("{}").unwrap());
        transaction.commit(false).unwrap();
    };
    let kept = || ledger.read_log(0, u32::MAX).unwrap().iter().map(|entry| entry.seq).collect::<Vec<_>>();
    ledger.trim_log(9).unwrap();
    append(6000);
    ledger.trim_log(5997).unwrap();
    assert_eq!(kept(), [5998, 5999, 6000]);
    ledger.trim_log(u64::MAX).unwrap();
    append(1);
    assert_eq!(kept(), [6000, 6001]);
}

fn a_rewritten_and_scrubbed_log_keeps_its_numbers(ledger: &dyn Ledger) {
    let append = |events: &[&str]| {
        let mut transaction = ledger.begin().unwrap();
        events.iter().for_each(|event| transaction.log(event).unwrap());
        transaction.commit(false).unwrap();
    };
    let entries = |entries: &[(u64, &str)]| -> Vec<_> {
        entries.iter().map(|(seq, event)| LogEntry::new(*seq, (*event).to_owned())).collect()
    };
    put(ledger, "kept", "1");
    append(&["a", "b", "c", "d"]);
    ledger.trim_log(1).unwrap();
    ledger.rewrite_log(&entries(&[(1, "gone"), (2, "'é"), (4, "D"), (5, "not yet")])).unwrap();
    ledger.scrub().unwrap();
    append(&["e"]);
    assert_eq!(ledger.read_log(0, 9).unwrap(), entries(&[(2, "'é"), (3, "c"), (4, "D"), (5, "e")]));
    assert_eq!(get(ledger, "kept").as_deref(), Some("1"));
}

pub fn increment(ledger: &dyn Ledger) {
    let add_one = |mut transaction: Box<dyn Transaction>| -> Result<(), LedgerError> {
        let count: u32 = transaction.get("count")?.map_or(0, |count| count.parse().unwrap());
        transaction.put("count", Some(&(count + 1).to_string()))?;
        transaction.commit(true)
    };
    while let Err(error) = ledger.begin().and_then(add_one) {
        assert_eq!(error.kind(), LedgerErrorKind::Conflict, "{error}");
    }
}

fn concurrent_increments_are_not_lost(ledger: &dyn Ledger) {
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..25).for_each(|_| increment(ledger)));
        }
    });
    assert_eq!(get(ledger, "count").as_deref(), Some("200"));
}
