//! Takes the service's own word on a write, which it names by a key or a marker.

use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;

use crate::base::{digest, json};
use crate::command::decisions::MAX_NOTE_BYTES;
use crate::flow::{answer, begin};
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tokens::MAX_MARKED_ITEMS;
use crate::ledger::tx::Tx;
use crate::ledger::writes::Among;
use crate::ledger::{flush, log, open, results, tokens, writes};
use crate::record::attempt::{AttemptStatus, Evidence, Proof};
use crate::record::contract::Class;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, ResultSource, StoredReply};
use crate::record::ticket::CallOrigin;
use crate::record::write::{CallerStatus, State, Write};
use crate::report::{notice, summary};
use crate::rules::release::Claim;

const OPEN_PAGE: u32 = 10_000;

/// The most writes that one key may have at gates, and the most records that are counted for one write.
const MAX_COUNTED: usize = 100;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Word {
    key: Option<String>,
    marker: Option<String>,
    outcome: Option<Claim>,
    result: Option<Value>,
    record: Option<String>,
    server: Option<String>,
    tenant: Option<String>,
    scope: Option<String>,
    by: Option<String>,
    note: Option<String>,
}

impl Word {
    /// For finding a write, with nothing to say of it.
    pub fn naming(
        key: Option<String>,
        marker: Option<String>,
        server: Option<String>,
        tenant: Option<String>,
        scope: Option<String>,
    ) -> Word {
        Word { key, marker, server, tenant, scope, ..Word::default() }
    }
}

/// What a key or a marker names of a write.
pub struct Named {
    pub loaded: LoadedWrite,
    attempts: Range<usize>,
    /// The one item of a batch whose marker it is.
    item: Option<usize>,
}

/// The inner error is the refusal to give if the word does not name just one write.
pub fn named_by(tx: &mut Tx, word: &Word) -> Result<Result<Named, StoredReply>, Fault> {
    let (kind, token) = match (&word.key, &word.marker) {
        (Some(key), None) => ("key", key),
        (None, Some(marker)) => ("marker", marker),
        _ => return Ok(Err(StoredReply::refusal(Code::Invalid, "give either `key` or `marker`".to_owned()))),
    };
    let mut found = find(tx, word, token)?;
    let token = notice::quoted(token);
    if found.len() > 1 {
        let ids: Vec<_> = found.iter().map(|named| named.loaded.write.id.as_str()).collect();
        let reason = format!(
            "{} writes have the {kind} {token}; name the server, tenant or scope, or resolve one by its id",
            ids.len()
        );
        return Ok(Err(StoredReply::refusal(Code::Refused, reason).with("writes", ids)));
    }
    let reason = format!("no write that is open or was in doubt was sent with the {kind} {token}");
    Ok(found.pop().ok_or_else(|| StoredReply::refusal(Code::NotFound, reason)))
}

pub fn take(tx: &mut Tx, word: &Word) -> Result<StoredReply, Fault> {
    let refusal = |code, reason: &str| Ok(StoredReply::refusal(code, reason.to_owned()));
    if word.outcome == Some(Claim::Partly) {
        return refusal(Code::Invalid, "the `outcome` of `hear` is `applied` or `not-applied`");
    }
    let mut named = match named_by(tx, word)? {
        Ok(named) => named,
        Err(refusal) => return Ok(refusal),
    };
    let note = word.note.as_deref().filter(|_| !named.loaded.write.is_erased());
    let note = note.map(|note| json::clip(note, MAX_NOTE_BYTES).to_owned());
    let evidence = Evidence { by: word.by.clone(), note, service: true, ..Evidence::new(Proof::ReadBack, tx.now) };
    let before = json::text(&named.loaded.write);
    let said = if word.outcome == Some(Claim::NotApplied) {
        if let Err(reason) = take_absence(&mut named, evidence) {
            return refusal(Code::Refused, &format!("write {} {reason}", named.loaded.write.id));
        }
        "the service said not applied"
    } else {
        take_presence(tx, &mut named, word, evidence)?;
        "the service said applied"
    };
    let mut loaded = named.loaded;
    let is_changed = json::text(&loaded.write) != before;
    if is_changed {
        loaded.write.contact_at = loaded.write.contact_at.max(tx.now);
        loaded.write.add_event(tx.now, said, word.by.as_deref());
        log::entry(tx, "hear", None).about(&loaded).with("actor", &word.by).log(&mut tx.store);
        writes::save(tx, &mut loaded)?;
        flush::require(tx, FlushCause::Decided);
    }
    Ok(StoredReply::done_with(summary::for_people(tx, &loaded).with("changed", is_changed).text()))
}

fn find(tx: &mut Tx, word: &Word, token: &str) -> Result<Vec<Named>, Fault> {
    let mut ids = tokens::writes_with(tx, token)?;
    let at_gates = writes::page_of_ids(tx, Some(&format!("key:{token}")), Among::All, None, MAX_COUNTED as u32)?;
    ids.extend(at_gates.into_iter().map(|(_, id)| id));
    let mut found = Vec::new();
    let consider = |tx: &mut Tx, found: &mut Vec<Named>, id| {
        if !found.iter().any(|named| named.loaded.write.id == id) {
            found.extend(writes::find(tx, &id)?.and_then(|loaded| named(loaded, word, token)));
        }
        Ok::<_, Fault>(())
    };
    ids.into_iter().try_for_each(|id| consider(tx, &mut found, id))?;
    // A write in flight is not filed. The guard's own keys are unique, but a caller's may be on such a write as well.
    let is_unique = |named: &Named| {
        let write = &named.loaded.write;
        write.gated
            || word.marker.is_some()
            || (!write.key.from_caller && write.key.value.trim_matches('"') == token.trim_matches('"'))
    };
    let (mut after, mut is_done) = (None, found.iter().any(is_unique));
    while !is_done {
        let page = open::unfiled(tx, word.scope.as_deref(), after.as_deref(), OPEN_PAGE)?;
        page.writes.into_iter().try_for_each(|(id, _)| consider(tx, &mut found, id))?;
        (is_done, after) = (page.next.is_none(), page.next);
    }
    // A reworded retry carries the key and the marker of the write that it replaced, and stands for both.
    let replaced: Vec<_> = found.iter().filter_map(|named| named.loaded.write.replaces.clone()).collect();
    found.retain(|named| !replaced.contains(&named.loaded.write.id));
    // A caller may use its key again after a plain refusal, and then the event is about the later write.
    let may_have_landed =
        |named: &Named| named.loaded.write.state().may_have_happened() || named.loaded.write.was_cleared();
    if found.iter().any(may_have_landed) {
        found.retain(may_have_landed);
    }
    Ok(found)
}

fn named(loaded: LoadedWrite, word: &Word, token: &str) -> Option<Named> {
    let write = &loaded.write;
    let narrowed = [(&word.server, &write.server), (&word.tenant, &write.tenant), (&word.scope, &write.scope)];
    if narrowed.iter().any(|(wanted, own)| wanted.as_ref().is_some_and(|wanted| wanted != *own)) {
        return None;
    }
    let all = 0..write.attempts.len();
    let (attempts, item) = if word.marker.is_some() {
        let mut items = [None].into_iter().chain((0..write.items.len().min(MAX_MARKED_ITEMS)).map(Some));
        (all, items.find(|item| write.is_marked() && write.marker(*item) == token)?)
    } else if write.gated && write.call_id == token {
        (all, None)
    } else {
        let is_it = |(value, _): &(&str, Range<usize>)| value.trim_matches('"') == token.trim_matches('"');
        (keys(write).into_iter().rfind(is_it)?.1, None)
    };
    (!attempts.is_empty()).then_some(Named { loaded, attempts, item })
}

/// Each key that the write has had, with the attempts that were made under it.
fn keys(Write { key, attempts, .. }: &Write) -> Vec<(&str, Range<usize>)> {
    let all = key.earlier.iter().map(|(value, first)| (value.as_str(), *first));
    let all = all.chain([(key.value.as_str(), key.first_attempt)]);
    let ends = all.clone().skip(1).map(|(_, first)| first).chain([attempts.len()]);
    all.zip(ends).map(|((value, first), end)| (value, first..end)).collect()
}

/// An event may be delayed or repeated, so it can clear an attempt only if it cannot be about another.
fn take_absence(Named { loaded, attempts, item }: &mut Named, evidence: Evidence) -> Result<(), &'static str> {
    let write = &mut loaded.write;
    let is_shared = write.replaces.is_some() || item.is_some() || !write.items.is_empty();
    let is_applied_by_it = write.applied.is_some() && attempts.end == write.attempts.len();
    match write.attempts.get_mut(attempts.clone()) {
        _ if is_applied_by_it => Err("is recorded as applied, so a person must look"),
        Some([only]) if !is_shared => {
            if only.is_doubtful() || only.cleared.as_ref().is_some_and(|cleared| cleared.kind == Proof::Agent) {
                only.cleared = Some(evidence);
            }
            Ok(())
        }
        _ => Err("has several attempts or items that this could be about, so a person must look"),
    }
}

fn take_presence(tx: &mut Tx, named: &mut Named, word: &Word, evidence: Evidence) -> Result<(), Fault> {
    let Named { loaded, attempts, item } = named;
    let (was, write) = (loaded.write.state(), &mut loaded.write);
    let sent = write.attempts.get(attempts.clone()).unwrap_or_default();
    let Some(last) = sent.last().cloned() else { return Ok(()) };
    let was_given_up = sent.iter().all(|attempt| attempt.cleared.is_some());
    if write.applied.is_none() {
        let is_named = |each: &usize| item.map_or(last.holds(*each), |item| item == *each);
        write.applied_items.extend((0..write.items.len()).filter(is_named));
    }
    let is_soft = |applied: &Evidence| matches!(applied.kind, Proof::Agent | Proof::Person) && item.is_none();
    if write.applied.as_ref().map_or(write.applied_items.len() == write.items.len(), is_soft) {
        write.applied = Some(evidence);
        write.applied_items.clear();
        results::forget(tx, write);
    }
    write.anomalies.contradicted &= item.is_some();
    let result = word.result.as_ref().filter(|_| item.is_none() && write.state() == State::Applied).map(json::text);
    if let Some(result) = result.filter(|result| results::can_keep(tx, result) && !write.is_erased())
        && results::named(tx, &write.content_name())?.0 == ResultSource::Missing
    {
        results::keep(tx, write, ResultSource::ReadBack, &result);
        write.add_event(tx.now, "the service gave its result", None);
    }
    // Somebody was told "not applied", so the write stays open until they hear otherwise.
    if !was.may_have_happened() && !write.gated {
        let origin = CallOrigin { call_id: write.call_id.clone(), ..CallOrigin::default() };
        write.callers.push(begin::caller(tx, &origin, CallerStatus::Gone));
    }
    if !write.items.is_empty() {
        return Ok(());
    }
    // The attempt counts as a late success, so a resend that is still in doubt may have doubled it.
    if let Some(landed) = write.attempts.get_mut(attempts.end - 1).filter(|_| was_given_up) {
        landed.status = AttemptStatus::Applied;
    }
    let duplicates = count_landings(write, word, attempts.start) - 1 + answer::copies_by_others(tx, loaded, &last)?;
    if duplicates > loaded.write.anomalies.duplicates && loaded.contract.class == Class::Write {
        loaded.write.record_duplicates(duplicates);
        loaded.write.add_event(tx.now, "the service has made it more often than it was meant: a duplicate", None);
    }
    Ok(())
}

/// Notes the event, and gives how often the write is now known to have landed: once for each record that the service
/// has named, or for each key under which it has landed. Two events that differ in neither may be one event twice.
fn count_landings(write: &mut Write, word: &Word, first_attempt: usize) -> usize {
    if word.key.is_some() && !write.gated && !write.heard_keys.contains(&first_attempt) {
        write.heard_keys.push(first_attempt);
    }
    let record = word.record.as_deref().map(|record| digest::short(&["record", record], 16));
    let is_new = |record: &String| !write.heard_records.contains(record) && write.heard_records.len() < MAX_COUNTED;
    let record = record.filter(is_new);
    write.heard_records.extend(record);
    let has_landed = |(_, under_it): &(&str, Range<usize>)| {
        let sent = write.attempts.get(under_it.clone()).unwrap_or_default();
        let is_heard = !sent.is_empty() && write.heard_keys.contains(&under_it.start);
        is_heard || sent.iter().any(|attempt| attempt.status == AttemptStatus::Applied && attempt.cleared.is_none())
    };
    keys(write).into_iter().filter(has_landed).count().max(write.heard_records.len()).max(1)
}
