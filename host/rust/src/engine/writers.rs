//! The tools whose last call was a write. Trying their next without the ledger would only run its hook twice.
//! A wrong guess costs time and changes no decision.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;

use crate::lock;

/// A caller chooses the names, so past this many it starts afresh.
const MAX_TOOLS: usize = 4096;

#[derive(Default)]
pub(crate) struct Writers {
    hasher: RandomState,
    names: Mutex<HashSet<u64>>,
}

impl Writers {
    pub(crate) fn has(&self, server: &str, tool: &str) -> bool {
        lock(&self.names).contains(&self.hasher.hash_one((server, tool)))
    }

    pub(crate) fn set(&self, server: &str, tool: &str, writes: bool) {
        let (mut names, name) = (lock(&self.names), self.hasher.hash_one((server, tool)));
        if names.len() >= MAX_TOOLS {
            names.clear();
        }
        if writes {
            names.insert(name)
        } else {
            names.remove(&name)
        };
    }
}
