//! Which writes may go, and the rows that go with them.

use serde::de::IgnoredAny;

use super::Pruner;
use crate::base::digest;
use crate::base::ids::WriteId;
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::{Fault, decode};
use crate::ledger::{calls, contracts, fingerprints, open, tasks, twin_index, writes};
use crate::record::loaded::LoadedWrite;

/// `scope_can_go` gives up after this much work, and answers no. A later run has less to go through, since the scope's
/// ordinary writes are pruned in the meantime.
const MAX_SCOPE_WORK: usize = 8000;

const SCOPE_PAGE: u32 = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Age {
    Open,
    Recent,
    Past,
}

impl Pruner<'_, '_> {
    pub(super) fn consider_write(&mut self, id: &WriteId, row: &str) -> Result<bool, Fault> {
        let mut loaded = writes::with_contract(self.tx, decode(RowKind::Write, id, row)?)?;
        let age = self.age(&mut loaded)?;
        let (kept, log_from) = (&mut self.report.kept, &mut self.report.log_from);
        if age != Age::Past {
            *(if age == Age::Open { &mut kept.open } else { &mut kept.recent }) += 1;
            *log_from = loaded.write.created_at.saturating_sub(loaded.contract.clock_skew_ms).min(*log_from);
            return Ok(false);
        }
        // A write and its undo go together, and so do an undo and its own.
        let mut group = vec![loaded];
        while let Some(linked) = unvisited_link(&group) {
            group.push(writes::load(self.tx, &linked)?);
        }
        for loaded in &mut group {
            if self.age(loaded)? != Age::Past || self.is_needed(loaded)? {
                self.report.kept.needed += 1;
                return Ok(false);
            }
        }
        if self.drops {
            group.iter_mut().try_for_each(|loaded| self.drop_write(loaded))?;
        }
        Ok(true)
    }

    /// Retention counts from the end of `repeat_window`, and not from the write's last change, because until then a
    /// call can be answered from the write without changing it.
    fn age(&mut self, loaded: &mut LoadedWrite) -> Result<Age, Fault> {
        self.work += 1;
        let (LoadedWrite { write, contract, .. }, now) = (&*loaded, self.tx.now);
        // An owed write is kept until it is made or dropped, but only if it is flagged. One that release 0.1.0 settled
        // has no flag, so it is on no list, and nobody would ever drop it.
        let mut has_row = |kind, name: &str| self.tx.store.text(kind, name).map(|row| row.is_some());
        let is_listed =
            write.is_owed() && (has_row(RowKind::Flagged, &write.id)? || has_row(RowKind::Open, &write.open_name())?);
        // A write that only waits for its caller to hear of it does so for its retention, which is measured below.
        let is_open =
            !write.state().is_settled() || is_listed || (!write.callers.is_empty() && write.is_recent(contract, now));
        if is_open || write.is_unverified() || write.has_unseen_anomalies() || write.may_still_land(contract, now) {
            return Ok(Age::Open);
        }
        let last_told = write.story.iter().map(|event| event.at).max().unwrap_or(write.created_at);
        let from = write.recent_until(contract).max(last_told.saturating_add(contract.repeat_window_ms));
        let silent_ms = now.checked_sub(from.saturating_add(contract.clock_skew_ms.saturating_mul(2)));
        let stated = contract.retention_ms;
        if silent_ms < Some(stated.max(self.older_than_ms).unwrap_or(0)) {
            return Ok(Age::Recent);
        }
        let today = self.contract_today(loaded)?.retention_ms;
        Ok(if silent_ms < Some(self.retention_ms([stated, today])) { Age::Recent } else { Age::Past })
    }

    fn is_past(&mut self, id: &WriteId) -> Result<bool, Fault> {
        writes::find(self.tx, id)?.map_or(Ok(true), |mut loaded| Ok(self.age(&mut loaded)? == Age::Past))
    }

    /// Whether a task, a certificate or another write's read-back still depends on a write that is past its retention.
    fn is_needed(&mut self, loaded: &mut LoadedWrite) -> Result<bool, Fault> {
        let id = loaded.write.id.clone();
        let own_scope = digest::scope_name(&loaded.write.scope);
        for scope in self.linked_scopes(&id)?.into_iter().chain([own_scope]) {
            if self.is_bound_in(&scope, &id)? && !self.end_task(&scope)? {
                return Ok(true);
            }
        }
        let is_in_certificate = self.tx.store.text(RowKind::Flagged, &id)?.is_some();
        Ok((is_in_certificate && !self.scope_can_go(&id)?) || self.could_be_taken_for_another(loaded)?)
    }

    /// The names of the other scopes that have met this write.
    fn linked_scopes(&mut self, id: &WriteId) -> Result<Vec<String>, Fault> {
        let rows = self.tx.store.all::<()>(RowKind::LinkedScope, &format!("{id}/"))?;
        Ok(rows.iter().map(|(name, ())| name.rsplit('/').next().unwrap_or(name).to_owned()).collect())
    }

    fn is_bound_in(&mut self, scope: &str, id: &WriteId) -> Result<bool, Fault> {
        Ok(tasks::named(self.tx, scope)?.is_some_and(|task| task.bound_writes().any(|bound| bound == id)))
    }

    /// Whether nothing keeps a write but its own scope's task or certificate.
    fn is_free_of_others(&mut self, id: &WriteId) -> Result<bool, Fault> {
        let Some(mut loaded) = writes::find(self.tx, id)? else { return Ok(true) };
        if self.age(&mut loaded)? != Age::Past || self.could_be_taken_for_another(&mut loaded)? {
            return Ok(false);
        }
        self.linked_scopes(id)?.iter().try_fold(true, |is_free, scope| Ok(is_free && !self.is_bound_in(scope, id)?))
    }

    /// Whether a write that still has to be proven or verified has a read-back that might match this one's record.
    fn could_be_taken_for_another(&mut self, loaded: &mut LoadedWrite) -> Result<bool, Fault> {
        if loaded.contract.reads_back_by_content() {
            self.load_args(loaded)?;
        }
        for fingerprint in fingerprints::of_write(self.tx, loaded)?.into_keys() {
            let has_doubter = self.remembering((RowKind::Fingerprint, &fingerprint), |pruner| {
                for id in fingerprints::writes_with(pruner.tx, &fingerprint)? {
                    pruner.work += 1;
                    if pruner.is_recent_and_unproven(&id)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            })?;
            if has_doubter {
                return Ok(true);
            }
        }
        // If the tool has had other contracts, this write may have been sent before there was a read-back, and so have
        // no fingerprint. Then it is kept while the scope has a write in doubt that another contract reads back by
        // content.
        let write = &loaded.write;
        if contracts::of_tool(self.tx, &write.server, &write.tool)?.len() < 2 {
            return Ok(false);
        }
        self.remembering((RowKind::Open, &digest::of(&[&write.scope, &write.tool, &write.contract_digest])), |pruner| {
            for (name, _) in pruner.tx.store.all::<IgnoredAny>(RowKind::Open, digest::scope_prefix_of(&write.id))? {
                pruner.work += 1;
                if let Some(LoadedWrite { write: other, contract, .. }) = writes::find(pruner.tx, &id_in(&name))?
                    && (other.tool == write.tool && other.contract_digest != write.contract_digest)
                    && (other.is_in_doubt() && contract.reads_back_by_content())
                {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    /// A batch has a fingerprint for each item, so the answer is kept.
    fn is_recent_and_unproven(&mut self, id: &WriteId) -> Result<bool, Fault> {
        self.remembering((RowKind::Flagged, id), |pruner| {
            let is_unproven = writes::find(pruner.tx, id)?
                .is_some_and(|LoadedWrite { write, .. }| write.applied.is_none() || write.is_unverified());
            Ok(is_unproven && !pruner.is_past(id)?)
        })
    }

    /// Whether every write of the scope can go once its task has. `name` is any name that starts with its prefix.
    fn scope_can_go(&mut self, name: &str) -> Result<bool, Fault> {
        let prefix = digest::scope_prefix_of(name);
        self.remembering((RowKind::Write, prefix), |pruner| {
            let (mut after, most_work) = (None::<String>, pruner.work + MAX_SCOPE_WORK);
            loop {
                let page = pruner.tx.store.page::<IgnoredAny>(RowKind::Write, prefix, after.as_deref(), SCOPE_PAGE)?;
                if page.is_empty() {
                    return Ok(true);
                }
                for (id, _) in page {
                    if pruner.work > most_work || !pruner.is_free_of_others(&id.as_str().into())? {
                        return Ok(false);
                    }
                    after = Some(id);
                }
            }
        })
    }

    /// Drops a task if nothing can resume it, and tells whether it is gone.
    pub(super) fn end_task(&mut self, name: &str) -> Result<bool, Fault> {
        let Some(task) = tasks::named(self.tx, name)? else { return Ok(true) };
        let is_over = self.remembering((RowKind::Task, name), |pruner| {
            if task.last_instant() >= pruner.general_cutoff(task.retention_ms) || !pruner.scope_can_go(name)? {
                return Ok(false);
            }
            task.bound_writes().try_fold(true, |all, id| Ok(all && pruner.is_past(id)?))
        })?;
        if is_over {
            self.tx.store.delete(RowKind::Task, name);
        }
        Ok(is_over)
    }

    fn drop_write(&mut self, loaded: &mut LoadedWrite) -> Result<(), Fault> {
        let today = self.contract_today(loaded)?;
        fingerprints::remove(self.tx, loaded, today)?;
        let write = &loaded.write;
        twin_index::remove(self.tx, write)?;
        open::index(self.tx, write, None);
        calls::leave_trace(self.tx, write)?;
        let linked_scopes = self.linked_scopes(&write.id)?;
        let store = &mut self.tx.store;
        for scope in linked_scopes {
            store.delete(RowKind::LinkedWrite, &format!("{scope}/{}", write.id));
            store.delete(RowKind::LinkedScope, &format!("{}/{scope}", write.id));
        }
        store.delete(RowKind::Args, &write.content_name());
        store.delete(RowKind::Result, &write.content_name());
        store.delete(RowKind::Flagged, &write.id);
        store.delete(RowKind::Write, &write.id);
        self.report.pruned += 1;
        Ok(())
    }
}

fn unvisited_link(group: &[LoadedWrite]) -> Option<WriteId> {
    let mut links = group.iter().flat_map(|LoadedWrite { write, .. }| write.undo.iter().chain(&write.undoes));
    links.find(|id| group.iter().all(|loaded| loaded.write.id != **id)).cloned()
}
