//! Waiting for a write in doubt: the agent's `wait`, and the advice on when to come back.

use crate::call::state::CallState;
use crate::flow::next::Next;
use crate::ledger::tx::Tx;
use crate::record::contract::Release;
use crate::record::loaded::LoadedWrite;
use crate::record::scan::ReadPurpose;
use crate::report::reply;
use crate::rules::resend;

/// How often a `wait` looks in the ledger, where a late answer or a person's word may turn up.
const POLL_MS: u64 = 1000;

/// When the agent may ask again, where only a service that is down stands in the way.
const OUTAGE_PAUSE_MS: u64 = 30_000;

const SHORTEST_PAUSE_MS: u64 = 5000;

const LONGEST_PAUSE_MS: u64 = 10 * 60 * 1000;

/// Most late writes land within seconds, and a few take minutes. So each pause is as long as the wait so far.
fn pause_ms(loaded: &LoadedWrite, now: u64) -> u64 {
    let last_sent_at = loaded.write.doubtful().map(|attempt| attempt.sent_at).max().unwrap_or(now);
    now.saturating_sub(last_sent_at).clamp(SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS)
}

/// Reads and waits until the host's patience ends, or until the agent has something better to do. It never sends.
pub fn next(tx: &Tx, call: &mut CallState) -> Next {
    call.ticket.progress.doubted = true;
    // A person who must still decide may do so at any moment. But if the agent can act already, it should not wait.
    let agent_can_act = call.loaded.contract.release == Release::Agent;
    let settles_at = call.loaded.settles_at().filter(|at| agent_can_act || *at > call.ticket.at);
    let settles_at = settles_at.filter(|_| !call.ticket.origin.waits_in_full);
    let until = call.patience_ends(tx.now).min(settles_at.unwrap_or(u64::MAX));
    let read_at = call.loaded.contract.read_back.as_ref().and_then(|_| match call.ticket.progress.read {
        None => Some(tx.now),
        Some(read) if read.asked_at >= until => None,
        Some(read) => Some(until.min(read.asked_at.saturating_add(pause_ms(&call.loaded, read.asked_at) / 2))),
    });
    if read_at.is_some_and(|at| at <= tx.now) {
        Next::Read(ReadPurpose::Recover)
    } else if tx.now < until {
        Next::Wait(read_at.unwrap_or(until).min(tx.now.saturating_add(POLL_MS)))
    } else {
        advise(tx, call)
    }
}

/// Ends a call whose write is still in doubt, and says when the guard could next learn more of it.
pub fn advise(tx: &Tx, call: &mut CallState) -> Next {
    let (now, loaded) = (tx.now, &call.loaded);
    let later = now.saturating_add(OUTAGE_PAUSE_MS);
    let is_down = (call.ticket.progress.read.is_some_and(|read| read.failures > 0) && loaded.write.learnable.is_none())
        || resend::license(tx, call, later).is_some();
    let proof_at = loaded.absence_provable_after().map(|after| after.saturating_add(1));
    // With no contract the agent can look for itself. So the guard's own read must not make it wait any longer, as it
    // would if that read kept failing, or could not tell.
    let is_empty = call.ticket.progress.read.is_some_and(|read| read.shows_absence);
    let may_land = loaded.expected_lost_at().is_some_and(|at| at > now);
    let is_worth_waiting = loaded.contract.declared || (is_empty && may_land);
    let presumable_at = loaded.absence_presumable_at().filter(|_| is_worth_waiting);
    let read_at = [loaded.visible_at(), proof_at, presumable_at].into_iter().flatten();
    let read_at = read_at.filter(|at| *at > now).min().map(|at| at.min(now.saturating_add(pause_ms(loaded, now))));
    // A `wait` never sends. If its read lets the write be presumed lost, the agent is told to make its call again at
    // once, since that call would be sent.
    let resend_at = (call.ticket.origin.only_waits && resend::may_presume_lost(call)).then_some(now);
    reply::unknown(tx, call, [read_at, resend_at, is_down.then_some(later)].into_iter().flatten().min()).into()
}
