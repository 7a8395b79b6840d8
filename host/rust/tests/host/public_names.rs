//! The crate's public items, read from its source. Stable Rust has no tool for that, but rustfmt fixes the layout and
//! `unreachable_pub` makes sure that whatever says `pub` is public.

#[path = "../../../../tests/contract/public-names/pin.rs"]
mod pin;

use std::collections::BTreeSet;
use std::path::Path;

fn source_in(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| source_in(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

fn first_word(text: &str) -> &str {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').next().unwrap()
}

/// `Guard` of `pub struct Guard(..)`, and the like.
fn declared_name(line: &str) -> Option<&str> {
    let kinds = ["pub struct ", "pub enum ", "pub trait ", "pub type "];
    kinds.iter().find_map(|kind| line.strip_prefix(kind)).map(first_word)
}

fn signature(line: &str) -> String {
    let line = line.trim().trim_end_matches(['{', ';', ',', ' ']).replace("(mut self", "(self");
    let is_tuple_struct = line.starts_with("pub struct ") && line.contains('(');
    if is_tuple_struct { line.split('(').next().unwrap().to_owned() } else { line }
}

#[test]
fn the_crate_s_items_are_those_that_are_pinned() {
    let source = source_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let types: BTreeSet<_> = source.lines().filter_map(declared_name).collect();
    let (mut found, mut attributes) = (BTreeSet::new(), String::new());
    let (mut owner, mut members_are_public) = ("", false);
    for line in source.lines().filter(|line| !line.is_empty() && !line.trim().starts_with("//")) {
        if line.trim().starts_with('#') {
            let is_promise = ["#[derive", "#[non_exhaustive", "#[doc(hidden"].iter().any(|it| line.contains(it));
            attributes.extend(is_promise.then(|| format!(" {}", line.trim())));
            continue;
        }
        let is_public = match line.strip_prefix("    ") {
            Some(member) => {
                member.starts_with("pub ") || (members_are_public && member.starts_with(char::is_alphabetic))
            }
            None => {
                let implemented = line.starts_with("impl").then(|| line.trim_end_matches([' ', '{', '}']));
                let subject = implemented.and_then(|header| header.rsplit(' ').next()).map(first_word);
                owner = declared_name(line).or(subject).unwrap_or("crate");
                members_are_public = line.starts_with("pub enum ") || line.starts_with("pub trait ");
                let is_trait_impl = implemented.is_some_and(|header| header.contains(" for "));
                (line.starts_with("pub ") && !line.starts_with("pub use ")) || (is_trait_impl && types.contains(owner))
            }
        };
        let attributes = std::mem::take(&mut attributes);
        if is_public && !attributes.contains("doc(hidden)") {
            found.insert(format!("{owner}: {}{attributes}", signature(line)));
        }
    }
    let root = include_str!("../../src/lib.rs").split("\npub use ").skip(1);
    let paths = root.flat_map(|export| export.split(';').next().unwrap().split(','));
    let names = paths.map(|path| path.rsplit([':', '{', ' ']).next().unwrap().trim_end_matches(['}', '\n']));
    found.extend(names.filter(|name| !name.is_empty()).map(|name| format!("crate: pub use {name}")));
    pin::assert_pinned("rust.txt", found);
}
