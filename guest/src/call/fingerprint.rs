//! What a read-back can tell writes apart by. Two writes with one fingerprint match each other's records.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::base::{digest, json};
use crate::call::identity;
use crate::record::contract::{Contract, ReadBack};
use crate::record::loaded::LoadedWrite;

impl Contract {
    pub fn reads_back_by_content(&self) -> bool {
        self.read_back.as_ref().is_some_and(|read_back| !read_back.is_tied())
    }
}

impl ReadBack {
    pub fn uses(&self, name: &str) -> bool {
        self.matches.uses(name) || self.args.as_ref().is_some_and(|args| args.uses(name))
    }

    /// Whether it looks for something that only this write has.
    pub fn is_tied(&self) -> bool {
        self.uses("marker") || self.uses("key")
    }

    /// The parts of a variable that decide what matches.
    pub fn content(&self, variable: &str, value: &Value) -> String {
        let expressions = self.args.iter().chain([&self.matches]);
        let paths: BTreeSet<_> = expressions.flat_map(|expr| expr.paths(variable)).collect();
        // A path may end in something that is no member, and then the nearest member stands for it.
        let nearest = |mut path: &str| loop {
            match (json::at(value, path), path.rsplit_once('.')) {
                (Some(found), _) => return digest::of_json(found),
                (None, Some((parent, _))) => path = parent,
                (None, None) => return String::new(),
            }
        };
        paths.iter().map(|path| nearest(path)).collect()
    }
}

/// For the write, or for each of its items: a digest that is equal for all that the read-back cannot tell apart.
pub fn fingerprints(
    LoadedWrite { write, contract, .. }: &LoadedWrite,
    read_back: &ReadBack,
    args: &Value,
) -> Vec<String> {
    let shared = read_back.content("args", args);
    // Not by tenant: two credentials may reach the same records, and one's must not pass for the other's.
    let fingerprint =
        |item: &Value| digest::of(&[&write.server, &write.tool, &shared, &read_back.content("item", item)]);
    match identity::items(contract, args) {
        [] => vec![fingerprint(&Value::Null)],
        items => items.iter().map(fingerprint).collect(),
    }
}
