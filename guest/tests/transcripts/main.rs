//! Tells every transcript to the native guard, and checks what the ledger sees and no transcript can.
#![cfg(test)]

mod flushes;
#[path = "../support/ledger.rs"]
#[expect(dead_code, reason = "only the simulation loses commits")]
mod ledger;
mod native;
#[path = "../../../tests/contract/runner/mod.rs"]
mod runner;
mod stored_context;
mod useless;

use std::path::{Path, PathBuf};
use std::{env, fs};

use native::Native;
use onceguard_guest as wit;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/contract/transcripts")
}

/// In one step, since other tests are reading it.
fn replace(path: &Path, text: &str) {
    let draft = path.with_extension("draft");
    fs::write(&draft, text).and_then(|()| fs::rename(draft, path)).unwrap();
}

#[test]
fn the_native_guard_gives_every_transcripts_steps() {
    let rewrite = env::var("REWRITE").is_ok_and(|value| value == "1");
    runner::check_each(&folder(), |path, text| {
        let played = runner::play(Native::default(), text, !rewrite)?;
        if rewrite && played != text {
            replace(path, &played);
        }
        Ok(())
    });
}

#[test]
fn the_runner_refuses_a_false_story() {
    let start = "transcript 1\nconfigure one\ncall a c1 post {} => send post\n";
    assert!(runner::play(Native::default(), &format!("{start}apply a/0\neffects post 1\n"), false).is_ok());
    for (rest, reason) in [
        ("apply a/1", "the guard never sent `a/1`"),
        ("apply a/0\napply a/0\neffects post 1", "`post` has had 2 effects"),
        ("returned a/0 {} => reply o", "the step is not `reply o`"),
        ("returned a/0 {}", "needs ` => `"),
        ("has a nothing like it", "does not hold"),
        ("lacks log post", "holds"),
        ("finish $a.nothing", "`$a.nothing` has no value"),
    ] {
        let failure = runner::play(Native::default(), &format!("{start}{rest}\n"), false).unwrap_err();
        assert!(failure.contains(reason), "{rest}: {failure}");
    }
    assert!(runner::play(Native::default(), start, true).unwrap_err().starts_with("3: expected"));
    assert!(runner::play(Native::default(), "transcript 2\n", false).unwrap_err().contains("transcript 1"));
}
