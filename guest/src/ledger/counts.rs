//! How many writes a scope has, by tool and state.

use std::collections::BTreeMap;

use crate::base::{digest, glob};
use crate::ledger::open;
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::index::ToolCounts;
use crate::record::loaded::LoadedWrite;
use crate::record::write::{State, Write};

fn name(scope: &str, tool: &str) -> String {
    [digest::scope_name(scope), digest::of_names("tool", tool)].join("/")
}

/// Moves a write from one state's count to another's. Only settled states are stored, and `Counts` takes the rest from
/// the index of open writes. Otherwise every send would change a row that parallel calls share, and they would conflict.
/// Nor would release 0.1.0 keep such a row true.
pub fn recount(tx: &mut Tx, write: &Write, was: Option<State>, is: State) -> Result<(), Fault> {
    let [was, is] = [was, Some(is)].map(|state| state.filter(|state| state.is_settled()));
    if was == is {
        return Ok(());
    }
    let name = name(&write.scope, &write.tool);
    let mut counts: ToolCounts = tx.store.get(RowKind::Counts, &name)?.unwrap_or_default();
    if let Some(count) = was.and_then(|was| counts.states.get_mut(&was)) {
        *count = count.saturating_sub(1);
    }
    if let Some(is) = is {
        *counts.states.entry(is).or_default() += 1;
    }
    counts.states.retain(|_, count| *count > 0);
    counts.tool.clone_from(&write.tool);
    tx.store.put(RowKind::Counts, &name, &counts);
    Ok(())
}

type ByTool = BTreeMap<String, BTreeMap<State, u64>>;

/// Counts a scope's writes, and reads no more rows than the questions put to it need.
#[derive(Default)]
pub struct Counts<'s> {
    scope: &'s str,
    left_out: Option<(&'s str, State)>,
    settled: ByTool,
    has_all_settled: bool,
    unsettled: Option<ByTool>,
}

impl<'s> Counts<'s> {
    pub fn of_scope(scope: &'s str) -> Self {
        Counts { scope, ..Counts::default() }
    }

    /// The counts of the write's scope without the write itself, which must not count against its own resend.
    pub fn without(loaded: &'s LoadedWrite) -> Self {
        let left_out = loaded.stored_state().map(|state| (loaded.write.tool.as_str(), state));
        Counts { left_out, ..Counts::of_scope(&loaded.write.scope) }
    }

    /// How many writes of the `tools`, a name that may hold `*`, are in a state that `counts`.
    pub fn count(&mut self, tx: &mut Tx, tools: &str, counts: &dyn Fn(State) -> bool) -> Result<u64, Fault> {
        if glob::is_glob(tools) && !self.has_all_settled {
            for (_, row) in tx.store.all::<ToolCounts>(RowKind::Counts, &(digest::scope_name(self.scope) + "/"))? {
                self.settled.insert(row.tool, row.states);
            }
            self.has_all_settled = true;
        } else if !self.has_all_settled && !self.settled.contains_key(tools) {
            let row: ToolCounts = tx.store.get(RowKind::Counts, &name(self.scope, tools))?.unwrap_or_default();
            self.settled.insert(tools.to_owned(), row.states);
        }
        if self.unsettled.is_none() && State::ALL.into_iter().any(|state| !state.is_settled() && counts(state)) {
            let mut unsettled = ByTool::new();
            for (tool, state) in open::unsettled(tx, self.scope)? {
                *unsettled.entry(tool).or_default().entry(state).or_default() += 1;
            }
            self.unsettled = Some(unsettled);
        }
        let mut total = 0;
        let known = self.settled.iter().chain(self.unsettled.iter().flatten());
        for (tool, states) in known.filter(|(tool, _)| glob::matches(tools, tool)) {
            for (state, count) in states.iter().filter(|(state, _)| counts(**state)) {
                total += count.saturating_sub(u64::from(self.left_out == Some((tool, *state))));
            }
        }
        Ok(total)
    }

    /// How many tools' names the latest `count` compared.
    pub fn tools_compared(&self) -> usize {
        self.settled.len() + self.unsettled.as_ref().map_or(0, ByTool::len)
    }
}
