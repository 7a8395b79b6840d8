//! Which of the records that a read-back matched are this write's?

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::base::ids::WriteId;
use crate::base::json;
use crate::base::order::Gather;
use crate::call::fingerprint::{fingerprints, fingerprints_of_read};
use crate::call::outgoing::SentWrite;
use crate::call::{outgoing, provenance};
use crate::ledger::fingerprints::{Copies, MAX_RIVALS};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{contracts, fingerprints, writes};
use crate::record::contract::{Class, ReadBack};
use crate::record::loaded::LoadedWrite;
use crate::record::scan::Scan;
use crate::record::write::Write;
use crate::rules::twins;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The write is there. The number counts its duplicates, so it is 0 if all is well.
    Found(usize),
    Absent,
    /// Records match, but they could be another write's, or have been there before.
    Unclear,
}

/// One finding for the write, or one for each of its items.
pub fn findings(tx: &mut Tx, loaded: &mut LoadedWrite, sent: &SentWrite, scan: &Scan) -> Result<Vec<Finding>, Fault> {
    let contract = loaded.contract.clone();
    let Some(read_back) = &contract.read_back else { return Ok(vec![Finding::Unclear]) };
    let is_tied = read_back.is_tied();
    let args = if is_tied { None } else { Some(writes::args(tx, loaded)?) };
    let args = args.as_deref().unwrap_or(&sent.args);
    let fingerprints = fingerprints(loaded, read_back, args);
    let each_has_its_marker = read_back.matches.uses("marker") && outgoing::marks_each_item(&loaded.write, &contract);
    // Items that the read-back cannot tell apart match the same records, so they are counted as a group.
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (item, fingerprint) in fingerprints.iter().enumerate() {
        groups.entry((fingerprint, each_has_its_marker.then_some(item))).or_default().push(item);
    }

    let has_rivals = !is_tied && contract.class == Class::Write;
    let (mut twins, mut of_read) = (Vec::new(), Vec::new());
    if has_rivals && scan.records.iter().any(|records| !records.is_empty()) {
        twins = twins::all(tx, loaded, MAX_RIVALS as usize)?;
        twins.extend(alike_under_other_contracts(tx, loaded, read_back, &fingerprints)?);
        twins.extend(alike_under_other_tools(tx, loaded, read_back, args)?);
        of_read = fingerprints_of_read(loaded, read_back, args);
    }
    let write = &loaded.write;
    let twins: Vec<(_, BTreeSet<_>)> = twins.iter().map(|twin| (twin, twin.items.iter().gather())).collect();
    let mut known_rivals = BTreeMap::new();
    let mut findings = vec![Finding::Unclear; fingerprints.len()];
    for ((fingerprint, _), members) in groups {
        let Some((leader, records)) = members.first().and_then(|leader| Some((*leader, scan.records.get(*leader)?)))
        else {
            continue;
        };
        let before = write.baseline.as_ref().and_then(|baseline| baseline.records.get(leader));
        let could_hold_it = twins.iter().filter(|(twin, items)| {
            twin.contract_digest != write.contract_digest || write.items.get(leader).is_none_or(|it| items.contains(it))
        });
        let rivals = match of_read.get(leader).filter(|_| !records.is_empty()) {
            Some(of_read) => {
                let filed = filed_under(tx, loaded, args, [fingerprint, of_read], scan.is_state_check)?;
                rivals(tx, loaded, read_back, scan, filed, could_hold_it.map(|(twin, _)| *twin), &mut known_rivals)?
            }
            None => 0,
        };
        let tally = Tally {
            seen: records.len(),
            others: before.map_or(0, Vec::len).saturating_add(rivals),
            nothing_new: records.is_empty()
                || (!scan.is_state_check && before.is_some_and(|before| is_within(records, before))),
            lacks_baseline: read_back.before && before.is_none() && !is_tied,
            wanted: if scan.is_state_check { 1 } else { members.len() },
            interchangeable: members.iter().all(|member| write.items.get(*member) == write.items.get(leader)),
        };
        for (rank, member) in members.iter().enumerate() {
            if let Some(finding) = findings.get_mut(*member) {
                *finding = tally.finding(rank);
            }
        }
    }
    Ok(findings)
}

/// Whether the read could have seen this write at all.
pub fn reaches_back(tx: &Tx, LoadedWrite { write, contract, .. }: &LoadedWrite) -> bool {
    let Some(read_back) = &contract.read_back else { return false };
    // Any attempt of an applied write may have made a part of it.
    let in_question = write.doubtful().next().filter(|_| write.applied.is_none());
    let oldest = in_question.or(write.attempts.first()).map_or(tx.now, |oldest| oldest.sent_at);
    let age = tx.now.saturating_sub(oldest).saturating_add(contract.clock_skew_ms);
    let key_was_seen =
        !read_back.uses("key") || write.doubtful().all(|attempt| attempt.key == Some(write.key.generation));
    // An expression that uses a missing marker fails, but over an empty list `matches` never evaluates it. That would
    // look like absence, so it is checked here.
    let marker_was_sent = write.is_marked() || !read_back.uses("marker");
    key_was_seen && marker_was_sent && read_back.horizon_ms.is_none_or(|horizon| age < horizon)
}

/// Writes of this scope that the read-back could take for this one, and that no index knows of, because they were
/// sent under another contract.
fn alike_under_other_contracts(
    tx: &mut Tx,
    LoadedWrite { write, contract, .. }: &LoadedWrite,
    read_back: &ReadBack,
    own: &[String],
) -> Result<Vec<Write>, Fault> {
    // With a corrected read-back, even the contract that this write was sent under is another one.
    let in_use = tx.contracts.digest_of(contract);
    if contracts::of_tool(tx, &write.server, &write.tool)?.iter().all(|digest| *digest == in_use) {
        return Ok(Vec::new());
    }
    let (mut alike, own): (_, BTreeSet<_>) = (Vec::new(), own.iter().gather());
    for other in writes::with_same_prefix(tx, write, MAX_RIVALS)? {
        if (&other.server, &other.tool) == (&write.server, &write.tool)
            && other.contract_digest != in_use
            && other.id != write.id
        {
            let mut other = writes::with_contract(tx, other)?;
            let args = writes::args(tx, &mut other)?;
            if other.write.is_erased() || fingerprints(&other, read_back, &args).iter().any(|it| own.contains(it)) {
                alike.push(other.write);
            }
        }
    }
    Ok(alike)
}

/// Nothing says which other tools make the records that a learned read shows: saved drafts may be listed with the sent
/// mail. So any write of this scope counts that came no earlier, and has the same values under the same names.
fn alike_under_other_tools(
    tx: &mut Tx,
    LoadedWrite { write, contract, .. }: &LoadedWrite,
    read_back: &ReadBack,
    args: &Value,
) -> Result<Vec<Write>, Fault> {
    let Some(first) = write.attempts.first().filter(|_| write.learnable.is_some()) else { return Ok(Vec::new()) };
    let since = first.sent_at.saturating_sub(contract.clock_skew_ms);
    let paths = read_back.matches.paths("args");
    let sought: Vec<_> = paths.iter().filter_map(|path| Some((path, json::at(args, path)?))).collect();
    let mut alike = Vec::new();
    for other in writes::with_same_prefix(tx, write, MAX_RIVALS)? {
        let is_earlier = other.applied.as_ref().is_some_and(|applied| applied.at < since);
        if other.server == write.server && other.tool != write.tool && !is_earlier {
            let mut other = writes::with_contract(tx, other)?;
            let other_args = writes::args(tx, &mut other)?;
            if other.write.is_erased() || sought.iter().all(|(path, value)| json::at(&other_args, path) == Some(value))
            {
                alike.push(other.write);
            }
        }
    }
    Ok(alike)
}

/// The writes that are filed under either of a write's fingerprints.
fn filed_under(
    tx: &mut Tx,
    loaded: &LoadedWrite,
    args: &Value,
    [of_tool, of_read]: [&str; 2],
    is_state_check: bool,
) -> Result<Copies, Fault> {
    let (mut filed, by_read) = (fingerprints::copies_with(tx, of_tool)?, fingerprints::copies_with(tx, of_read)?);
    // A list that was cut short stays as long as it is, so that `rivals` gives up on it.
    let is_cut = by_read.copies.len() + usize::from(by_read.pruned > 0) >= MAX_RIVALS as usize;
    for (id, copies) in by_read.copies {
        if is_cut || filed.copies.contains_key(&id) || !is_told_apart(tx, loaded, args, &id)? {
            filed.copies.insert(id, copies);
        }
    }
    // Nothing says which state a pruned write of another tool brought about. It may be the opposite one.
    if !is_state_check {
        filed.pruned = filed.pruned.max(by_read.pruned);
    }
    Ok(filed)
}

/// Only a single write of the same tool and contract can be compared argument by argument.
fn is_told_apart(tx: &mut Tx, loaded: &LoadedWrite, args: &Value, other: &WriteId) -> Result<bool, Fault> {
    let LoadedWrite { write, contract, .. } = loaded;
    if contract.items.is_some() {
        return Ok(false);
    }
    let is_comparable = |other: &LoadedWrite| {
        !other.write.is_erased()
            && other.write.tool == write.tool
            && other.write.contract_digest == write.contract_digest
    };
    match (writes::find(tx, other)?.filter(is_comparable), &contract.read_back) {
        (Some(mut other), Some(read_back)) => Ok(read_back.tells_apart(args, &*writes::args(tx, &mut other)?)),
        _ => Ok(false),
    }
}

/// How many records other writes, of any scope, could have put where this read-back looks. `known` keeps them
/// loaded from one item to the next, since a batch's row is as long as the batch.
fn rivals<'w>(
    tx: &mut Tx,
    loaded: &LoadedWrite,
    read_back: &ReadBack,
    scan: &Scan,
    Copies { mut copies, pruned }: Copies,
    twins: impl Iterator<Item = &'w Write>,
    known: &mut BTreeMap<WriteId, Option<LoadedWrite>>,
) -> Result<usize, Fault> {
    let LoadedWrite { write, contract, .. } = loaded;
    if copies.len() + usize::from(pruned > 0) >= MAX_RIVALS as usize {
        return Ok(usize::MAX);
    }
    // A twin that was sent before the policy had this read-back has no fingerprint row, so it is added here.
    for twin in twins {
        copies.entry(twin.id.clone()).or_insert(1);
    }
    copies.remove(&write.id);

    let sent_at = write.attempts.first().map_or(tx.now, |first| first.sent_at);
    let margin = |slack: u64| slack.saturating_add(contract.clock_skew_ms.saturating_mul(2));
    let before_window = read_back.uses("sent_at").then(|| sent_at.saturating_sub(margin(contract.repeat_window_ms)));
    let in_baseline = write
        .baseline
        .as_ref()
        .zip(read_back.lag_ms)
        .map(|(baseline, lag)| baseline.asked_at.saturating_sub(margin(lag)));
    // A rival that applied before this instant does not count: the read-back leaves its record out by `sent_at`, or the
    // read before the send has counted it already.
    let accounted_until = before_window.max(in_baseline);
    let is_accounted_for =
        |rival: &Write| rival.applied.as_ref().zip(accounted_until).is_some_and(|(applied, until)| applied.at < until);
    // Nor does one that was sent so late that `made_at` has left its record out.
    let latest = read_back.made_at.as_ref().and_then(|_| provenance::latest_record_at(loaded, tx.now));
    let is_too_late = |rival: &Write| {
        rival.attempts.first().zip(latest).is_some_and(|(first, latest)| first.sent_at > margin(latest))
    };
    // Adding a label and removing it make the same read with the same values, and check for opposite states.
    let checks_another_state = |rival: &LoadedWrite| {
        let has_same_check = rival.contract.read_back.as_ref().is_some_and(|it| it.matches == read_back.matches);
        scan.is_state_check && rival.write.tool != write.tool && !has_same_check
    };
    let counts_pruned = accounted_until.is_none();
    let mut rivals = if counts_pruned { pruned } else { 0 };
    for (id, copies) in copies {
        let rival = match known.entry(id) {
            Entry::Occupied(place) => place.into_mut(),
            Entry::Vacant(place) => {
                let found = writes::find(tx, place.key())?;
                place.insert(found)
            }
        };
        // When release 0.1.0 prunes a write, it leaves the row under the fingerprint of the read.
        let Some(rival) = rival else {
            rivals += if counts_pruned { copies } else { 0 };
            continue;
        };
        let is_ruled_out = is_accounted_for(&rival.write) || is_too_late(&rival.write) || checks_another_state(rival);
        if rival.write.state().may_have_happened() && !is_ruled_out {
            rivals += copies + rival.write.anomalies.duplicates;
        }
    }
    Ok(rivals)
}

fn is_within(records: &[String], before: &[String]) -> bool {
    let known: BTreeSet<_> = before.iter().gather();
    records.len() <= before.len() && records.iter().all(|record| known.contains(record))
}

/// The records that a group of items, or one write, all match.
struct Tally {
    seen: usize,
    /// How many of them could be something else's.
    others: usize,
    nothing_new: bool,
    /// The contract counts on a read before the send, and there was none.
    lacks_baseline: bool,
    wanted: usize,
    /// The items are equal, so it does not matter which of them are there.
    interchangeable: bool,
}

impl Tally {
    /// The finding for the group's item at `rank`. If three equal items were sent and two records are there, the first
    /// two are found and the third is absent.
    fn finding(&self, rank: usize) -> Finding {
        let own = self.seen.saturating_sub(self.others);
        match own.checked_sub(self.wanted) {
            _ if self.nothing_new => Finding::Absent,
            _ if self.lacks_baseline => Finding::Unclear,
            Some(surplus) => Finding::Found(surplus),
            None if self.interchangeable && rank < own => Finding::Found(0),
            None if self.interchangeable && self.others == 0 => Finding::Absent,
            None => Finding::Unclear,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Finding::{Absent, Found, Unclear};
    use super::*;

    fn findings(seen: usize, others: usize, wanted: usize, interchangeable: bool) -> Vec<Finding> {
        let tally = Tally { seen, others, nothing_new: seen == 0, lacks_baseline: false, wanted, interchangeable };
        (0..wanted).map(|rank| tally.finding(rank)).collect()
    }

    #[test]
    fn a_record_is_this_writes_only_if_no_other_write_accounts_for_it() {
        assert_eq!(findings(0, 1, 1, true), [Absent]);
        assert_eq!(findings(1, 1, 1, true), [Unclear]);
        assert_eq!(findings(2, 1, 1, true), [Found(0)]);
        assert_eq!(findings(3, 1, 1, true), [Found(1)]);
    }

    #[test]
    fn too_few_records_are_shared_out_only_among_equal_items() {
        assert_eq!(findings(1, 0, 2, true), [Found(0), Absent]);
        assert_eq!(findings(1, 0, 2, false), [Unclear, Unclear]);
    }
}
