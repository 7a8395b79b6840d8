//! May a write in doubt be sent again, and how long has the host to send it?

use crate::call::state::CallState;
use crate::ledger::tx::Tx;
use crate::record::attempt::License;
use crate::record::ticket::{LastRead, Role};

pub const LONGEST_SEND_WINDOW_MS: u64 = 5000;

/// The host flushes the ledger before it sends, and the window must leave time for that.
const SHORTEST_SEND_WINDOW_MS: u64 = 100;

/// How long the host has to send. Any length is safe, since a proof of absence counts from the window's end, but a
/// short one gives that proof sooner. Each window that the host misses makes the next one longer.
pub fn send_window_ms(call: &CallState) -> u64 {
    let usual = call.loaded.contract.in_flight_ms.map_or(LONGEST_SEND_WINDOW_MS, |in_flight| in_flight / 10);
    let after_misses = usual.max(SHORTEST_SEND_WINDOW_MS) << (2 * call.ticket.progress.missed_sends.min(3));
    after_misses.min(LONGEST_SEND_WINDOW_MS)
}

/// What would allow sending the write again at `at` while it is in doubt.
pub fn license(tx: &Tx, call: &CallState, at: u64) -> Option<License> {
    let CallState { loaded, ticket, .. } = call;
    let send_by = at.saturating_add(send_window_ms(call));
    // A reconciliation only reads, unless it is made for a deferred call. That call may be the write's retry, so it may
    // resend a write of its own conversation that is still recent enough to be retried.
    let finishes_it =
        ticket.deferred.is_some() && ticket.origin.scope == loaded.write.scope && at < loaded.retried_until();
    if ticket.role == Role::Reconcile && !finishes_it {
        None
    } else if ticket.origin.key_arrives
        && (loaded.key_covers(send_by, tx.options.runs_tools) || relies_on_own_key(call, at))
    {
        Some(License::SameKey)
    } else {
        (loaded.contract.conditional && loaded.contract.atomic).then_some(License::Conditional)
    }
}

/// The agent has read what the tool promises of its key, and retries under the same one. With no contract the guard
/// knows no better, so it sends that one request, as would happen without it.
fn relies_on_own_key(CallState { loaded, ticket, .. }: &CallState, at: u64) -> bool {
    ticket.origin.repeats_key
        && ticket.progress.attempt.is_none()
        && !loaded.contract.declared
        && loaded.carries_listed_key(at)
}

/// Whether the call has just read the service long enough after the write, without finding it, to take it for lost.
pub fn may_presume_lost(CallState { loaded, ticket, .. }: &CallState) -> bool {
    let is_late_and_empty = |(read, from): (LastRead, u64)| {
        read.shows_absence && read.asked_at >= from && read.attempts == loaded.write.attempts.len()
    };
    ticket.role != Role::Reconcile
        && ticket.progress.attempt.is_none()
        && ticket.progress.read.zip(loaded.absence_presumable_at()).is_some_and(is_late_and_empty)
}
