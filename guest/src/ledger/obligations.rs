//! How the writes that are bound to an obligation stand. For a long obligation that is read from the scope's counts and
//! indexes, which every release keeps true, and not from each write.

use std::collections::BTreeSet;

use crate::base::digest;
use crate::base::ids::WriteId;
use crate::base::order::Gather;
use crate::ledger::counts::Counts;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes::{self, Among};
use crate::record::loaded::LoadedWrite;
use crate::record::task::{Obligation, Task};
use crate::record::write::State;

/// Up to this many writes are simply loaded.
const FEW: usize = 8;

pub struct Bound<'t> {
    scope: &'t str,
    pub obligation: &'t Obligation,
    ids: &'t [WriteId],
}

impl<'t> Bound<'t> {
    pub fn to(scope: &'t str, task: &'t Task, index: usize) -> Option<Self> {
        let ids = task.bound.get(index).map_or(&[][..], Vec::as_slice);
        Some(Bound { scope, obligation: task.spec.obligations.get(index)?, ids })
    }

    /// Whether it is too early for the obligation to be full, whatever became of its writes.
    pub fn is_short(&self) -> bool {
        (self.ids.len() as u64) < self.obligation.count
    }

    /// Whether at least `wanted` of the writes, apart from `except`, are in a state that `counts`.
    pub fn has(
        &self,
        tx: &mut Tx,
        wanted: u64,
        counts: fn(State) -> bool,
        except: Option<&WriteId>,
    ) -> Result<bool, Fault> {
        let others = || self.ids.iter().filter(|id| Some(*id) != except);
        let bound = others().count() as u64;
        if bound < wanted {
            return Ok(false);
        }
        if self.can_use_indexes(tx)? {
            // The scope may have writes of this tool that are not bound, so its counts only give limits.
            let (mut of_scope, tool) = (Counts::of_scope(self.scope), &self.obligation.tool);
            if of_scope.count(tx, tool, &counts)? < wanted {
                return Ok(false);
            } else if of_scope.count(tx, tool, &|state| !counts(state))? <= bound - wanted {
                return Ok(true);
            }
        }
        let mut found = 0;
        for id in others() {
            found += u64::from(counts(writes::load(tx, id)?.write.state()));
        }
        Ok(found >= wanted)
    }

    /// In the order in which they were bound, at least those writes that are open or flagged, or whose undo is.
    pub fn of_concern(&self, tx: &mut Tx) -> Result<Vec<LoadedWrite>, Fault> {
        let listed = match self.can_use_indexes(tx)? {
            true => writes::of_concern(tx, self.scope, &[Among::Open, Among::Flagged], &[], self.ids.len())?,
            false => None,
        };
        let ids = |loaded: LoadedWrite| loaded.write.undoes.into_iter().chain([loaded.write.id]);
        let listed: Option<BTreeSet<_>> = listed.map(|listed| listed.into_iter().flat_map(ids).gather());
        let chosen = self.ids.iter().filter(|id| listed.as_ref().is_none_or(|listed| listed.contains(*id)));
        chosen.map(|id| writes::load(tx, id)).collect()
    }

    /// The last of the writes that may stand.
    pub fn last_standing(&self, tx: &mut Tx) -> Result<Option<LoadedWrite>, Fault> {
        let mut latest_first = self.ids.iter().rev().map(|id| writes::load(tx, id));
        latest_first.find(|loaded| loaded.as_ref().map_or(true, |it| it.write.state().may_stand())).transpose()
    }

    /// A write of another scope is in neither this scope's counts nor its indexes.
    fn can_use_indexes(&self, tx: &mut Tx) -> Result<bool, Fault> {
        let prefix = digest::scope_prefix(self.scope);
        Ok(self.ids.len() > FEW
            && self.ids.iter().all(|id| id.starts_with(&prefix))
            && !writes::has_met_another_scopes(tx, self.scope)?)
    }
}
