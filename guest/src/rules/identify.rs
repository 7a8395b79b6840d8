//! Which write is this? A replay, a retry, a look-alike, a repeat or a new one: the first that fits.

use crate::base::ids::WriteId;
use crate::base::order::Order;
use crate::call::identified::{IdentifiedCall, record_name};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{calls, open, tickets, writes};
use crate::record::contract::{Class, Contract, Repeat};
use crate::record::hold::{CallRecord, HoldReason, Relation};
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::Role;
use crate::record::write::{Caller, State, Write};
use crate::rules::look_alike::LookAlikes;
use crate::rules::twins::Twin;
use crate::rules::{confirmation, look_alike, twins};

pub enum Match {
    /// The call carries on this write, in this role.
    Join(LoadedWrite, Role),
    /// It repeats this write under `repeat = "replay"`, so it gets the recorded result and is not sent.
    Recall(LoadedWrite),
    /// It is held because of these writes, of which the latest is last.
    Hold(HoldReason, Vec<LoadedWrite>),
    /// The caller's key is this other write's.
    KeyConflict(LoadedWrite),
    /// It may be a retry of this write, which is another tenant's.
    Kin(LoadedWrite),
    /// It is a replay, and its write has been pruned.
    Pruned(CallRecord),
    New {
        /// Writes that have its identity, and that it is not.
        distinct_from: Vec<WriteId>,
        /// An owed write that it makes in other words.
        owed: Option<LoadedWrite>,
    },
}

/// Says which earlier write a call is, if any. The first test that fits decides, so their order is a rule.
/// `recovered` are the writes that the call has been held against already, and that were looked into for it.
pub fn call(tx: &mut Tx, identified: &IdentifiedCall, recovered: &[WriteId]) -> Result<Match, Fault> {
    let confirmed = confirmation::covered_writes(tx, identified)?;
    if let Some(replay) = replay(tx, identified, &confirmed)? {
        return Ok(replay);
    }
    let mut twins = twins::of_call(tx, &identified.args, &identified.contract, &identified.identities)?;
    let (distinct_from, now) = (happened(&twins), tx.now);
    twins.retain(|twin| !confirmed.contains(&twin.loaded.write.id));
    if identified.contract.class == Class::Idempotent {
        return Ok(resend_of_idempotent(&mut twins, now).unwrap_or(Match::New { distinct_from, owed: None }));
    }
    drop_superseded(&mut twins, &distinct_from, now);
    if let Some(found) = retry(&mut twins, recovered, now) {
        return Ok(found);
    }
    if let Some(found) = by_callers_key(tx, identified, &confirmed)? {
        return Ok(found);
    }
    if let Some(found) = overlap(&mut twins, now) {
        return Ok(found);
    }
    if let Some(other) = open_among_kin(tx, identified)? {
        return Ok(Match::Kin(other));
    }
    let LookAlikes { mut held_against, owed } = look_alike::of_call(tx, identified, &confirmed)?;
    // An equal write that is still open is too old to be taken for this call's own. So it is asked about.
    for Twin { loaded, .. } in twins.extract_if(.., |twin| is_live(twin, now) && twin.loaded.write.state().may_stand())
    {
        held_against.retain(|other| other.write.id != loaded.write.id);
        held_against.push(loaded);
    }
    if !held_against.is_empty() {
        return Ok(Match::Hold(HoldReason::LookAlike, held_against));
    }
    let found = continuation(&mut twins, now).or_else(|| repeat(twins, &identified.contract, now));
    Ok(found.unwrap_or(Match::New { distinct_from, owed }))
}

/// If this very call has come before, it is met in the way that it was met then.
fn replay(tx: &mut Tx, identified: &IdentifiedCall, confirmed: &[WriteId]) -> Result<Option<Match>, Fault> {
    for record in met_before(tx, identified)? {
        if let Some(found) = meet_again(tx, identified, record, confirmed)? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn meet_again(
    tx: &mut Tx,
    identified: &IdentifiedCall,
    record: CallRecord,
    confirmed: &[WriteId],
) -> Result<Option<Match>, Fault> {
    let (Some(mut loaded), relation) = (writes::find(tx, &record.write)?, record.relation) else {
        return Ok(Some(Match::Pruned(record)));
    };
    let exact = identified.identities.are_exactly(&loaded.write);
    if !exact && !twins::is_same_operation(tx, &identified.args, &identified.contract, &mut loaded)? {
        return Ok(None);
    }
    let state = loaded.write.state();
    let is_done_with = !state.may_have_happened() && state != State::Suspended;
    Ok(match relation {
        Relation::Held(_) if !state.may_have_happened() || confirmed.contains(&loaded.write.id) => None,
        Relation::Held(reason) => Some(Match::Hold(reason, vec![loaded])),
        // The write did not happen, and this call has other arguments. The refusal or approval of the first arguments
        // says nothing of these, so it is no replay.
        _ if is_done_with && !exact => None,
        Relation::Joined => Some(Match::Join(loaded, Role::Retry)),
        Relation::Own | Relation::Pruned(_) => Some(Match::Join(loaded, Role::Replay)),
    })
}

/// The writes that this very call has met, or else the one that the call which it continues has. There is a record for
/// each way in which a policy has identified the call. A call that was held under one policy may have gone under
/// another, so the holds come last.
fn met_before(tx: &mut Tx, identified: &IdentifiedCall) -> Result<Vec<CallRecord>, Fault> {
    let earlier = identified.identities.earlier.iter().map(|identity| record_name(identified.raw, &identity.whole));
    let mut records = Vec::new();
    for name in std::iter::once(identified.record.clone()).chain(earlier) {
        match calls::record(tx, &name)? {
            Some(record) => records.push(record),
            None if writes::exists(tx, &name.as_str().into())? => {
                records.push(CallRecord { write: name.into(), relation: Relation::Own });
            }
            None => {}
        }
    }
    records.order_by_key(|record| matches!(record.relation, Relation::Held(_)));
    let Some(continued) = identified.raw.context.continues.as_ref().filter(|_| records.is_empty()) else {
        return Ok(records);
    };
    let Some(ticket) = tickets::named(tx, continued)? else { return Ok(records) };
    let is_it =
        |loaded: &LoadedWrite| identified.identities.all().any(|identity| identity.whole == loaded.write.identity);
    let continued = writes::find(tx, &ticket.write)?.filter(is_it);
    Ok(continued.into_iter().map(|loaded| CallRecord { write: loaded.write.id, relation: Relation::Own }).collect())
}

/// An idempotent call does no harm twice, so it is never held. It joins an equal write only to finish it: one whose
/// outcome is unknown, or one that `is_unfinished`. Otherwise it is a new write.
fn resend_of_idempotent(twins: &mut Vec<Twin>, now: u64) -> Option<Match> {
    let is_abandoned = |Twin { loaded, exact, .. }: &Twin| {
        *exact && !loaded.write.key.from_caller && loaded.write.shown_state(&loaded.contract, now) == State::Unknown
    };
    take_last(twins, |twin| is_abandoned(twin) || is_unfinished(twin, now))
        .map(|twin| Match::Join(twin.loaded, Role::Own))
}

/// Leaves out the twins that a later twin has taken the place of.
fn drop_superseded(twins: &mut Vec<Twin>, happened: &[WriteId], now: u64) {
    // If a write did not happen and a later twin did, carrying it on would only join the call to that twin.
    let is_overtaken = |write: &Write| happened.iter().any(|twin| !write.distinct_from.contains(twin));
    twins.retain(|Twin { loaded: LoadedWrite { write, .. }, .. }| {
        write.state().may_have_happened() || !is_overtaken(write)
    });
    // While the latest write is still to be made, the call is about that one, and not those that came before it.
    if let Some(latest) = twins.iter().rfind(|twin| is_unfinished(twin, now) && twin.loaded.is_open(now)) {
        let earlier = latest.loaded.write.distinct_from.clone();
        twins.retain(|twin| !earlier.contains(&twin.loaded.write.id));
    }
}

/// Whether the twin is still open and may have happened, so that sending the call could double it.
fn is_live(twin: &Twin, now: u64) -> bool {
    twin.loaded.is_open(now) && twin.loaded.write.state().may_have_happened()
}

/// All that the call would write is in an open write that may have happened, and not long ago.
fn retry(twins: &mut Vec<Twin>, recovered: &[WriteId], now: u64) -> Option<Match> {
    let is_fresh = |loaded: &LoadedWrite| now < loaded.retried_until() && !recovered.contains(&loaded.write.id);
    take_last(twins, |twin| twin.covers && is_live(twin, now) && is_fresh(&twin.loaded))
        .map(|twin| Match::Join(twin.loaded, Role::Retry))
}

/// Finds the write for which the caller has used this key before. The same identity makes the call a retry, and another
/// makes it a conflict.
fn by_callers_key(tx: &mut Tx, identified: &IdentifiedCall, confirmed: &[WriteId]) -> Result<Option<Match>, Fault> {
    let Some(key) = &identified.callers_key else { return Ok(None) };
    let Some(id) = calls::write_of_key(tx, &identified.key_row(key))? else { return Ok(None) };
    let Some(loaded) = writes::find(tx, &id)? else { return Ok(None) };
    // The key points at that write only because a call that brought it was taken for a retry. The caller has since
    // confirmed that it meant another action, so the key is free for that.
    if confirmed.contains(&id) && *key != loaded.write.key.value {
        return Ok(None);
    }
    let is_same = identified.identities.all().any(|identity| identity.whole == loaded.write.identity);
    let meet = |loaded| if is_same { Match::Join(loaded, Role::Retry) } else { Match::KeyConflict(loaded) };
    Ok(loaded.write.state().may_have_happened().then(|| meet(loaded)))
}

/// Some of the call's items are in an open batch that may have happened.
fn overlap(twins: &mut Vec<Twin>, now: u64) -> Option<Match> {
    let overlaps = |twin: &Twin| !twin.covers && is_live(twin, now);
    take_last(twins, overlaps).map(|twin| Match::Hold(HoldReason::Overlap, vec![twin.loaded]))
}

/// An equal open write of another tenant that may be the same person, as after a token is refreshed.
fn open_among_kin(tx: &mut Tx, identified: &IdentifiedCall) -> Result<Option<LoadedWrite>, Fault> {
    let Some(kin) = identified.kin().filter(|_| identified.raw.context.kin.is_some()) else { return Ok(None) };
    for (id, _) in open::of_kin(tx, &kin)? {
        let loaded = writes::load(tx, &id)?;
        // Nobody can tell this caller the outcome, so a settled write must not block it for all of its retention.
        let is_live = !loaded.write.state().is_settled() || (loaded.is_open(tx.now) && tx.now < loaded.retried_until());
        if loaded.write.tenant != identified.raw.tenant() && is_live && loaded.write.state().may_stand() {
            return Ok(Some(loaded));
        }
    }
    Ok(None)
}

/// The call makes a write that was begun and has not happened.
fn continuation(twins: &mut Vec<Twin>, now: u64) -> Option<Match> {
    take_last(twins, |twin| is_unfinished(twin, now)).map(|twin| Match::Join(twin.loaded, Role::Own))
}

/// The call equals a recent write whose success was delivered, and the contract does not simply let it go.
fn repeat(mut twins: Vec<Twin>, contract: &Contract, now: u64) -> Option<Match> {
    // All of it again would double the part that landed, whatever the contract says of repeats.
    let is_half_done = |Twin { loaded, .. }: &Twin| loaded.write.is_partly_applied() && now < loaded.retried_until();
    if let Some(earlier) = take_last(&mut twins, is_half_done) {
        return Some(Match::Hold(HoldReason::Repeat, vec![earlier.loaded]));
    }
    twins.retain(|Twin { loaded, .. }| loaded.write.applied.is_some() && loaded.write.is_recent(contract, now));
    let stands = |twin: &Twin| twin.covers && twin.loaded.write.undone_by.is_none();
    match contract.repeat {
        Repeat::Replay if let Some(earlier) = take_last(&mut twins, stands) => Some(Match::Recall(earlier.loaded)),
        Repeat::Replay | Repeat::Confirm if !twins.is_empty() => {
            Some(Match::Hold(HoldReason::Repeat, twins.into_iter().map(|twin| twin.loaded).collect()))
        }
        _ => None,
    }
}

/// The ids of the twins that may have happened, which a new write records as `distinct_from`.
pub fn happened(twins: &[Twin]) -> Vec<WriteId> {
    let writes = twins.iter().map(|twin| &twin.loaded.write);
    writes.filter(|write| write.state().may_have_happened()).map(|write| write.id.clone()).collect()
}

/// A write that has not happened and that this call carries on, keeping its approval, key, marker and callers.
/// If a release was wrong, the old key may yet stop the duplicate, and the old marker shows it.
fn is_unfinished(Twin { loaded, covers, exact }: &Twin, now: u64) -> bool {
    match loaded.write.state() {
        // It is not sent again. The call only joins it to be told so, if its caller has not heard that yet.
        _ if loaded.write.replaced_by.is_some() => {
            *exact && loaded.write.callers.iter().any(Caller::has_left) && now < loaded.retried_until()
        }
        State::Suspended => *exact || (*covers && loaded.write.items.is_empty()),
        State::Waiting => *exact,
        State::Rejected => *exact && loaded.write.is_recent(&loaded.contract, now),
        State::NotApplied | State::Failed => {
            *exact && (loaded.write.was_cleared() || loaded.is_open(now) || was_put_off_under_key(loaded, now))
        }
        _ => false,
    }
}

/// A client that retries by itself may report a rate limit for its second try, after its first was carried out. Only the
/// same key then keeps the next attempt from doubling the write. A caller that brings its own keys sees to that itself.
fn was_put_off_under_key(loaded: &LoadedWrite, now: u64) -> bool {
    let was_put_off = loaded.write.attempts.last().is_some_and(|last| last.may_pass && last.key.is_some());
    was_put_off && !loaded.write.key.from_caller && now < loaded.retried_until()
}

fn take_last(twins: &mut Vec<Twin>, fits: impl Fn(&Twin) -> bool) -> Option<Twin> {
    twins.iter().rposition(fits).map(|found| twins.remove(found))
}
