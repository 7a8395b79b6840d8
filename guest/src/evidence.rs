//! What a read-back showed. Evidence must belong to this write, and only a late, complete read proves absence.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::Value;

use crate::case::{Case, id_in};
use crate::guard::Turn;
use crate::outgoing::{self, Sent};
use crate::policy::{Class, Contract, ReadBack};
use crate::read_back::{PageEnd, Purpose, Scan};
use crate::reply::Source;
use crate::store::{Fault, Table};
use crate::write::{Baseline, Evidence, Proof, Write};
use crate::{digest, identity, json};

/// Past this many writes with the same content, no count can tell them apart.
const MAX_RIVALS: u32 = 1000;
/// Stands for all the pruned writes of a likeness.
const PRUNED: &str = "pruned";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Finding {
    /// With this many records too many.
    Found(usize),
    Absent,
    Unclear,
}

impl Contract {
    pub fn reads_back_by_content(&self) -> bool {
        self.read_back.as_ref().is_some_and(|read_back| !read_back.is_tied())
    }
}

impl ReadBack {
    fn uses(&self, name: &str) -> bool {
        self.matches.uses(name) || self.args.as_ref().is_some_and(|args| args.uses(name))
    }

    /// Whether it looks for something that only this write has.
    fn is_tied(&self) -> bool {
        self.uses("marker") || self.uses("key")
    }

    /// The parts of a variable that decide what matches.
    fn content(&self, variable: &str, value: &Value) -> String {
        let expressions = self.args.iter().chain([&self.matches]);
        let paths: BTreeSet<_> = expressions.flat_map(|expr| expr.paths(variable)).collect();
        // A path may end in something that is no member, and then the nearest member stands for it.
        let nearest = |mut path: &str| loop {
            match (json::at(value, path), path.rsplit_once('.')) {
                (Some(found), _) => return digest::of_json(found),
                (None, Some((parent, _))) => path = parent,
                (None, None) => return String::new(),
            }
        };
        paths.iter().map(|path| nearest(path)).collect()
    }
}

/// For the write, or for each of its items: a digest that is equal for all that the read-back cannot tell apart.
fn likenesses(Case { write, contract, .. }: &Case, read_back: &ReadBack, args: &Value) -> Vec<String> {
    let shared = read_back.content("args", args);
    // Not by tenant: two credentials may reach the same records, and one's must not pass for the other's.
    let likeness = |item: &Value| digest::of(&[&write.server, &write.tool, &shared, &read_back.content("item", item)]);
    match identity::items(contract, args) {
        [] => vec![likeness(&Value::Null)],
        items => items.iter().map(likeness).collect(),
    }
}

impl Turn<'_> {
    /// How many records of each likeness the write makes. None, unless it is read back by its content.
    pub fn likenesses_of(&mut self, case: &mut Case) -> Result<BTreeMap<String, usize>, Fault> {
        self.likenesses_under(case, &case.contract.clone())
    }

    fn likenesses_under(&mut self, case: &mut Case, contract: &Contract) -> Result<BTreeMap<String, usize>, Fault> {
        let mut copies = BTreeMap::new();
        if let Some(read_back) = contract.read_back.as_ref().filter(|_| contract.reads_back_by_content()) {
            let args = self.args(case)?;
            for likeness in likenesses(case, read_back, &args) {
                *copies.entry(likeness).or_default() += 1;
            }
        }
        Ok(copies)
    }

    pub fn file_likeness(&mut self, case: &mut Case) -> Result<(), Fault> {
        for (likeness, copies) in self.likenesses_of(case)? {
            self.store.put(Table::Likeness, &format!("{likeness}/{}", case.write.id), &copies);
        }
        Ok(())
    }

    /// A pruned write's record is still at the service. It still counts for each read-back that its tool has had, or
    /// has `today`, and that cannot tell old from new.
    pub fn unfile_likeness(&mut self, case: &mut Case, today: Rc<Contract>) -> Result<(), Fault> {
        for likeness in self.likenesses_of(case)?.into_keys() {
            self.store.delete(Table::Likeness, &format!("{likeness}/{}", case.write.id));
        }
        if !case.write.state().may_have_happened() {
            return Ok(());
        }
        let mut contracts = vec![case.contract.clone(), today];
        for digest in self.contracts_of_tool(&case.write.server, &case.write.tool)? {
            contracts.push(self.contract(&digest)?);
        }
        let tells_old_from_new = |read: &ReadBack| read.uses("sent_at") || (read.before && read.lag_ms.is_some());
        contracts.retain(|it| it.class == Class::Write && !it.read_back.as_ref().is_some_and(tells_old_from_new));
        let mut lasting = BTreeMap::new();
        for contract in contracts {
            lasting.append(&mut self.likenesses_under(case, &contract)?);
        }
        for (likeness, copies) in lasting {
            let name = format!("{likeness}/{PRUNED}");
            let earlier = self.store.get::<usize>(Table::Likeness, &name)?.unwrap_or(0);
            self.store.put(Table::Likeness, &name, &(earlier + copies + case.write.residue.duplicates));
        }
        Ok(())
    }

    pub fn writes_like(&mut self, likeness: &str) -> Result<Vec<String>, Fault> {
        Ok(self.copies_like(likeness)?.into_keys().filter(|id| id != PRUNED).collect())
    }

    fn copies_like(&mut self, likeness: &str) -> Result<BTreeMap<String, usize>, Fault> {
        let filed = self.store.page::<usize>(Table::Likeness, &format!("{likeness}/"), None, MAX_RIVALS)?;
        Ok(filed.into_iter().map(|(name, copies)| (id_in(&name).to_owned(), copies)).collect())
    }

    /// Gives how the scan ends: a page with more to come ends it too, if everything has been found.
    pub fn weigh(&mut self, case: &mut Case, sent: &Sent, scan: &Scan, end: PageEnd) -> Result<PageEnd, Fault> {
        if scan.purpose == Purpose::Before {
            if end == PageEnd::Complete && case.write.attempts.is_empty() {
                let first = scan.first_match.clone().or(scan.is_state_check.then(|| "false".to_owned()));
                case.write.baseline = Some(Baseline { asked_at: scan.asked_at, records: scan.records.clone(), first });
            }
            return Ok(end);
        }
        if end == PageEnd::More && scan.records.iter().any(Vec::is_empty) {
            return Ok(end);
        }
        let findings = self.findings(case, sent, scan)?;
        let all_found = findings.iter().all(|finding| matches!(finding, Finding::Found(_)));
        if end == PageEnd::More && !all_found {
            return Ok(end);
        }

        let observed = scan.records.iter().map(Vec::len).sum();
        let outcome = match end {
            PageEnd::Unanswered => "a read-back got no answer".to_owned(),
            PageEnd::Incomplete if !all_found => {
                format!("a read-back matched {observed}, and did not reach the list's end")
            }
            _ => format!("a read-back matched {observed}"),
        };
        if end != PageEnd::Unreadable {
            case.write.tell(self.now, outcome, None);
        }
        if !matches!(end, PageEnd::Unanswered | PageEnd::Unreadable) {
            case.write.observed = Some(observed);
        }
        if (all_found || end == PageEnd::Complete)
            && case.verifiable_at(self.ticket_id).is_some_and(|at| scan.asked_at >= at)
        {
            case.write.unverified = false;
        }
        self.take_presence(case, scan, &findings);
        let has_absence = findings.contains(&Finding::Absent);
        if end == PageEnd::Complete && has_absence && !findings.contains(&Finding::Unclear) && self.reaches_back(case) {
            self.take_absence(case, scan);
        }
        Ok(if end == PageEnd::More { PageEnd::Incomplete } else { end })
    }

    fn take_presence(&mut self, case: &mut Case, scan: &Scan, findings: &[Finding]) {
        let write = &mut case.write;
        let surplus = |finding: &Finding| if let Finding::Found(surplus) = finding { Some(*surplus) } else { None };
        let duplicates = findings.iter().filter_map(surplus).max().unwrap_or(0);
        if duplicates > write.residue.duplicates && case.contract.class == Class::Write {
            write.record_duplicates(duplicates);
            write.tell(self.now, "the read-back found it more often than it was meant: a duplicate", None);
            self.store.require_flush();
        }
        let found: Vec<_> =
            findings.iter().enumerate().filter_map(|(item, finding)| surplus(finding).map(|_| item)).collect();
        if !write.items.is_empty() && write.applied.is_none() {
            write.applied_items.extend(&found);
        }
        if found.len().max(write.applied_items.len()) < findings.len() {
            return;
        }
        write.residue.contradicted = false;
        if write.applied.as_ref().is_none_or(|evidence| evidence.kind == Proof::Agent) {
            write.applied = Some(Evidence::new(Proof::ReadBack, self.now));
            write.applied_items.clear();
            write.contact_at = write.contact_at.max(self.now);
            match scan.returns.as_ref().filter(|returns| self.can_keep(returns)) {
                Some(returns) => self.record_result(write, Source::ReadBack, returns),
                None => self.store.delete(Table::Result, &write.content_name()),
            }
        }
    }

    fn take_absence(&mut self, case: &mut Case, scan: &Scan) {
        let is_proof = case.absence_provable_after().is_some_and(|after| scan.asked_at > after);
        let is_late_enough = case.verifiable_at(self.ticket_id).is_some_and(|at| scan.asked_at >= at);
        let Case { write, contract, .. } = case;
        // An attempt that was added since the read began may not be in it.
        if write.attempts.len() != scan.attempts {
            return;
        }
        match &write.applied {
            None if is_proof && write.is_in_doubt() => {
                write.clear_doubt(&Evidence::new(Proof::ReadBack, self.now));
                write.contact_at = write.contact_at.max(self.now);
                write.tell(self.now, "the read was late and complete enough to prove what is missing", None);
            }
            // It is never resent for this: a contract that cannot see its writes would double them all.
            Some(applied)
                if scan.purpose == Purpose::Verify
                    && applied.kind == Proof::Answer
                    && !scan.is_long_after(applied, contract.repeat_window_ms) =>
            {
                let lag = contract.read_back.as_ref().and_then(|read_back| read_back.lag_ms);
                if lag.is_some() && is_late_enough && !write.residue.contradicted {
                    (write.residue.contradicted, write.residue.acknowledged) = (true, false);
                    write.tell(self.now, "the tool reported success, but the read-back does not show it", None);
                    self.store.require_flush();
                }
            }
            _ => {}
        }
    }

    /// Whether the read could have seen this write at all.
    fn reaches_back(&self, Case { write, contract, .. }: &Case) -> bool {
        let Some(read_back) = &contract.read_back else { return false };
        // Any attempt of an applied write may have made a part of it.
        let in_question = write.doubtful().next().filter(|_| write.applied.is_none());
        let oldest = in_question.or(write.attempts.first()).map_or(self.now, |oldest| oldest.sent_at);
        let age = self.now.saturating_sub(oldest).saturating_add(contract.clock_skew_ms);
        let key_was_seen =
            !read_back.uses("key") || write.doubtful().all(|attempt| attempt.key == Some(write.key.generation));
        // `matches` may never get as far as the missing marker, and so not fail.
        let marker_was_sent = write.marked || !read_back.uses("marker");
        key_was_seen && marker_was_sent && read_back.horizon_ms.is_none_or(|horizon| age < horizon)
    }

    fn findings(&mut self, case: &mut Case, sent: &Sent, scan: &Scan) -> Result<Vec<Finding>, Fault> {
        let contract = case.contract.clone();
        let Some(read_back) = &contract.read_back else { return Ok(vec![Finding::Unclear]) };
        let is_tied = read_back.is_tied();
        let args = if is_tied { None } else { Some(self.args(case)?) };
        let likenesses = likenesses(case, read_back, args.as_deref().unwrap_or(&sent.args));
        let each_has_its_marker = read_back.matches.uses("marker") && outgoing::marks_each_item(&case.write, &contract);
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (item, likeness) in likenesses.iter().enumerate() {
            groups.entry((likeness, each_has_its_marker.then_some(item))).or_default().push(item);
        }

        let has_rivals = !is_tied && contract.class == Class::Write;
        let mut twins = Vec::new();
        if has_rivals && scan.records.iter().any(|records| !records.is_empty()) {
            twins = self.all_twins(case, MAX_RIVALS as usize)?;
            twins.extend(self.alike_under_other_contracts(case, read_back, &likenesses)?);
        }
        let write = &case.write;
        let mut findings = vec![Finding::Unclear; likenesses.len()];
        for ((likeness, _), members) in groups {
            let Some((leader, records)) =
                members.first().and_then(|leader| Some((*leader, scan.records.get(*leader)?)))
            else {
                continue;
            };
            let before = write.baseline.as_ref().and_then(|baseline| baseline.records.get(leader));
            let counts_others = has_rivals && !records.is_empty();
            let could_hold_it = |twin: &&Write| {
                twin.contract != write.contract || write.items.get(leader).is_none_or(|item| twin.items.contains(item))
            };
            let rivals = if counts_others {
                self.rivals(case, read_back, likeness, twins.iter().filter(could_hold_it))?
            } else {
                0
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

    /// Writes of this scope that the read-back could take for this one, and that no index knows of, because they were
    /// sent under another contract.
    fn alike_under_other_contracts(
        &mut self,
        Case { write, .. }: &Case,
        read_back: &ReadBack,
        own: &[String],
    ) -> Result<Vec<Write>, Fault> {
        if self.contracts_of_tool(&write.server, &write.tool)?.len() < 2 {
            return Ok(Vec::new());
        }
        let mut alike = Vec::new();
        for (_, other) in
            self.store.page::<Write>(Table::Write, digest::scope_prefix_of(&write.id), None, MAX_RIVALS)?
        {
            if (&other.server, &other.tool) == (&write.server, &write.tool) && other.contract != write.contract {
                let mut other = self.case_of(other)?;
                let args = self.args(&mut other)?;
                if likenesses(&other, read_back, &args).iter().any(|likeness| own.contains(likeness)) {
                    alike.push(other.write);
                }
            }
        }
        Ok(alike)
    }

    /// How many records other writes, of any scope, could have put where this read-back looks.
    fn rivals<'w>(
        &mut self,
        case: &Case,
        read_back: &ReadBack,
        likeness: &str,
        twins: impl Iterator<Item = &'w Write>,
    ) -> Result<usize, Fault> {
        let Case { write, contract, .. } = case;
        let mut copies = self.copies_like(likeness)?;
        if copies.len() >= MAX_RIVALS as usize {
            return Ok(usize::MAX);
        }
        // A twin that was sent before the policy had this read-back is not filed.
        for twin in twins {
            copies.entry(twin.id.clone()).or_insert(1);
        }
        copies.remove(&write.id);

        let sent_at = write.attempts.first().map_or(self.now, |first| first.sent_at);
        let margin = |slack: u64| slack.saturating_add(contract.clock_skew_ms.saturating_mul(2));
        let before_window =
            read_back.uses("sent_at").then(|| sent_at.saturating_sub(margin(contract.repeat_window_ms)));
        let in_baseline = write
            .baseline
            .as_ref()
            .zip(read_back.lag_ms)
            .map(|(baseline, lag)| baseline.asked_at.saturating_sub(margin(lag)));
        let accounted_until = before_window.max(in_baseline);
        let is_accounted_for = |rival: &Write| {
            rival.applied.as_ref().zip(accounted_until).is_some_and(|(applied, until)| applied.at < until)
        };
        let mut rivals = copies.remove(PRUNED).filter(|_| accounted_until.is_none()).unwrap_or(0);
        for (id, copies) in copies {
            let rival = self.case(&id)?.write;
            if rival.state().may_have_happened() && !is_accounted_for(&rival) {
                rivals += copies + rival.residue.duplicates;
            }
        }
        Ok(rivals)
    }
}

impl Scan {
    /// Long after a write, its record may have been deleted or its state changed again, for good reasons.
    fn is_long_after(&self, applied: &Evidence, repeat_window_ms: u64) -> bool {
        self.asked_at > applied.at.saturating_add(repeat_window_ms)
    }
}

fn is_within(records: &[String], before: &[String]) -> bool {
    records.len() <= before.len() && records.iter().all(|record| before.contains(record))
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
