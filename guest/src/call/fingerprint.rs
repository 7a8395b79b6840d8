//! A *fingerprint* is a digest of those arguments of a write that its read-back looks at. If a read-back matches
//! charges by customer and amount, two charges with the same customer and amount have one fingerprint, and each would
//! match the other's record.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::base::{digest, json};
use crate::call::identity;
use crate::record::contract::{Contract, ReadBack};
use crate::record::loaded::LoadedWrite;

impl Contract {
    /// Whether its read-back goes by the write's arguments alone, so that an equal write's record would match too.
    pub fn reads_back_by_content(&self) -> bool {
        self.read_back.as_ref().is_some_and(|read_back| !read_back.is_tied())
    }
}

impl ReadBack {
    pub fn uses(&self, name: &str) -> bool {
        self.matches.uses(name) || self.args.as_ref().is_some_and(|args| args.uses(name))
    }

    /// Whether it looks for the marker or the key, which tie a record to this one write.
    pub fn is_tied(&self) -> bool {
        self.uses("marker") || self.uses("key")
    }

    /// The digests of those parts of `value` that the read-back's `args` and `matches` read through `variable`.
    pub fn content(&self, variable: &str, value: &Value) -> String {
        let expressions = self.args.iter().chain([&self.matches]);
        let paths: BTreeSet<_> = expressions.flat_map(|expr| expr.paths(variable)).collect();
        // An expression may name a path that the value does not have. Then the nearest parent that exists counts.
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
    // The tenant is left out on purpose. Two credentials may reach the same records, and then one tenant's record must
    // not be taken for proof of the other's write.
    let fingerprint =
        |item: &Value| digest::of(&[&write.server, &write.tool, &shared, &read_back.content("item", item)]);
    match identity::items(contract, args) {
        [] => vec![fingerprint(&Value::Null)],
        items => items.iter().map(fingerprint).collect(),
    }
}
