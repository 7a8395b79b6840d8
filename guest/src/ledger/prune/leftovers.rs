//! Rows that only point at writes, or describe a scope, and that no write leads back to.

use serde::de::IgnoredAny;

use super::Pruner;
use crate::base::digest;
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::{Fault, decode};
use crate::ledger::writes;
use crate::record::hold::{CallRecord, Hold};
use crate::record::scan::Awaiting;
use crate::record::ticket::Ticket;

/// A ticket this new is kept without looking up its write. Otherwise busy agents could add tickets faster than pruning
/// gets through them.
const NEW_TICKET_MS: u64 = 600_000;

impl Pruner<'_, '_> {
    pub(super) fn is_left_over(&mut self, kind: RowKind, name: &str, row: &str) -> Result<bool, Fault> {
        let (writes, is_unused) = match kind {
            RowKind::Ticket => {
                let Ticket { write, mut earlier_writes, at, .. } = decode(kind, name, row)?;
                let is_old = at < self.tx.now.saturating_sub(NEW_TICKET_MS);
                let is_unused = if write.is_empty() { at < self.general_cutoff(None) } else { is_old };
                earlier_writes.extend((!write.is_empty()).then_some(write));
                (earlier_writes, is_unused)
            }
            RowKind::CallerKey => (vec![decode(kind, name, row)?], true),
            RowKind::Retried | RowKind::Token | RowKind::Due => (vec![id_in(name)], true),
            RowKind::Hold => (decode::<Hold>(kind, name, row)?.against, true),
            RowKind::AwaitedRead => {
                let waiting: Vec<Awaiting> = decode(kind, name, row)?;
                (waiting.into_iter().map(|awaiting| awaiting.write).collect(), true)
            }
            RowKind::Call => (vec![decode::<CallRecord>(kind, name, row)?.write], self.scope_is_empty(name)?),
            _ => (Vec::new(), self.scope_is_empty(name)?),
        };
        writes.iter().try_fold(is_unused, |is_unused, id| Ok(is_unused && !writes::exists(self.tx, id)?))
    }

    /// Whether the scope of the row `name` has no write and no task left. A name holds only a short prefix of its
    /// scope's digest, so two scopes may look like one. That keeps a row for longer, which is the safe side.
    fn scope_is_empty(&mut self, name: &str) -> Result<bool, Fault> {
        let prefix = digest::scope_prefix_of(name);
        self.remembering((RowKind::Counts, prefix), |pruner| {
            [RowKind::Write, RowKind::Task, RowKind::LinkedWrite].into_iter().try_fold(true, |is_empty, kind| {
                Ok(is_empty && pruner.tx.store.page::<IgnoredAny>(kind, prefix, None, 1)?.is_empty())
            })
        })
    }
}
