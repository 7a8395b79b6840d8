//! Tells every transcript to the real component, on each ledger.
#![cfg(test)]

mod fixtures;
mod hosts;
#[allow(dead_code)]
#[path = "../host/support/postgres.rs"]
mod postgres;
#[path = "../../../../tests/contract/runner/mod.rs"]
mod runner;

use std::path::Path;

use hosts::Nameless;
use onceguard::{self as wit, Ledger, MemoryLedger, SqliteLedger};

fn play_all_on<L: Ledger>(mut empty_ledger: impl FnMut() -> L) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/contract/transcripts");
    runner::check_each(&folder, |_, text| runner::play(Nameless::new(empty_ledger()), text, true).map(drop));
}

#[test]
fn g7_the_component_gives_every_transcripts_steps() {
    play_all_on(MemoryLedger::new);
}

#[test]
fn every_transcript_reads_the_same_on_sqlite() {
    let (folder, mut names) = (tempfile::tempdir().unwrap(), 0..);
    play_all_on(|| SqliteLedger::open(folder.path().join(format!("{}.db", names.next().unwrap()))).unwrap());
}

#[test]
fn every_transcript_reads_the_same_on_postgres() {
    let database = postgres::Server::shared().new_database();
    let ledger = database.open();
    play_all_on(|| {
        database.sql("DELETE FROM onceguard.kv; DELETE FROM onceguard.log");
        ledger.clone()
    });
}
