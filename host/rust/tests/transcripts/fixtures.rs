//! The ledgers of tests/contract/fixtures, whose README says what they are.

use std::fs;
use std::path::{Path, PathBuf};

use onceguard::{Ledger, PostgresLedger, SqliteLedger};

use crate::hosts::Nameless;
use crate::postgres::Server;
use crate::runner::script::Script;
use crate::runner::story::Story;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/contract/fixtures")
}

/// Only the transcript's own assertions are checked, since the wording of notices is not promised.
fn tell(release: &Path, transcript: &str, ledger: impl Ledger) {
    let read = |name| fs::read_to_string(release.join(name)).unwrap();
    let mut story = Story::new(Nameless::new(ledger));
    story.run("configure policy", &read("policy.toml")).unwrap();
    for command in Script::parse(&read(transcript)).unwrap().commands {
        if let Err(reason) = story.run(&command.text, &command.document) {
            panic!("{}:{}: {reason}", release.join(transcript).display(), command.line);
        }
    }
}

fn go_on_from_copies(release: &Path, ledgers: &Path) {
    let copy = tempfile::tempdir().unwrap();
    fs::write(copy.path().join("ledger.db"), fs::read(ledgers.join("ledger.db")).unwrap()).unwrap();
    tell(release, "sequel.txt", SqliteLedger::open_existing(copy.path().join("ledger.db")).unwrap());
    let database = Server::shared().new_database();
    database.sql(&format!("\\i '{}'", ledgers.join("ledger.sql").display()));
    tell(release, "sequel.txt", PostgresLedger::open_existing(&database.url()).unwrap());
}

#[test]
fn the_ledgers_of_every_release_can_be_carried_on() {
    let entries = fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.join("story.txt").exists()).collect();
    assert!(!releases.is_empty());
    releases.iter().for_each(|release| go_on_from_copies(release, release));
}

/// It leaves its ledgers where tests/contract/fixtures/make takes them from.
#[test]
fn this_release_stores_every_state_and_goes_on_from_a_copy() {
    let release = fixtures().join(env!("CARGO_PKG_VERSION"));
    let made = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixtures");
    let _ = fs::remove_dir_all(&made);
    tell(&release, "story.txt", SqliteLedger::open(made.join("ledger.db")).unwrap());
    let database = Server::shared().new_database();
    tell(&release, "story.txt", database.open());
    database.server.order(&format!("dump {} {}", database.name, made.join("ledger.sql").display()));
    go_on_from_copies(&release, &made);
}
