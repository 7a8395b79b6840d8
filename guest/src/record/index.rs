//! The small rows that say which writes are open, how many a scope has, and whether writes are halted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::spelling::is_default;
use crate::record::write::State;

/// The index rows that a write has, so that saving it changes only those that differ.
#[derive(Clone, PartialEq)]
pub struct Indexed {
    pub state: State,
    pub open: Option<OpenEntry>,
    pub retried: Option<RetriedEntry>,
    /// A certificate must name it.
    pub flagged: bool,
}

/// A write's row in `ledger::retried`, through which a reworded retry finds it even if their targets differ.
#[derive(Clone, Copy, PartialEq)]
pub struct RetriedEntry {
    /// The instant from which a call may be its retry.
    pub from: u64,
}

/// A write's row in `ledger::open`. Only a call that arrives between `from` and `until` can be its look-alike, so other
/// calls need not load the write. With no `from` no call can be, and with no `until` the row sets no end.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenEntry {
    pub from: Option<u64>,
    pub until: Option<u64>,
    /// Its state, unless that is settled.
    pub unsettled: Option<State>,
    /// The write has its rows in `ledger::tokens` and `ledger::due`, so a search of the open writes need not load it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub filed: bool,
    /// More digits of its scope's digest than its id has, and its tool, so that a count need not load it. Only
    /// `ledger::open` sets this, and a row from an earlier release lacks it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub of: Option<(String, String)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ToolCounts {
    pub tool: String,
    pub states: BTreeMap<State, u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Halt {
    pub scope: Option<String>,
    pub by: String,
    pub at: u64,
}
