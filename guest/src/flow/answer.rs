//! Records what the tool answered to an attempt, or that it was silent.

use crate::base::json;
use crate::base::members::Members;
use crate::base::wit::{Outcome, OutcomeKind};
use crate::call::result::{self, Response};
use crate::call::state::CallState;
use crate::flow::begin;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{flush, log, results, writes};
use crate::record::attempt::{Attempt, AttemptStatus, Evidence, License, Proof};
use crate::record::contract::{Class, Contract};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::ResultSource;
use crate::record::ticket::{CallOrigin, Ticket};
use crate::record::write::{CallerStatus, State};
use crate::report::audit;
use crate::rules::judge::Judgement;
use crate::rules::{judge, twins, wire};

/// Records the response to the attempt that the call is waiting for. `is_overdue` says that `send_by` has passed, so
/// that a "not sent" means only that the host was too slow, and the send can be tried again.
pub fn to_own_attempt(tx: &mut Tx, call: &mut CallState, response: Response, is_overdue: bool) -> Result<(), Fault> {
    let Some(index) = call.ticket.progress.attempt else { return Ok(()) };
    if let Some(note) = record(tx, &mut call.loaded, index, &call.ticket.origin, response)? {
        call.notes.extend(&note);
    }
    let missed = call.own_attempt().is_some_and(|attempt| attempt.status == AttemptStatus::NotSent) && is_overdue;
    call.ticket.progress.holds_answer = matches!(response, Response::Answer(_)) && call.sends_for_agent();
    let missed_sends = &mut call.ticket.progress.missed_sends;
    *missed_sends = if missed { *missed_sends + 1 } else { 0 };
    Ok(())
}

/// Records the response to a request that the ticket is not waiting for any more, such as a success after a timeout.
/// The caller has moved on, but the answer is evidence all the same.
pub fn late(tx: &mut Tx, ticket: &Ticket, number: u32, response: Response) -> Result<(), Fault> {
    for (mut loaded, index) in attempts_of(tx, ticket, number)? {
        let Some(note) = record(tx, &mut loaded, index, &ticket.origin, response)? else { continue };
        log::entry(tx, "late", Some(&ticket.origin)).about(&loaded).with_all(&note).log(&mut tx.store);
        writes::save(tx, &mut loaded)?;
    }
    Ok(())
}

/// Each write for which the ticket made request `number`, with that attempt's index.
pub fn attempts_of(tx: &mut Tx, ticket: &Ticket, number: u32) -> Result<Vec<(LoadedWrite, usize)>, Fault> {
    let mut found = Vec::new();
    for id in ticket.earlier_writes.iter().chain([&ticket.write]).filter(|id| !id.is_empty()) {
        let Some(loaded) = writes::find(tx, id)? else { continue };
        let is_it = |attempt: &Attempt| attempt.ticket == tx.ticket_id && attempt.number == number;
        found.extend(loaded.write.attempts.iter().rposition(is_it).map(|index| (loaded, index)));
    }
    Ok(found)
}

/// Gives a note for the log, or nothing if the attempt has had its answer already.
fn record(
    tx: &mut Tx,
    loaded: &mut LoadedWrite,
    index: usize,
    origin: &CallOrigin,
    response: Response,
) -> Result<Option<Members>, Fault> {
    // A host that cannot run tools only infers that a request was silent or never left, and may report that more than
    // once. So its "not sent" counts only while nothing else has been heard, and no second silence counts.
    let is_news = |attempt: &&Attempt| match response {
        _ if attempt.answered => false,
        Response::Silence(_) => attempt.status != AttemptStatus::Unknown,
        Response::Answer(outcome) => {
            outcome.kind != OutcomeKind::NotSent || attempt.status == AttemptStatus::Out || tx.options.runs_tools
        }
    };
    let Some(mut before) = loaded.write.attempts.get(index).filter(is_news).cloned() else { return Ok(None) };
    before.key.take_if(|_| wire::key_missed_the_write(&before.wire, response));
    let judgement = match response {
        Response::Silence(reason) => {
            Judgement { excerpt: Some(json::clip(reason, 64).to_owned()), ..Judgement::of(AttemptStatus::Unknown) }
        }
        Response::Answer(outcome) => judge::answer(tx, loaded, &before, origin, outcome)?,
    };
    let was = loaded.write.state();
    let write = &mut loaded.write;
    write.contact_at = write.contact_at.max(tx.now);
    write.question.take_if(|_| judgement.status != AttemptStatus::NotSent);
    // The request ran, so the user agreed to the prompt, and thereby said that the earlier attempts did not happen.
    if before.license == License::Prompt && judgement.status != AttemptStatus::NotSent {
        let release = Evidence { by: Some("the harness's prompt".to_owned()), ..Evidence::new(Proof::Person, tx.now) };
        for earlier in write.attempts.iter_mut().take(index).filter(|earlier| earlier.is_doubtful()) {
            earlier.cleared = Some(release.clone());
        }
    }
    let was_discarded = match (response, &origin.output) {
        (Response::Answer(outcome), Some(shape)) if judgement.status == AttemptStatus::Applied => {
            !outcome.lossy && !result::is_error(outcome) && shape.is_broken_by(&outcome.value)
        }
        _ => false,
    };
    let excerpt = judgement.excerpt.filter(|_| !write.is_erased());
    if let Some(attempt) = write.attempts.get_mut(index) {
        attempt.answered = matches!(response, Response::Answer(outcome) if outcome.kind != OutcomeKind::Accepted);
        attempt.left_by.get_or_insert(tx.now);
        attempt.key = before.key;
        (attempt.status, attempt.ended_at) = (judgement.status, Some(tx.now));
        (attempt.erred, attempt.answer) = (judgement.erred, excerpt);
        (attempt.has_ended, attempt.may_pass) = (judgement.has_ended, judgement.may_pass);
        (attempt.as_is, attempt.was_discarded) = (judgement.as_is, was_discarded);
        if judgement.status == AttemptStatus::Pending && attempt.cleared.take().is_some() {
            write.add_event(tx.now, "an attempt that was taken for lost is still running", None);
        }
    }
    if judgement.status == AttemptStatus::Unknown && before.wire.offered_key.is_some() && before.key.is_none() {
        loaded.write.add_event(tx.now, "the tool had not passed the key on, so the key licenses no resend", None);
    }
    match (judgement.status, response) {
        (AttemptStatus::Applied, Response::Answer(outcome)) => take_success(tx, loaded, &before, outcome)?,
        // The error of a refused resend is not the outcome of a write that an earlier attempt may have made.
        (AttemptStatus::Failed, Response::Answer(outcome)) if !loaded.write.state().may_have_happened() => {
            keep_result(tx, loaded, outcome)
        }
        // An HTTP gate gives a repeat the first response, whatever its status.
        (AttemptStatus::Unknown, Response::Answer(outcome))
            if loaded.write.gated && loaded.write.applied.is_none() && before.cleared.is_none() =>
        {
            keep_result(tx, loaded, outcome)
        }
        _ => {}
    }
    if before.cleared.is_some() && loaded.write.state().may_have_happened() {
        // Somebody was told "not applied" and may act on it. So this must reach the disk, and a caller that has gone is
        // added to keep the write open until they hear of it.
        flush::require(tx, FlushCause::Overturned);
        if !was.may_have_happened() && !loaded.write.gated {
            loaded.write.callers.push(begin::caller(tx, origin, CallerStatus::Gone));
        }
    }
    let (kind, note) = match response {
        Response::Silence(_) => ("silence", Members::default()),
        Response::Answer(outcome) => (kind_name(outcome.kind), audit::answer_notes(outcome)),
    };
    let note = note.with("attempt", index + 1).with("kind", kind).with("verdict", judgement.status);
    let note = note.with_if_set("taken_for", judgement.taken_for);
    Ok(Some(Members::with_room(1, 96).with_object("heard", &note)))
}

/// Marks what the attempt carried as applied, and records a duplicate if the same thing has succeeded before: in
/// another attempt that no key joins to this one, or in a write that was sent because this one was taken for lost.
fn take_success(tx: &mut Tx, loaded: &mut LoadedWrite, attempt: &Attempt, outcome: &Outcome) -> Result<(), Fault> {
    let write = &mut loaded.write;
    let items = 0..write.items.len();
    let lands_again = |other: &&Attempt| {
        other.status == AttemptStatus::Applied
            && (other.key.is_none() || other.key != attempt.key)
            && (&other.ticket, other.number, other.sent_at) != (&attempt.ticket, attempt.number, attempt.sent_at)
            && (items.is_empty() || items.clone().any(|item| other.holds(item) && attempt.holds(item)))
    };
    let mut duplicates = write.attempts.iter().filter(lands_again).count();
    write.applied_items.extend(items.filter(|item| attempt.holds(*item)));
    let has_own_result = write.applied.as_ref().is_some_and(|evidence| evidence.kind == Proof::Answer);
    if write.applied_items.len() == write.items.len() && !has_own_result {
        let Contract { class, conditional, read_back, .. } = &*loaded.contract;
        let may_have_a_copy = attempt.key.is_none() && *class == Class::Write && !conditional;
        let can_verify = tx.options.runs_tools && !tx.options.shadow;
        write.unverified = may_have_a_copy && can_verify && read_back.as_ref().is_some_and(|read_back| read_back.after);
        write.applied = Some(Evidence::new(Proof::Answer, tx.now));
        write.applied_items.clear();
        keep_result(tx, loaded, outcome);
    }
    duplicates += copies_by_others(tx, loaded, attempt)?;
    if duplicates > 0 && loaded.contract.class == Class::Write && !loaded.contract.conditional {
        loaded.write.record_duplicates(duplicates);
        loaded.write.add_event(tx.now, "a second attempt reported success: a duplicate", None);
        flush::require(tx, FlushCause::Anomaly);
    }
    Ok(())
}

/// Now that `attempt` is known to have landed: how many writes have applied that were sent in its place, or it in theirs.
pub fn copies_by_others(tx: &mut Tx, loaded: &mut LoadedWrite, attempt: &Attempt) -> Result<usize, Fault> {
    let mut duplicates = 0;
    if attempt.cleared.is_some() {
        let twin = twins::overtaker(tx, loaded)?;
        duplicates += usize::from(twin.is_some_and(|twin| twin.loaded.write.state() == State::Applied));
    }
    if let Some(LoadedWrite { write: other, .. }) = twins::stand_in(tx, &loaded.write)? {
        let successor = if loaded.write.replaced_by.is_some() { &other } else { &loaded.write };
        let key_stopped_it = attempt.key.is_some() && successor.key.used_since.is_some();
        duplicates += usize::from(other.state() == State::Applied && !key_stopped_it);
    }
    Ok(duplicates)
}

/// Keeps the answer for replays. If it cannot be kept, an earlier attempt's error is dropped, so that no replay is
/// given that error as the write's result.
fn keep_result(tx: &mut Tx, loaded: &LoadedWrite, outcome: &Outcome) {
    let source = if outcome.kind == OutcomeKind::Raised { ResultSource::Raised } else { ResultSource::Returned };
    if !outcome.lossy && results::can_keep(tx, &outcome.value) {
        results::keep(tx, &loaded.write, source, &outcome.value);
    } else if loaded.write.gated || loaded.write.attempts.iter().any(|attempt| attempt.status == AttemptStatus::Failed)
    {
        results::forget(tx, &loaded.write);
    }
}

fn kind_name(kind: OutcomeKind) -> &'static str {
    match kind {
        OutcomeKind::Returned => "returned",
        OutcomeKind::Raised => "raised",
        OutcomeKind::NotSent => "not-sent",
        OutcomeKind::Suspended => "suspended",
        OutcomeKind::Accepted => "accepted",
    }
}
