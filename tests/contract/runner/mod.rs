//! Tells transcripts to a guard. ../transcripts/README.md specifies the format.
//!
//! The guest's tests include this for the native guard, and the Rust host's for the component. Each has the WIT's
//! types as its own, and names the crate that holds them `crate::wit`.

mod print;
pub mod script;
mod service;
pub mod story;

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use script::Script;
use story::Story;

use crate::wit::{Call, Outcome, Step};

pub type Fallible<T> = Result<T, Box<dyn Error>>;

pub enum Hook<'a> {
    BeforeCall(&'a Call),
    AfterResult(u32, Outcome),
    OnTimeout(u32),
    Resume,
    Review(&'a str),
}

/// One configured guard.
pub trait Host {
    fn step(&self, ticket: &str, hook: Hook, now: u64) -> Fallible<Step>;
    fn finish(&self, ticket: &str, delivered: bool, now: u64) -> Fallible<()>;
}

/// The ledger that all the hosts of one story share.
pub trait Stage {
    /// An empty `policy` stands for none.
    fn configure(&self, file_name: &str, policy: &str, options: &str) -> Fallible<Box<dyn Host>>;
    fn log(&self) -> Fallible<Vec<String>>;
}

/// Every transcript under the folder, or those whose path holds `$ONLY`.
pub fn transcripts(folder: &Path) -> Vec<(PathBuf, String)> {
    fn walk(folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
    }
    let only = std::env::var("ONLY").unwrap_or_default();
    let mut paths = walk(&folder.canonicalize().unwrap());
    paths.retain(|path| path.extension().is_some_and(|it| it == "txt") && path.to_string_lossy().contains(&only));
    paths.sort();
    assert!(!paths.is_empty(), "found no transcript");
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Gives the transcript with the lines that this guard prints, or the first assertion that fails.
pub fn play(stage: impl Stage + 'static, text: &str, compare: bool) -> Result<String, String> {
    let mut script = Script::parse(text)?;
    let mut story = Story::new(stage);
    for command in &mut script.commands {
        let failure = |reason| format!("{}: {reason}", command.line);
        let printed = story.run(&command.text, &command.document).map_err(failure)?;
        if compare && printed != command.expected {
            let [expected, printed] = [&command.expected, &printed].map(|lines| lines.join("\n  "));
            return Err(failure(format!("expected\n  {expected}\ngot\n  {printed}")));
        }
        command.expected = printed;
    }
    Ok(script.to_string())
}

/// Checks every transcript, and reports all that fail.
pub fn check_each(folder: &Path, mut check: impl FnMut(&Path, &str) -> Result<(), String>) {
    let failure =
        |(path, text): (PathBuf, String)| check(&path, &text).err().map(|why| format!("{}:{why}", path.display()));
    let failures: Vec<_> = transcripts(folder).into_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "\n{}\n\n{} failed", failures.join("\n\n"), failures.len());
}
