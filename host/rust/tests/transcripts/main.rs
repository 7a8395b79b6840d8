//! Runs tests/contract/transcripts against the real component. The README there specifies the format.
#![cfg(test)]

mod fixtures;
mod hosts;
#[allow(dead_code)]
#[path = "../host/support/postgres.rs"]
mod postgres;
mod print;
mod script;
mod service;
mod story;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use hosts::Kind;
use onceguard::{Ledger, MemoryLedger, SqliteLedger};
use script::Script;
use story::Story;

fn transcripts() -> Vec<(PathBuf, String)> {
    fn walk(folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
    }
    let only = env::var("ONLY").unwrap_or_default();
    let mut paths =
        walk(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/contract/transcripts").canonicalize().unwrap());
    paths.retain(|path| path.extension().is_some_and(|it| it == "txt") && path.to_string_lossy().contains(&only));
    paths.sort();
    assert!(!paths.is_empty(), "found no transcript");
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// In one step, since other tests are reading it.
fn replace(path: &Path, text: &str) {
    let draft = path.with_extension("draft");
    fs::write(&draft, text).and_then(|()| fs::rename(draft, path)).unwrap();
}

fn play(text: &str, kind: Kind, compare: bool) -> Result<String, String> {
    play_on(MemoryLedger::new(), text, kind, compare)
}

/// Gives the transcript with the lines that this guard prints, or the first assertion that fails.
fn play_on(ledger: impl Ledger, text: &str, kind: Kind, compare: bool) -> Result<String, String> {
    let mut script = Script::parse(text)?;
    let mut story = Story::new(kind, Arc::new(ledger));
    for command in &mut script.commands {
        let failure = |reason| format!("{}: {reason}", command.line);
        let printed = story.run(&command.text, &command.document).map_err(failure)?;
        if compare && printed != command.expected {
            return Err(failure(format!(
                "expected\n  {}\ngot\n  {}",
                command.expected.join("\n  "),
                printed.join("\n  ")
            )));
        }
        command.expected = printed;
    }
    Ok(script.to_string())
}

#[test]
fn g7_the_component_gives_every_transcripts_steps() {
    let rewrite = env::var("REWRITE").is_ok_and(|value| value == "1");
    let mut failures = Vec::new();
    for (path, text) in transcripts() {
        match play(&text, Kind::Real, !rewrite) {
            Ok(played) if rewrite && played != text => replace(&path, &played),
            Ok(_) => {}
            Err(reason) => failures.push(format!("{}:{reason}", path.display())),
        }
    }
    assert!(failures.is_empty(), "\n{}\n\n{} failed", failures.join("\n\n"), failures.len());
}

fn play_all_on<L: Ledger>(mut empty_ledger: impl FnMut() -> L) {
    // Under a rewrite the files may not be up to date yet, so only the stories' own assertions are checked.
    let compare = !env::var("REWRITE").is_ok_and(|value| value == "1");
    let failure = |(path, text): (PathBuf, String)| {
        play_on(empty_ledger(), &text, Kind::Real, compare).err().map(|reason| format!("{}:{reason}", path.display()))
    };
    let failures: Vec<_> = transcripts().into_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "\n{}\n\n{} failed", failures.join("\n\n"), failures.len());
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

#[test]
fn no_rewrite_lets_a_useless_guard_pass_any_transcript() {
    for (path, text) in transcripts() {
        assert!(text.contains("\neffects "), "{} counts no effects", path.display());
        for kind in [Kind::PassesEverything, Kind::SendsEverything, Kind::BlocksEverything] {
            // Stories of ordinary work are there to catch a guard that stops too much.
            let is_excused = kind == Kind::SendsEverything && !text.lines().any(stops_or_recovers);
            assert!(is_excused || play(&text, kind, false).is_err(), "{} passes with {kind:?}", path.display());
        }
    }
}

fn stops_or_recovers(line: &str) -> bool {
    line.rsplit_once(" => reply ").is_some_and(|(_, words)| !words.starts_with("ok"))
}

#[test]
fn the_runner_refuses_a_false_story() {
    let start = "transcript 1\nconfigure one\ncall a c1 post {} => send post\n";
    assert!(play(&format!("{start}apply a/0\neffects post 1\n"), Kind::Real, false).is_ok());
    for (rest, reason) in [
        ("apply a/1", "the guard never sent `a/1`"),
        ("apply a/0\napply a/0\neffects post 1", "`post` has had 2 effects"),
        ("returned a/0 {} => reply o", "the step is not `reply o`"),
        ("returned a/0 {}", "needs ` => `"),
        ("has a nothing like it", "does not hold"),
        ("lacks log post", "holds"),
        ("finish $a.nothing", "`$a.nothing` has no value"),
    ] {
        let failure = play(&format!("{start}{rest}\n"), Kind::Real, false).unwrap_err();
        assert!(failure.contains(reason), "{rest}: {failure}");
    }
    assert!(play(start, Kind::Real, true).unwrap_err().starts_with("3: expected"));
    assert!(play("transcript 2\n", Kind::Real, false).unwrap_err().contains("transcript 1"));
}
