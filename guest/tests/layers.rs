//! Holds the guest's layout: the order of its parts, and how far a type's methods may spread.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex_lite::Regex;

const MAX_PARTS: usize = 15;
const MAX_FILES_OF_A_TYPE: usize = 3;

/// Each source file's path under src/, with its text. Unit tests may use any part, so they are left out.
fn sources() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut unseen, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(path) = unseen.pop() {
        let name = path.strip_prefix(&root).unwrap().to_string_lossy().replace('\\', "/");
        if path.is_dir() {
            unseen.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if name.ends_with(".rs") && !name.contains("tests") {
            let text = fs::read_to_string(path).unwrap();
            sources.push((name, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()));
        }
    }
    sources
}

fn captures<'t>(pattern: &str, text: &'t str) -> Vec<&'t str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

fn part_of(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap()
}

#[test]
fn each_part_uses_only_those_listed_after_it() {
    let parts = captures(r"(?m)^mod (\w+);", include_str!("../src/lib.rs"));
    assert!((2..=MAX_PARTS).contains(&parts.len()), "{parts:?}");
    for (file, text) in sources().iter().filter(|(file, _)| file != "lib.rs") {
        let allowed: Vec<_> = parts.iter().skip_while(|part| **part != part_of(file)).collect();
        // A braced list, or a way out through `super`, would hide which part is meant.
        for used in captures(r"\bcrate::(\w+|\{)", text).into_iter().chain(captures(r"\b(super::super)\b", text)) {
            assert!(allowed.contains(&&used), "{file} uses `{used}`, and may use only {allowed:?}");
        }
    }
}

#[test]
fn no_type_has_methods_in_more_than_three_files() {
    let sources = sources();
    let mut files = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (file, text) in &sources {
        for name in captures(r"(?m)^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{", text) {
            files.entry(name).or_default().insert(file);
        }
    }
    assert!(files.contains_key("Write"));
    files.retain(|_, files| files.len() > MAX_FILES_OF_A_TYPE);
    assert!(files.is_empty(), "{files:#?}");
}
