//! May a write in doubt be sent again, and how long has the host to send it?

use crate::call::state::CallState;
use crate::ledger::tx::Tx;
use crate::record::attempt::License;
use crate::record::ticket::Role;

pub const LONGEST_SEND_WINDOW_MS: u64 = 5000;

/// The host must flush the ledger before it sends.
const SHORTEST_SEND_WINDOW_MS: u64 = 100;

/// How long the host has to send. Any length is safe, since proofs count from its end; a short one proves sooner.
pub fn send_window_ms(call: &CallState) -> u64 {
    let usual = call.loaded.contract.in_flight_ms.map_or(LONGEST_SEND_WINDOW_MS, |in_flight| in_flight / 10);
    let after_misses = usual.max(SHORTEST_SEND_WINDOW_MS) << (2 * call.ticket.progress.missed_sends.min(3));
    after_misses.min(LONGEST_SEND_WINDOW_MS)
}

/// What would make it safe to send the write again at `at` while it is in doubt.
pub fn license(tx: &Tx, call: &CallState, at: u64) -> Option<License> {
    let CallState { loaded, ticket, .. } = call;
    let send_by = at.saturating_add(send_window_ms(call));
    if ticket.role == Role::Reconcile {
        None
    } else if ticket.origin.key_arrives && loaded.key_covers(send_by, tx.options.runs_tools) {
        Some(License::SameKey)
    } else {
        (loaded.contract.conditional && loaded.contract.atomic).then_some(License::Conditional)
    }
}
