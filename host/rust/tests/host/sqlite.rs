use std::fs;
use std::path::{Path, PathBuf};

use onceguard::{Guard, Ledger, LedgerErrorKind, SqliteLedger};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::ledgers::increment;
use crate::support::{BARE, World, charge, child, child_argument, get, put};

fn new_path() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new folder").join("ledger.db");
    (folder, path)
}

/// A closed ledger of some sixty pages.
fn filled() -> (TempDir, PathBuf) {
    let (folder, path) = new_path();
    let ledger = SqliteLedger::open(&path).unwrap();
    (0..20).for_each(|n| put(&ledger, &format!("key {n}"), &"x".repeat(3000)));
    (folder, path)
}

fn files_beside(path: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(path.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    // The index holds no data, and every reader writes to it.
    let paths = paths.filter(|path| !path.to_string_lossy().ends_with("-shm"));
    let mut files: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    files.sort();
    files
}

#[track_caller]
fn assert_refused_untouched(path: &Path, reason: &str) {
    let before = files_beside(path);
    let error = SqliteLedger::open(path).unwrap_err();
    assert_eq!(error.kind(), LedgerErrorKind::Refused, "{error}");
    assert!(error.to_string().contains(reason) && error.to_string().contains("ledger.db"), "{error}");
    assert!(files_beside(path) == before, "{error}: the files changed");
}

#[test]
fn many_processes_create_and_share_one_ledger() {
    if let Some(path) = child_argument() {
        return (0..4).for_each(|_| {
            let ledger = SqliteLedger::open(&path).unwrap();
            (0..5).for_each(|_| increment(&ledger));
        });
    }
    for _ in 0..3 {
        let (_folder, path) = new_path();
        let children: Vec<_> = (0..12).map(|_| child(&path).spawn().unwrap()).collect();
        assert!(children.into_iter().all(|mut child| child.wait().unwrap().success()));
        assert_eq!(get(&SqliteLedger::open(&path).unwrap(), "count").as_deref(), Some("240"));
    }
}

#[test]
fn a_process_that_dies_keeps_its_commits_and_frees_the_lock() {
    if let Some(path) = child_argument() {
        let ledger = SqliteLedger::open(path).unwrap();
        put(&ledger, "key", "committed");
        let mut transaction = ledger.begin().unwrap();
        transaction.put("key", Some("not committed")).unwrap();
        std::process::exit(7);
    }
    let (_folder, path) = new_path();
    assert_eq!(child(&path).status().unwrap().code(), Some(7));
    assert_eq!(get(&SqliteLedger::open(&path).unwrap(), "key").as_deref(), Some("committed"));
}

#[test]
fn closing_a_second_handle_keeps_the_first_ones_locks() {
    if let Some(path) = child_argument() {
        return increment(&SqliteLedger::open(path).unwrap());
    }
    let (_folder, path) = new_path();
    let first = SqliteLedger::open(&path).unwrap();
    increment(&first);
    increment(&SqliteLedger::open(&path).unwrap());
    // Without our lock, the child would take itself for the last user and delete the log that we write to.
    for _ in 0..2 {
        assert!(child(&path).status().unwrap().success());
        assert!(path.with_extension("db-wal").exists());
        increment(&first);
    }
    assert_eq!(get(&first, "count").as_deref(), Some("6"));
}

#[cfg(unix)]
#[test]
fn a_new_ledger_is_for_its_owner_alone() {
    use std::os::unix::fs::MetadataExt;
    let (_folder, path) = new_path();
    let _open = SqliteLedger::open(&path).unwrap();
    let paths = [path.parent().unwrap(), &path, &path.with_extension("db-wal"), &path.with_extension("db-shm")];
    assert_eq!(paths.map(|path| path.metadata().unwrap().mode() & 0o777), [0o700, 0o600, 0o600, 0o600]);
}

#[cfg(unix)]
#[test]
fn a_ledger_can_be_reached_through_a_link() {
    let (folder, path) = filled();
    let link = folder.path().join("file:link?mode=ro");
    std::os::unix::fs::symlink(&path, &link).unwrap();
    put(&SqliteLedger::open(link).unwrap(), "key", "value");
    assert_eq!(get(&SqliteLedger::open(path).unwrap(), "key").as_deref(), Some("value"));
}

#[cfg(unix)]
#[test]
fn an_empty_file_is_no_ledger_until_it_is_made_a_private_one() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("touched.db");
    fs::write(&path, "").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    assert_eq!(SqliteLedger::open_existing(&path).unwrap_err().kind(), LedgerErrorKind::Missing);
    assert_eq!(path.metadata().unwrap().len(), 0);
    put(&SqliteLedger::open(&path).unwrap(), "key", "value");
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn opening_an_existing_ledger_creates_nothing() {
    let (folder, path) = new_path();
    assert_eq!(SqliteLedger::open_existing(&path).unwrap_err().kind(), LedgerErrorKind::Missing);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    assert!(SqliteLedger::open(&folder).unwrap_err().to_string().ends_with("it is not a file"));
}

#[test]
fn a_newer_ledger_is_refused_untouched() {
    let (_folder, path) = filled();
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    assert_refused_untouched(&path, "upgrade onceguard");
}

#[test]
fn a_newer_ledger_whose_host_crashed_is_refused_untouched() {
    let (_folder, path) = filled();
    let newer = Connection::open(&path).unwrap();
    newer.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    newer.pragma_update(None, "user_version", 2).unwrap();
    drop(newer);
    assert_refused_untouched(&path, "upgrade onceguard");
}

#[test]
fn a_ledger_upgraded_while_open_takes_no_more_writes() {
    let (_folder, path) = new_path();
    let ledger = SqliteLedger::open(&path).unwrap();
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    assert_eq!(ledger.begin().err().unwrap().kind(), LedgerErrorKind::Refused);
}

#[test]
fn another_programs_database_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ledger.db");
    Connection::open(&path).unwrap().execute_batch("CREATE TABLE kv (key, value)").unwrap();
    assert_refused_untouched(&path, "another program's database");
}

#[test]
fn a_damaged_ledger_is_refused_untouched() {
    let (_folder, path) = filled();
    let good = fs::read(&path).unwrap();
    let overwritten = |at: usize| [&good[..at], &[0xAB; 64], &good[at + 64..]].concat();
    let pages = (0..good.len()).step_by(4096).map(overwritten);
    let cut = [1, 50, 4096, good.len() / 2].map(|length| good[..length].to_vec());
    for damaged in pages.chain(cut).chain([overwritten(100), b"version = 1\n".to_vec()]) {
        fs::write(&path, damaged).unwrap();
        assert_refused_untouched(&path, "is damaged");
    }
    fs::write(&path, good).unwrap();
    Connection::open(&path).unwrap().execute_batch("DROP TABLE log").unwrap();
    assert_refused_untouched(&path, "is damaged");
}

#[test]
fn a_locked_ledger_stops_writes_until_it_is_free() {
    let (_folder, path) = new_path();
    let world = World::with(Guard::builder(SqliteLedger::open(&path).unwrap()), BARE);
    let other = Connection::open(&path).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let answer = world.call(charge());
    assert!(answer.failure.unwrap().to_string().contains("stayed locked"));
    assert_eq!(world.service.requests(), 0);
    drop(other);
    assert_eq!((world.call(charge()).code.as_str(), world.service.charges()), ("ok", 1));
}

/// A limit on the size of files stands in for a full disk, which a test cannot make without privileges.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_stops_writes_until_there_is_room() {
    let Some(path) = child_argument() else {
        let (_folder, path) = new_path();
        return assert!(child(&path).status().unwrap().success());
    };
    // SAFETY: these take plain values, and change only this child process.
    let limit_files = |bytes| unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        assert_eq!(
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY }),
            0
        );
    };
    let world = World::with(Guard::builder(SqliteLedger::open(&path).unwrap()), BARE);
    limit_files(path.with_extension("db-wal").metadata().unwrap().len());
    let refused = world.call(charge());
    limit_files(libc::RLIM_INFINITY);
    assert_eq!((refused.code.as_str(), world.service.requests()), ("ledger-error", 0));
    assert_eq!((world.call(charge()).code.as_str(), world.service.charges()), ("ok", 1));
}
