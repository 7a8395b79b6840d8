//! Runs a contract's read-back, page by page, and lets the write learn what it showed.

use serde_json::{Value, json};

use crate::base::wit::OutcomeKind;
use crate::call::outgoing::SentWrite;
use crate::call::page::PageEnd;
use crate::call::result::Response;
use crate::call::state::CallState;
use crate::call::{page, result, secrets};
use crate::flow::next::Next;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{flush, results, writes};
use crate::record::attempt::{Evidence, Proof};
use crate::record::contract::Class;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::ResultSource;
use crate::record::scan::{Account, ReadPurpose, Scan};
use crate::record::ticket::{CallOrigin, LastRead, Phase};
use crate::record::write::Baseline;
use crate::rules::evidence::Finding;
use crate::rules::resend::LONGEST_SEND_WINDOW_MS;
use crate::rules::{error_kind, evidence};

pub const MAX_READ_FAILURES: u32 = 3;

pub const ARGS_FAILED: &str = "the read-back's `args` failed, so nothing was read";

pub fn begin(tx: &mut Tx, call: &mut CallState, purpose: ReadPurpose) -> Result<Next, Fault> {
    let sent = writes::sent(tx, &mut call.loaded, &call.ticket.origin)?;
    if let Some(scan) = page::first(&call.loaded, &sent, purpose, tx.now) {
        return Ok(Next::Enter(ask_for_page(tx, call, scan)));
    }
    call.loaded.write.add_event(tx.now, ARGS_FAILED, None);
    // The same expression would fail again. A read that is dated at the end of time keeps another from being due.
    call.ticket.progress.read = Some(LastRead {
        asked_at: u64::MAX,
        attempts: call.loaded.write.attempts.len(),
        failures: 0,
        shows_absence: false,
    });
    Ok(Next::Decide)
}

pub fn ask_for_page(tx: &Tx, call: &mut CallState, scan: Scan) -> Phase {
    let send_by = tx.now.saturating_add(LONGEST_SEND_WINDOW_MS);
    Phase::Reading { number: call.next_request_number(tx.options.runs_tools), send_by, scan: Box::new(scan) }
}

/// Takes in one page's answer, and gives the phase that asks for the next page, if one is needed.
pub fn on_page(tx: &mut Tx, call: &mut CallState, mut scan: Scan, response: Response) -> Result<Option<Phase>, Fault> {
    let end = take_page(tx, &mut call.loaded, &call.ticket.origin, &mut scan, response)?;
    if end == PageEnd::More {
        return Ok(Some(ask_for_page(tx, call, scan)));
    }
    let lag_ms = call.loaded.contract.read_back.as_ref().and_then(|read_back| read_back.lag_ms);
    let is_complete = end == PageEnd::Complete;
    call.note("read", json!({ "complete": is_complete, "counts": !scan.is_state_check, "lag_ms": lag_ms }));
    if scan.purpose == ReadPurpose::Recover {
        let earlier_failures = call.ticket.progress.read.map_or(0, |read| read.failures);
        let failures = if end == PageEnd::Unanswered { earlier_failures + 1 } else { 0 };
        let Scan { asked_at, attempts, shows_absence, .. } = scan;
        call.ticket.progress.read = Some(LastRead { asked_at, attempts, failures, shows_absence });
    }
    Ok(None)
}

/// Takes one page, and when the scan ends with it, lets the write learn what the scan showed.
pub fn take_page(
    tx: &mut Tx,
    loaded: &mut LoadedWrite,
    origin: &CallOrigin,
    scan: &mut Scan,
    response: Response,
) -> Result<PageEnd, Fault> {
    let contract = loaded.contract.clone();
    let Some(read_back) = contract.read_back.as_ref().filter(|_| !loaded.write.is_erased()) else {
        return Ok(PageEnd::Unreadable);
    };
    // Some reads say "not there" with an error, and then the contract looks at `result.error` itself.
    let reads_errors = || read_back.matches.paths("result").iter().any(|path| path == "error");
    let sent = writes::sent(tx, loaded, origin)?;
    // Where the agent makes the reads, it is not sent off for one more.
    if !tx.options.runs_tools {
        scan.account = Account::Read(Value::Null);
    }
    let end = match response {
        Response::Answer(outcome) if scan.account == Account::Asked => {
            let result = result::view(outcome, &Value::Null, tx.policy.limits().depth);
            match outcome.kind {
                OutcomeKind::Suspended | OutcomeKind::Accepted => PageEnd::Unanswered,
                // Going on without the account would let a stranger's record pass whenever the service is unwell.
                _ if error_kind::is_transient(outcome, &result) => PageEnd::Unanswered,
                _ => page::take_account(scan, &result),
            }
        }
        Response::Answer(outcome)
            if matches!(outcome.kind, OutcomeKind::Returned | OutcomeKind::Raised)
                && (!result::is_error(outcome) || reads_errors()) =>
        {
            scan.whole &= !outcome.lossy;
            let result = result::view(outcome, &Value::Null, tx.policy.limits().depth);
            page::take(scan, loaded, read_back, &sent, &result).unwrap_or_else(|error| {
                let what =
                    format!("the read-back's answer did not fit its contract: {}", secrets::excerpt(&error, 200));
                loaded.write.add_reading(tx.now, what, scan.is_background);
                PageEnd::Unreadable
            })
        }
        _ => PageEnd::Unanswered,
    };
    apply(tx, loaded, &sent, scan, end)
}

/// Records on the write what the scan has shown, and gives how the scan ends. Once everything has been found it ends
/// early, as `Incomplete`, even if there are more pages.
fn apply(
    tx: &mut Tx,
    loaded: &mut LoadedWrite,
    sent: &SentWrite,
    scan: &mut Scan,
    end: PageEnd,
) -> Result<PageEnd, Fault> {
    if scan.purpose == ReadPurpose::Before {
        // A learned read-back never turns a page, so the page that it has seen is all that it will ever compare.
        let is_all_it_sees = end == PageEnd::Incomplete && scan.whole && loaded.write.learnable.is_some();
        if (end == PageEnd::Complete || is_all_it_sees) && loaded.write.attempts.is_empty() {
            let first = scan.first_match.clone().or(scan.is_state_check.then(|| "false".to_owned()));
            let (records, ids) = (scan.records.clone(), std::mem::take(&mut scan.ids));
            loaded.write.baseline = Some(Baseline { asked_at: scan.asked_at, records, first, ids });
        }
        return Ok(end);
    }
    if end == PageEnd::More && scan.records.iter().any(Vec::is_empty) {
        return Ok(end);
    }
    let findings = evidence::findings(tx, loaded, sent, scan)?;
    let all_found = findings.iter().all(|finding| matches!(finding, Finding::Found(_)));
    if end == PageEnd::More && !all_found {
        return Ok(end);
    }

    let observed = scan.records.iter().map(Vec::len).sum();
    let outcome = match end {
        PageEnd::Unanswered => "a read-back got no answer".to_owned(),
        PageEnd::Incomplete if !all_found && scan.has_doubtful => {
            format!("a read-back matched {observed}, and saw a like record that is too late or by another author")
        }
        PageEnd::Incomplete if !all_found => {
            format!("a read-back matched {observed}, and did not reach the list's end")
        }
        _ => format!("a read-back matched {observed}"),
    };
    if end != PageEnd::Unreadable {
        loaded.write.add_reading(tx.now, outcome, scan.is_background);
    }
    if !matches!(end, PageEnd::Unanswered | PageEnd::Unreadable) {
        loaded.write.observed = Some(observed);
    }
    if (all_found || end == PageEnd::Complete)
        && loaded.verifiable_at(tx.ticket_id).is_some_and(|at| scan.asked_at >= at)
    {
        loaded.write.unverified = false;
        // If a later call's read finds just one record, the attempt that was presumed lost did not land. A read by the
        // call that made the resend does not count, since it comes too soon to show a late landing.
        // The background reads within seconds too, so only the last read of its watch counts.
        let is_later = loaded.write.attempts.last().is_some_and(|last| last.ticket != tx.ticket_id)
            && (!scan.is_background || scan.asked_at >= loaded.watched_until());
        if is_later && end == PageEnd::Complete && findings.iter().all(|finding| *finding == Finding::Found(0)) {
            loaded.write.replace_clearances(|cleared| cleared.presumed, &Evidence::new(Proof::ReadBack, tx.now));
        }
    }
    take_presence(tx, loaded, scan, &findings);
    let has_absence = findings.contains(&Finding::Absent);
    if end == PageEnd::Complete
        && has_absence
        && !findings.contains(&Finding::Unclear)
        && evidence::reaches_back(tx, loaded)
    {
        scan.shows_absence = true;
        take_absence(tx, loaded, scan);
    }
    Ok(if end == PageEnd::More { PageEnd::Incomplete } else { end })
}

/// Records the items and duplicates that were found, and marks the write applied once all of it is there.
fn take_presence(tx: &mut Tx, loaded: &mut LoadedWrite, scan: &Scan, findings: &[Finding]) {
    let write = &mut loaded.write;
    let surplus = |finding: &Finding| if let Finding::Found(surplus) = finding { Some(*surplus) } else { None };
    let duplicates = findings.iter().filter_map(surplus).max().unwrap_or(0);
    if duplicates > write.anomalies.duplicates && loaded.contract.class == Class::Write {
        write.record_duplicates(duplicates);
        write.add_event(tx.now, "the read-back found it more often than it was meant: a duplicate", None);
        flush::require(tx, FlushCause::Anomaly);
    }
    let found: Vec<_> =
        findings.iter().enumerate().filter_map(|(item, finding)| surplus(finding).map(|_| item)).collect();
    if !write.items.is_empty() && write.applied.is_none() {
        write.applied_items.extend(&found);
    }
    if found.len().max(write.applied_items.len()) < findings.len() {
        return;
    }
    write.anomalies.contradicted = false;
    if write.applied.as_ref().is_none_or(|evidence| evidence.kind == Proof::Agent) {
        write.applied = Some(Evidence::new(Proof::ReadBack, tx.now));
        write.applied_items.clear();
        write.contact_at = write.contact_at.max(tx.now);
        match scan.returns.as_ref().filter(|returns| results::can_keep(tx, returns)) {
            Some(returns) => results::keep(tx, write, ResultSource::ReadBack, returns),
            None => results::forget(tx, write),
        }
    }
}

/// For a complete read that lacks the write. If it is late enough, it clears a doubt, or contradicts a success.
fn take_absence(tx: &mut Tx, loaded: &mut LoadedWrite, scan: &Scan) {
    let is_fenced = loaded.contract.read_back.as_ref().is_some_and(|read_back| read_back.fences);
    let is_proof = is_fenced || loaded.absence_provable_after().is_some_and(|after| scan.asked_at > after);
    let is_late_enough = loaded.verifiable_at(tx.ticket_id).is_some_and(|at| scan.asked_at >= at);
    let LoadedWrite { write, contract, .. } = loaded;
    // An attempt that was added since the read began may not be in it.
    if write.attempts.len() != scan.attempts {
        return;
    }
    match &write.applied {
        None if is_proof && write.is_in_doubt() => {
            write.clear_doubt(&Evidence::new(Proof::ReadBack, tx.now));
            write.contact_at = write.contact_at.max(tx.now);
            let proof = match is_fenced {
                true => "the service has not carried it out, and now refuses its key",
                false => "the read was late and complete enough to prove what is missing",
            };
            write.add_event(tx.now, proof, None);
        }
        // The tool reported success, so the write is flagged and never resent. The read-back may be what is wrong, and
        // resending would then double every write of this tool.
        Some(applied)
            if scan.purpose == ReadPurpose::Verify
                && applied.kind == Proof::Answer
                && !scan.is_long_after(applied, contract.repeat_window_ms) =>
        {
            let lag = contract.read_back.as_ref().and_then(|read_back| read_back.lag_ms);
            if lag.is_some() && is_late_enough && !write.anomalies.contradicted {
                (write.anomalies.contradicted, write.anomalies.acknowledged) = (true, false);
                write.add_event(tx.now, "the tool reported success, but the read-back does not show it", None);
                flush::require(tx, FlushCause::Anomaly);
            }
        }
        _ => {}
    }
}
