//! Somebody deletes or overwrites a ledger's files under a running host.
#![cfg(unix)]

use std::path::Path;
use std::process::Command;

use onceguard::{Call, Error, Guard, LedgerErrorKind, SqliteLedger};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::support::service::Fault;
use crate::support::{BARE, World, charge, child, child_argument, get, put};

/// A host whose ledger has a write in doubt that `backup.db` does not know of.
struct Scene {
    world: World,
    folder: TempDir,
}

impl Scene {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ledger = SqliteLedger::open(folder.path().join("ledger.db")).unwrap();
        let scene = Self { world: World::with(Guard::builder(ledger), BARE), folder };
        assert_eq!(scene.world.call(charge_in("earlier")).code, "ok");
        scene.sql(&format!("VACUUM INTO '{}'", scene.folder.path().join("backup.db").display()));
        scene.world.service.cue(Fault::AnswerLost);
        assert_eq!(scene.world.call(charge()).code, "needs-person");
        scene
    }

    fn sql(&self, text: &str) {
        Connection::open(self.folder.path().join("ledger.db")).unwrap().execute_batch(text).unwrap();
    }

    #[track_caller]
    fn assert_writes_stop(&self, reason: &str) {
        for call in [charge(), charge_in("later")] {
            let answer = self.world.call(call);
            let Some(Error::Ledger(error)) = &answer.failure else { panic!("{reason}: {answer:?}") };
            assert!(
                error.kind() == LedgerErrorKind::Refused && error.to_string().contains(reason),
                "{reason}: {error}"
            );
        }
        assert_eq!(self.world.service.charges(), 2, "{reason}");
        assert_eq!(self.world.call(Call::new("order", "list_charges", "{}")).code, "pass");
    }
}

/// In another process, since closing one of the files here would drop this one's locks.
#[track_caller]
fn shell(folder: impl AsRef<Path>, script: &str) {
    assert!(Command::new("sh").args(["-c", script]).current_dir(folder).status().unwrap().success(), "{script}");
}

fn charge_in(scope: &str) -> Call {
    Call::new(scope, "create_charge", charge().args)
}

#[test]
fn writes_stop_whatever_is_done_to_the_files() {
    for (script, reason) in [
        ("rm ledger.db", "it was deleted or replaced"),
        ("mv backup.db ledger.db", "it was deleted or replaced"),
        (": > ledger.db", "it was emptied"),
        ("cp backup.db ledger.db", "it was overwritten"),
        ("cp -p backup.db ledger.db; rm ledger.db-*", "it was overwritten"),
        ("rm ledger.db-wal", "its `-wal` file was deleted"),
        ("mv ledger.db-wal aside; cp aside ledger.db-wal", "its `-wal` file was deleted or replaced"),
        (": > ledger.db-wal", "its `-wal` file was emptied"),
        ("rm ledger.db-shm", "its `-shm` file was deleted"),
        (": > ledger.db-shm", "its `-shm` file was emptied"),
    ] {
        let scene = Scene::new();
        shell(&scene.folder, script);
        scene.assert_writes_stop(reason);
    }
}

#[test]
fn a_checkpoint_does_not_hide_a_copy_that_follows_it() {
    for mode in ["PASSIVE", "TRUNCATE"] {
        let scene = Scene::new();
        scene.sql(&format!("PRAGMA wal_checkpoint({mode})"));
        shell(&scene.folder, "cp backup.db ledger.db");
        scene.assert_writes_stop("ledger.db");
    }
}

#[test]
fn writes_stop_when_a_backup_is_restored_through_sqlite() {
    let scene = Scene::new();
    scene.sql(&format!(
        "ATTACH '{}' AS backup; BEGIN; DELETE FROM kv; DELETE FROM log;
         INSERT INTO kv SELECT * FROM backup.kv; INSERT INTO log SELECT * FROM backup.log; COMMIT",
        scene.folder.path().join("backup.db").display()
    ));
    scene.assert_writes_stop("an older copy was put in its place");
}

#[test]
fn after_the_log_or_its_index_is_deleted_a_restarted_host_still_holds_the_retry() {
    for script in ["rm ledger.db-wal", "rm ledger.db-shm", "rm ledger.db-*", "rm ledger.db-wal; touch ledger.db-wal"] {
        let Scene { world, folder } = Scene::new();
        shell(&folder, script);
        let World { sim, service, guard } = world;
        drop(guard);
        let builder = Guard::builder(SqliteLedger::open(folder.path().join("ledger.db")).unwrap());
        let guard = builder.runtime(sim.clone()).policy("policy.toml", BARE).build().unwrap();
        let world = World { sim, service, guard };
        assert_eq!((world.call(charge()).code.as_str(), world.service.charges()), ("needs-person", 2), "{script}");
    }
}

#[test]
fn an_idle_host_that_ends_leaves_a_copied_backup_as_it_is() {
    let Scene { world, folder } = Scene::new();
    shell(&folder, "cp backup.db ledger.db");
    drop(world);
    shell(&folder, "cmp backup.db ledger.db");
}

#[test]
fn a_touch_a_vacuum_and_the_checkpoints_of_another_process_stop_nothing() {
    if let Some(path) = child_argument() {
        let other = Connection::open(path).unwrap();
        return (0..300).zip(["PASSIVE", "RESTART", "TRUNCATE"].iter().cycle()).for_each(|(n, mode)| {
            let grow = format!("INSERT INTO kv VALUES ('wrapper/{n}', hex(zeroblob(999)))");
            other.execute_batch(&format!("PRAGMA synchronous = OFF; {grow}; PRAGMA wal_checkpoint({mode})")).unwrap();
        });
    }
    let scene = Scene::new();
    let ledger = &**scene.world.guard.ledger();
    shell(&scene.folder, "touch -t 200101010000 ledger.db");
    put(ledger, "wrapper/key", "value");
    let mut other = child(&scene.folder.path().join("ledger.db")).spawn().unwrap();
    while other.try_wait().unwrap().is_none() {
        // This looks at the files and takes no lock, so it meets every stage of a checkpoint.
        ledger.read_log(0, 1).unwrap();
    }
    assert!(other.wait().unwrap().success() && get(ledger, "wrapper/299").is_some());
    scene.sql("DELETE FROM kv WHERE key LIKE 'wrapper/%'; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
    assert_eq!((scene.world.call(charge_in("later")).code.as_str(), scene.world.service.charges()), ("ok", 3));
}
