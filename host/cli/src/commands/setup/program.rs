//! The command line that a client is given. Every path in it is absolute, since a client runs it from any folder and
//! with a PATH of its own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use onceguard::PostgresLedger;

use crate::exit::Problem;
use crate::options::{GuardArgs, Place};
use crate::origin::RefreshArg;

/// A flag, and its value if it takes one.
pub type Flag = (String, Option<String>);

/// The program as it was started. `current_exe` would give Python for the wheel's command, and would resolve the link
/// that a package manager keeps across upgrades.
pub fn locate(program: &OsStr) -> Result<String> {
    let own = std::env::current_exe().ok().filter(|own| own.file_stem().is_some_and(|name| name == "onceguard"));
    let lost = || Problem::failed("cannot tell where the `onceguard` program is", "run it by its full path");
    absolute(&find(Path::new(program)).or(own).ok_or_else(lost)?)
}

/// The file that a shell would run.
pub fn find(program: &Path) -> Option<PathBuf> {
    let folders = match program.components().count() {
        1 => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
        _ => vec![PathBuf::new()],
    };
    let paths = folders.into_iter().map(|folder| folder.join(program));
    paths.flat_map(|path| [path.with_added_extension(std::env::consts::EXE_EXTENSION), path]).find(|it| it.is_file())
}

pub fn guard_flags(guard: &GuardArgs, refresh: &RefreshArg) -> Result<Vec<Flag>> {
    let mut flags = Vec::new();
    let mut add = |name: &str, value: Option<String>| flags.push((format!("--{name}"), value));
    for policy in &guard.policies {
        add("policy", Some(absolute(policy)?));
    }
    match guard.ledger.given() {
        Some(Place::File(path)) => add("ledger", Some(absolute(&path)?)),
        Some(Place::Url(url)) => add("ledger", Some(PostgresLedger::location_of(&url)?)),
        None => {}
    }
    let origin = &guard.component.origin;
    for (flag, path) in origin.files() {
        add(flag, Some(absolute(path)?));
    }
    origin.address().into_iter().for_each(|address| add("guard", Some(address.to_owned())));
    refresh.refresh.into_iter().for_each(|period| add("refresh", Some(format!("{}s", period.as_secs()))));
    if origin.registry.plain_http {
        add("plain-http", None);
    }
    guard.component.limits().for_each(|(flag, limit)| add(flag, Some(limit.to_string())));
    Ok(flags)
}

pub fn flag_words(flags: &[Flag]) -> impl Iterator<Item = String> {
    flags.iter().cloned().flat_map(|(flag, value)| [flag].into_iter().chain(value))
}

pub fn absolute(path: &Path) -> Result<String> {
    let path = std::path::absolute(path)?;
    Ok(path.to_str().with_context(|| format!("the path `{}` is not Unicode", path.display()))?.to_owned())
}

pub fn shell_line(words: impl IntoIterator<Item = String>) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "/._-:@".contains(character);
    let quoted = words.into_iter().map(|word| match !word.is_empty() && word.chars().all(is_plain) {
        true => word,
        false => format!("'{}'", word.replace('\'', r"'\''")),
    });
    quoted.collect::<Vec<_>>().join(" ")
}
