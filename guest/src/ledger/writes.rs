//! Loads and saves writes. Saving one keeps every index of writes true.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::base::ids::WriteId;
use crate::base::order::{Gather, Order};
use crate::base::{digest, folded};
use crate::call::outgoing::SentWrite;
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::{Fault, damaged, decode};
use crate::ledger::tx::Tx;
use crate::ledger::{contracts, counts, due, log, open, retried, tokens, twin_index};
use crate::record::index::OpenEntry;
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::CallOrigin;
use crate::record::write::{State, Write};

/// The longest row that `LAST_SAVED` keeps.
const MAX_KEPT_BYTES: usize = 4096;

thread_local! {
    /// A call's next hook loads the write that this one saved, and a copy costs a tenth of parsing it. It is used only
    /// if the ledger gives the same text, so no decision depends on it.
    static LAST_SAVED: RefCell<Option<(String, Write)>> = const { RefCell::new(None) };
}

fn parse(tx: &mut Tx, id: &WriteId, row: &str) -> Result<LoadedWrite, Fault> {
    let saved = LAST_SAVED.with_borrow_mut(|last| last.take_if(|(text, _)| text == row));
    with_contract(tx, saved.map_or_else(|| decode(RowKind::Write, id, row), |(_, write)| Ok(write))?)
}

pub fn find(tx: &mut Tx, id: &WriteId) -> Result<Option<LoadedWrite>, Fault> {
    tx.store.text(RowKind::Write, id)?.map(|row| parse(tx, id, &row)).transpose()
}

/// For an id that somebody typed.
pub fn find_named(tx: &mut Tx, id: &str) -> Result<Option<LoadedWrite>, Fault> {
    if digest::is_id(id) { find(tx, &id.to_ascii_lowercase().into()) } else { Ok(None) }
}

pub fn exists(tx: &mut Tx, id: &WriteId) -> Result<bool, Fault> {
    Ok(tx.store.text(RowKind::Write, id)?.is_some())
}

pub fn load(tx: &mut Tx, id: &WriteId) -> Result<LoadedWrite, Fault> {
    let row = tx.store.required_text(RowKind::Write, id)?;
    parse(tx, id, &row)
}

/// Completes a write that was read from the ledger, and notes its index rows so that `save` changes only those that
/// differ.
pub fn with_contract(tx: &mut Tx, write: Write) -> Result<LoadedWrite, Fault> {
    let contract = contracts::load(tx, &write.contract_digest)?;
    let mut loaded = LoadedWrite { write, contract, stored: None, args_text: None, args: None };
    let mut stored = loaded.indexed(tx.now);
    if !loaded.is_open(tx.now) && !loaded.write.callers.is_empty() {
        // It may have closed just by growing old, which leaves its row among the open writes. This entry equals no real
        // one, so the next `save` sees a difference and corrects the row.
        stored.open = Some(OpenEntry { from: None, until: Some(0), unsettled: None, filed: false, of: None });
    }
    loaded.stored = Some(stored);
    Ok(loaded)
}

/// The arguments of its first call, as they came.
pub fn args_text(tx: &mut Tx, loaded: &mut LoadedWrite) -> Result<Rc<str>, Fault> {
    let text = match loaded.args_text.take() {
        Some(text) => text,
        None => tx.store.required_text(RowKind::Args, &loaded.write.content_name())?.into(),
    };
    Ok(loaded.args_text.insert(text).clone())
}

pub fn args(tx: &mut Tx, loaded: &mut LoadedWrite) -> Result<Rc<Value>, Fault> {
    let args = match loaded.args.take() {
        Some(args) => args,
        None => {
            let parsed = folded::parse_checked(&args_text(tx, loaded)?);
            Rc::new(parsed.map_err(|_| damaged(RowKind::Args, &loaded.write.content_name()))?)
        }
    };
    Ok(loaded.args.insert(args).clone())
}

/// What the contract's expressions see of the write.
pub fn sent(tx: &mut Tx, loaded: &mut LoadedWrite, origin: &CallOrigin) -> Result<SentWrite, Fault> {
    let first_args = args_text(tx, loaded)?;
    Ok(SentWrite::new(loaded, &first_args, origin, tx.now))
}

pub fn save(tx: &mut Tx, loaded: &mut LoadedWrite) -> Result<(), Fault> {
    loaded.write.held_at = loaded.held_at_for_earlier_release();
    let is_anomalous = loaded.write.has_unseen_anomalies();
    loaded.write.anomaly_at = is_anomalous.then(|| loaded.write.anomaly_at.unwrap_or(tx.now));
    if loaded.write.filed.is_some() || loaded.is_out_of_the_ordinary(tx.now) {
        tokens::file(tx, &mut loaded.write);
        due::index(tx, loaded);
    }
    let indexed = loaded.indexed(tx.now);
    let stored = loaded.stored.replace(indexed.clone());
    if stored.is_none() {
        let args = args_text(tx, loaded)?;
        tx.store.put_text(RowKind::Args, &loaded.write.content_name(), &args);
        contracts::keep(tx, &loaded.write.server, &loaded.write.tool, &loaded.contract)?;
        twin_index::add(tx, &loaded.write)?;
    }
    let write = &loaded.write;
    let row = tx.store.put_and_show(RowKind::Write, &write.id, write);
    LAST_SAVED.set((row.len() <= MAX_KEPT_BYTES && indexed.open.is_some()).then(|| (row.to_owned(), write.clone())));
    if stored.as_ref().and_then(|stored| stored.open.as_ref()) != indexed.open.as_ref() {
        open::index(tx, write, indexed.open.as_ref());
    }
    retried::index(tx, write, stored.as_ref().and_then(|stored| stored.retried), indexed.retried);
    match (stored.as_ref().is_some_and(|stored| stored.flagged), indexed.flagged) {
        (false, true) => tx.store.put(RowKind::Flagged, &write.id, &()),
        (true, false) => tx.store.delete(RowKind::Flagged, &write.id),
        _ => {}
    }
    let was = stored.map(|stored| stored.state);
    if was != Some(indexed.state) {
        counts::recount(tx, write, was, indexed.state)?;
        if let Some(undone) =
            write.undoes.as_ref().filter(|_| [was, Some(indexed.state)].contains(&Some(State::Applied)))
        {
            mark_undone(tx, undone, write)?;
        }
    }
    Ok(())
}

/// Marks the write `id` as undone once its `undo` has applied, and unmarks it if a person takes that "applied" back.
fn mark_undone(tx: &mut Tx, id: &WriteId, undo: &Write) -> Result<(), Fault> {
    let mut loaded = load(tx, id)?;
    loaded.write.undone_by = undo.applied.is_some().then(|| undo.id.clone());
    let (decision, what) =
        if undo.applied.is_some() { ("undone", "undone") } else { ("restored", "not undone after all") };
    loaded.write.add_event(tx.now, format!("{what} by write {}", undo.id), None);
    log::entry(tx, decision, None).about(&loaded).log(&mut tx.store);
    save(tx, &mut loaded)
}

/// The oldest first.
pub fn all_in_scope(tx: &mut Tx, scope: &str) -> Result<Vec<LoadedWrite>, Fault> {
    let rows = tx.store.all::<IgnoredAny>(RowKind::Write, &digest::scope_prefix(scope))?;
    load_of_scope(tx, scope, rows.iter().map(|(name, _)| id_in(name)).collect())
}

/// The scope's own writes that these indexes name, the oldest first. After them come the writes of other scopes that
/// its callers have met, and those in `also`. If that makes more than `at_most`, it gives nothing and loads none.
pub fn of_concern(
    tx: &mut Tx,
    scope: &str,
    indexes: &[Among],
    also: &[&WriteId],
    at_most: usize,
) -> Result<Option<Vec<LoadedWrite>>, Fault> {
    let limit = u32::try_from(at_most + 1).unwrap_or(u32::MAX);
    let linked = tx.store.page::<()>(RowKind::LinkedWrite, &digest::scope_name(scope), None, limit)?;
    let others: BTreeSet<_> = linked.iter().map(|(name, ())| id_in(name)).chain(also.iter().copied().cloned()).gather();
    let (mut seen, mut own) = (others.clone(), Vec::new());
    for among in indexes {
        let ids = page_of_ids(tx, Some(scope), *among, None, limit)?.into_iter().map(|(_, id)| id);
        own.extend(ids.filter(|id| seen.insert(id.clone())));
    }
    if seen.len() > at_most {
        return Ok(None);
    }
    let mut loaded_writes = load_of_scope(tx, scope, own)?;
    for id in &others {
        loaded_writes.push(load(tx, id)?);
    }
    Ok(Some(loaded_writes))
}

/// Leaves out the writes of a scope that only shares this one's prefix.
fn load_of_scope(tx: &mut Tx, scope: &str, ids: Vec<WriteId>) -> Result<Vec<LoadedWrite>, Fault> {
    let mut loaded_writes = ids.iter().map(|id| load(tx, id)).collect::<Result<Vec<_>, _>>()?;
    loaded_writes.retain(|loaded| loaded.write.scope == scope);
    loaded_writes.order_by_key(|loaded| loaded.write.created_at);
    Ok(loaded_writes)
}

/// Writes whose ids start as this one's does: those of its scope, and of any scope that shares the prefix.
pub fn with_same_prefix(tx: &mut Tx, write: &Write, limit: u32) -> Result<Vec<Write>, Fault> {
    let rows = tx.store.page(RowKind::Write, digest::scope_prefix_of(&write.id), None, limit)?;
    Ok(rows.into_iter().map(|(_, write)| write).collect())
}

/// Which writes a list goes through.
#[derive(Clone, Copy)]
pub enum Among {
    All,
    Open,
    Flagged,
}

/// One page of writes. Each id comes with the `after` that leads past it.
pub fn page_of_ids(
    tx: &mut Tx,
    scope: Option<&str>,
    among: Among,
    after: Option<&str>,
    limit: u32,
) -> Result<Vec<(String, WriteId)>, Fault> {
    let prefix = scope.map(digest::scope_prefix).unwrap_or_default();
    let kind = match among {
        Among::All => RowKind::Write,
        Among::Open => RowKind::Open,
        Among::Flagged => RowKind::Flagged,
    };
    let rows = tx.store.page::<IgnoredAny>(kind, &prefix, after, limit)?;
    Ok(rows.into_iter().map(|(name, _)| (name.clone(), id_in(&name))).collect())
}

/// Records that a call of `scope` has met a write of another scope.
pub fn link(tx: &mut Tx, scope: &str, id: &WriteId) {
    let scope = digest::scope_name(scope);
    tx.store.put(RowKind::LinkedWrite, &format!("{scope}/{id}"), &());
    tx.store.put(RowKind::LinkedScope, &format!("{id}/{scope}"), &());
}

pub fn has_met_another_scopes(tx: &mut Tx, scope: &str) -> Result<bool, Fault> {
    Ok(!tx.store.page::<()>(RowKind::LinkedWrite, &digest::scope_name(scope), None, 1)?.is_empty())
}

/// Whether a call of another scope has met the write.
pub fn is_linked(tx: &mut Tx, id: &WriteId) -> Result<bool, Fault> {
    Ok(!tx.store.page::<()>(RowKind::LinkedScope, &format!("{id}/"), None, 1)?.is_empty())
}
