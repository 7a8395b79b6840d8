//! Takes a write's arguments and result, and all text made from them, out of the rows that hold any.

use serde_json::value::RawValue;

use crate::base::{digest, json};
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::{Fault, decode};
use crate::ledger::tx::Tx;
use crate::ledger::{awaited_reads, results, writes};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::StoredBody;
use crate::record::scan::Awaiting;
use crate::record::ticket::{Phase, Ticket};
use crate::record::write::{Approval, Consent, ERASED, Write};

const PAGE: u32 = 1000;

pub fn of_write(tx: &mut Tx, loaded: &mut LoadedWrite, by: &str) {
    let write = &mut loaded.write;
    // An earlier release faults on a write that has no such row.
    tx.store.put_text(RowKind::Args, &write.content_name(), "{}");
    results::forget(tx, write);
    (write.shown_target, write.question, write.baseline) = (ERASED.to_owned(), None, None);
    // Every release refuses to send a write that a person has rejected.
    let answer = Some(Consent { approved: false, by: by.to_owned(), at: tx.now });
    write.approval = Some(Approval { rules: Vec::new(), lasts_ms: 0, answer });
    write.applied.iter_mut().for_each(|evidence| evidence.note = None);
    for attempt in &mut write.attempts {
        (attempt.answer, attempt.wire.key_request) = (None, None);
        attempt.cleared.iter_mut().for_each(|evidence| evidence.note = None);
    }
    // An event has text from elsewhere only after a colon.
    for event in &mut write.story {
        event.what.truncate(event.what.find(": ").unwrap_or(event.what.len()));
    }
    (loaded.args, loaded.args_text) = (None, None);
}

/// Takes the write off the reads that its scope, or one that has met it, was asked to make.
pub fn of_awaited_reads(tx: &mut Tx, write: &Write) -> Result<(), Fault> {
    // A neighbouring conversation is not linked to the write, so such a write needs a look at every scope.
    let is_shared = write.kin.is_some() || writes::is_linked(tx, &write.id)?;
    let prefix = if is_shared { "" } else { digest::scope_prefix_of(&write.id) };
    for (name, mut waiting) in tx.store.all::<Vec<Awaiting>>(RowKind::AwaitedRead, prefix)? {
        if waiting.extract_if(.., |awaiting| awaiting.write == write.id).count() > 0 {
            awaited_reads::put(tx, &name, &waiting);
        }
    }
    Ok(())
}

/// Cleans one page of tickets, since no index leads from a write to them. Gives the `after` for the next page.
pub fn of_tickets(tx: &mut Tx, write: &Write, after: Option<&str>) -> Result<Option<String>, Fault> {
    let rows = tx.store.page::<Box<RawValue>>(RowKind::Ticket, "", after, PAGE)?;
    let call_id = json::text(&write.call_id);
    for (name, row) in &rows {
        let names_it = row.get().contains(write.id.as_str());
        if !names_it && !row.get().contains(&call_id) {
            continue;
        }
        let mut ticket: Ticket = decode(RowKind::Ticket, name, row.get())?;
        let is_its_call = (&ticket.origin.scope, &ticket.origin.call_id) == (&write.scope, &write.call_id);
        if !names_it && !is_its_call {
            continue;
        }
        // The call that was put aside is this write's own, or looks like it.
        if let Some(deferred) = ticket.deferred.as_mut().filter(|_| is_its_call || ticket.write == write.id) {
            (deferred.args, deferred.context) = (String::new(), String::new());
        }
        if ticket.write == write.id || (names_it && ticket.write.is_empty()) {
            clean(&mut ticket);
        }
        if json::text(&ticket) != row.get() {
            tx.store.put(RowKind::Ticket, name, &ticket);
        }
    }
    Ok(rows.last().filter(|_| rows.len() == PAGE as usize).map(|(name, _)| name.clone()))
}

fn clean(ticket: &mut Ticket) {
    ticket.origin.context = None;
    if let Some((_, args)) = ticket.round.as_mut().and_then(|round| round.reading.as_mut()) {
        "{}".clone_into(args);
    }
    match &mut ticket.phase {
        Phase::Sending { ask: Some(ask), .. } => ERASED.clone_into(ask),
        Phase::Reading { scan, .. } => scan.erase(),
        Phase::Replied(reply) => {
            for member in ["target", "evidence", "read", "ask", "question", "headline"] {
                reply.details = json::without(&reply.details, member);
            }
            reply.notice = reply.notice.take().map(|_| "onceguard: a person has erased this write.".to_owned());
            if matches!(reply.body, StoredBody::Guard(_)) {
                reply.body = StoredBody::Nothing;
            }
        }
        _ => {}
    }
}
