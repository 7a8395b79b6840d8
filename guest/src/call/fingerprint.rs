//! A *fingerprint* is a digest of those arguments of a write that its read-back looks at. If a read-back matches
//! charges by customer and amount, two charges with the same customer and amount have one fingerprint, and each would
//! match the other's record.
//!
//! A write is filed under two. One is of its tool, and is the only one that release 0.1.0 files and looks for. The other
//! is of the read, since two tools can make records that one read shows.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::base::order::Gather;
use crate::base::{digest, json};
use crate::call::identity;
use crate::expr::Vars;
use crate::record::contract::{Contract, ReadBack};
use crate::record::loaded::LoadedWrite;

/// Any instant would do that leaves room to count back from it.
const STOPPED_CLOCK_MS: u64 = 1_000_000_000_000;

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
        let paths: BTreeSet<_> = expressions.flat_map(|expr| expr.paths(variable)).gather();
        paths.iter().filter_map(|path| nearest(value, path)).map(digest::of_json).collect()
    }

    /// Whether it sees a difference between two calls of one tool. Their fingerprints of the read can be equal all the
    /// same, as are those of a transfer from A to B and of one from B to A.
    pub fn tells_apart(&self, one: &Value, other: &Value) -> bool {
        let rewrites =
            ["replace", "replaceMatches", "lowerAscii", "upperAscii"].iter().any(|it| self.matches.calls(it));
        let seen = |found: &Value| match found {
            Value::String(text) if !rewrites => digest::of(&[text.trim()]),
            other => loose_digest(other),
        };
        self.matches.paths("args").iter().any(|path| nearest(one, path).map(seen) != nearest(other, path).map(seen))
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

/// Like `fingerprints`, but equal for the writes of any tool that make the same read and look for the same values in it,
/// whatever their arguments are called.
pub fn fingerprints_of_read(
    LoadedWrite { write, contract, .. }: &LoadedWrite,
    read_back: &ReadBack,
    args: &Value,
) -> Vec<String> {
    let tool = write.tool.strip_prefix(&contract.prefix).unwrap_or(&write.tool);
    // Writes that differ only in when they were sent read the same list, so the clock is stopped.
    let vars = Vars::default().text("server", &write.server).text("tool", tool).json("args", args);
    let vars = ["sent_at", "last_sent_at", "now"].iter().fold(vars, |vars, name| vars.time(name, STOPPED_CLOCK_MS));
    let read = match read_back.args.as_ref().map(|args| args.value(&vars)) {
        Some(Ok(read)) => digest::of_json(&read),
        Some(Err(_)) => read_back.content("args", args),
        None => String::new(),
    };
    let shared = sought(&read_back.matches.paths("args"), args);
    let item_paths = read_back.matches.paths("item");
    let fingerprint = |item: &Value| {
        digest::of(&["read", &write.server, &read_back.tool, &read, &shared, &sought(&item_paths, item)])
    };
    match identity::items(contract, args) {
        [] => vec![fingerprint(&Value::Null)],
        items => items.iter().map(fingerprint).collect(),
    }
}

/// The digests of the values at these paths, in no order.
fn sought(paths: &[String], value: &Value) -> String {
    paths.iter().filter_map(|path| nearest(value, path)).map(loose_digest).gather::<BTreeSet<_>>().into_iter().collect()
}

/// A read-back may overlook case, spaces and punctuation, as it must where a service rewrites them, so a text counts
/// without those.
fn loose_digest(value: &Value) -> String {
    let Value::String(text) = value else { return digest::of_json(value) };
    digest::of(&[&text.replace(|c: char| c.is_whitespace() || c.is_ascii_punctuation(), "").to_ascii_lowercase()])
}

/// An expression may name a path that the value does not have. Then the nearest parent that exists counts.
fn nearest<'v>(value: &'v Value, path: &str) -> Option<&'v Value> {
    json::at(value, path).or_else(|| nearest(value, path.rsplit_once('.')?.0))
}
