//! Which open writes may this call be, in other words? `call::resemblance` compares the arguments.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use crate::base::ids::WriteId;
use crate::base::order::{Gather, Order};
use crate::call::identified::IdentifiedCall;
use crate::call::identity::without_key;
use crate::call::resemblance::{self, Likeness, Resemblance, Side};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{open, retried, writes};
use crate::record::contract::{Class, Contract, Selector};
use crate::record::index::OpenEntry;
use crate::record::loaded::LoadedWrite;
use crate::record::openness::DAY_MS;
use crate::rules::twins;

/// How many bytes of earlier writes' arguments one call is compared with. Past that, only targets are compared.
const COMPARED_BYTES: usize = 2 << 20;

/// What a comparison is counted as at least, so that many small ones are bounded too.
const BYTES_PER_COMPARISON: usize = 16 << 10;

const BY_TARGET: Resemblance = Resemblance::loose(Likeness::SameFacts);

#[derive(Default)]
pub struct LookAlikes {
    /// Those that may have happened, so that the call must be held. The latest is last.
    pub held_against: Vec<LoadedWrite>,
    /// One that did not happen, and that the call would make.
    pub owed: Option<LoadedWrite>,
}

pub fn of_call(tx: &mut Tx, identified: &IdentifiedCall, confirmed: &[WriteId]) -> Result<LookAlikes, Fault> {
    let (mut candidates, uncompared) = candidates(tx, identified)?;
    candidates.retain(|loaded| !confirmed.contains(&loaded.write.id));
    candidates.order_by_key(|loaded| loaded.write.created_at);
    let (mut found, mut bytes_left) = (LookAlikes::default(), COMPARED_BYTES);
    for mut earlier in candidates.into_iter().rev() {
        let resemblance = compare(tx, identified, &mut earlier, &mut bytes_left)?;
        if is_held_against(&earlier, &identified.contract, resemblance, tx.now) {
            found.held_against.insert(0, earlier);
        } else if found.owed.is_none() && is_made_by(&earlier, identified, resemblance, tx.now) {
            found.owed = Some(earlier);
        }
    }
    let stand_in = stand_in(tx, &uncompared, &identified.contract)?;
    found.held_against.splice(..0, stand_in.filter(|earlier| !confirmed.contains(&earlier.write.id)));
    Ok(found)
}

/// Any write that was not compared could be this call in other words. So where a duplicate does harm, the call is held
/// against the latest one that could hold it, and confirming that one answers for them all.
fn stand_in(tx: &mut Tx, uncompared: &[WriteId], own: &Contract) -> Result<Option<LoadedWrite>, Fault> {
    let resemblance = Resemblance::loose(Likeness::Reworded);
    for id in uncompared {
        let earlier = writes::load(tx, id)?;
        if !earlier.must_not_double() {
            break;
        } else if earlier.may_be_retried(tx.now) && is_held_against(&earlier, own, resemblance, tx.now) {
            return Ok(Some(earlier));
        }
    }
    Ok(None)
}

/// Soon after a write, equal facts are enough, since a model may rewrite all of its text. Later, other wording is most
/// likely other work. While the first caller may only be slow, the call most likely runs beside it, as one build does
/// beside another. It is then held only if a duplicate would do harm, and the likeness is not loose.
fn is_held_against(earlier: &LoadedWrite, own: &Contract, resemblance: Resemblance, now: u64) -> bool {
    let would_harm = earlier.must_not_double() || own.adds;
    let runs_beside = earlier.may_be_slow() && !earlier.contract.declared && (resemblance.is_loose || !would_harm);
    let needed = if earlier.is_fresh(now) { Likeness::SameFacts } else { Likeness::Reworded };
    earlier.write.state().may_stand() && resemblance.likeness >= needed && !runs_beside
}

/// Taking another write for an owed one would hide a loss, so this asks for more than a hold does. Equal facts are
/// enough only just after the agent's own release, which keeps the certificate from being complete anyway.
fn is_made_by(earlier: &LoadedWrite, identified: &IdentifiedCall, resemblance: Resemblance, now: u64) -> bool {
    let needed = match earlier.is_fresh(now) {
        true if earlier.write.was_released_by_agent() => Likeness::SameFacts,
        true => Likeness::Reworded,
        false => Likeness::Restated,
    };
    let items: BTreeSet<_> = identified.identities.all().flat_map(|identity| &identity.items).gather();
    earlier.write.is_owed()
        && earlier.write.items.iter().all(|item| items.contains(item))
        && resemblance.likeness >= needed
        && !resemblance.is_loose
}

/// The writes that somebody may be retrying: those with the call's target, the latest on its server, and equal ones
/// of other conversations. If too many have its target, it also names those that it left out, the latest first.
fn candidates(tx: &mut Tx, identified: &IdentifiedCall) -> Result<(Vec<LoadedWrite>, Vec<WriteId>), Fault> {
    let (now, scope) = (tx.now, &identified.raw.call.scope);
    let is_due = |OpenEntry { from, until, .. }: &OpenEntry| {
        from.is_some_and(|from| from <= now) && until.is_none_or(|until| now < until)
    };
    let mut found = BTreeMap::new();
    for row in retried::latest(tx, identified.subject())? {
        match writes::find(tx, &row.write())?.filter(|loaded| loaded.indexed(now).retried.is_some()) {
            Some(loaded) => found.extend([(row.write(), loaded)]),
            None => retried::remove(tx, &row),
        }
    }
    let mut on_target = Vec::new();
    for target in identified.identities.all().map(|identity| &identity.target).gather::<BTreeSet<_>>() {
        on_target.extend(open::with_target(tx, scope, target)?.into_iter().filter(|(_, entry)| is_due(entry)));
    }
    // A row with no end is of a write whose caller has waited since about `from`.
    on_target.order_by_key(|(_, it)| Reverse(it.until.or(it.from.map(|from| from.saturating_add(DAY_MS)))));
    let left_out = on_target.split_off(on_target.len().min(retried::MAX_COMPARED as usize));
    for (id, _) in on_target {
        if let Entry::Vacant(place) = found.entry(id) {
            let mut loaded = writes::load(tx, place.key())?;
            // It has closed by growing old. Saving it corrects its row, so that later calls do not load it.
            if !loaded.is_open(now) {
                writes::save(tx, &mut loaded)?;
            }
            place.insert(loaded);
        }
    }
    if let Some(kin) = identified.kin().filter(|_| identified.raw.context.neighbours) {
        for (id, _) in open::of_kin(tx, &kin)?.into_iter().filter(|(_, entry)| is_due(entry)) {
            let loaded = writes::load(tx, &id)?;
            // Conversations often run the same commands, so one that hung holds the others only briefly.
            let was_just_left = loaded.is_fresh(now);
            if loaded.write.tenant == identified.raw.tenant() && (loaded.must_not_double() || was_just_left) {
                found.insert(id, loaded);
            }
        }
    }
    let uncompared = left_out.into_iter().map(|(id, _)| id).filter(|id| !found.contains_key(id)).collect();
    Ok((found.into_values().filter(|loaded| loaded.may_be_retried(now)).collect(), uncompared))
}

/// How much the call resembles one earlier write. A *sibling* is a write of another tool, such as `send_document` after
/// `send_photo`, and is compared only if both tools add.
fn compare(
    tx: &mut Tx,
    identified: &IdentifiedCall,
    earlier: &mut LoadedWrite,
    bytes_left: &mut usize,
) -> Result<Resemblance, Fault> {
    let IdentifiedCall { raw, contract, args, identities, .. } = identified;
    let is_sibling = earlier.write.tool != raw.call.tool;
    let both = [contract, &earlier.contract];
    let are_scripts = both.iter().all(|it| it.class == Class::Write) && both.iter().any(|it| targets_commands(it));
    let is_comparable = match is_sibling {
        true => contract.adds && earlier.contract.adds,
        // A script that gains or loses a command may fall under another entry.
        false if are_scripts => true,
        false => twins::is_same_operation(tx, args, contract, earlier)?,
    };
    let write = &earlier.write;
    let has_its_target = match are_scripts {
        // To an entry that states no target a script is prose, so all scripts have the same one.
        true => identities.own.target == write.target,
        false => identities.all().any(|identity| identity.target == write.target),
    };
    let has_its_identity = identities.all().any(|identity| identity.whole == write.identity);
    if !is_comparable {
        return Ok(Resemblance::NONE);
    } else if !is_sibling && (has_its_identity || identities.are_exactly(write)) {
        return Ok(Resemblance { likeness: Likeness::Restated, is_loose: false });
    } else if *bytes_left == 0 || write.is_erased() {
        return Ok(if has_its_target { BY_TARGET } else { Resemblance::NONE });
    }
    let bytes = writes::args_text(tx, earlier)?.len() + raw.call.args.len();
    *bytes_left = bytes_left.saturating_sub(bytes.max(BYTES_PER_COMPARISON));
    let earlier_args = writes::args(tx, earlier)?;
    let (first, second) = (without_key(&earlier.contract, &earlier_args), without_key(contract, args));
    if is_sibling {
        let are_equal = resemblance::have_equal_values(&first, &second);
        return Ok(if are_equal { Resemblance::loose(Likeness::Restated) } else { Resemblance::NONE });
    }
    let (first, second) =
        (Side { args: &first, made_at: earlier.write.created_at }, Side { args: &second, made_at: tx.now });
    let of_args = resemblance::of_calls(&raw.call.tool, first, second, !earlier.must_not_double());
    let Some(stated) = [contract, &earlier.contract].into_iter().find(|contract| states_its_target(contract)) else {
        return Ok(of_args);
    };
    let targets = [earlier.write.subject(&earlier_args), identified.subject()].map(|subject| subject.target(stated));
    let is_same = has_its_target
        || resemblance::are_same_target(&targets[0], &targets[1])
        || (are_scripts && resemblance::share_a_command(&targets[0], &targets[1]));
    Ok(match of_args.likeness {
        _ if !is_same && are_scripts => of_args,
        _ if !is_same => Resemblance::NONE,
        Likeness::Other => BY_TARGET,
        _ => of_args,
    })
}

/// What `commands()` makes of a script is a guess too, so such a target adds to the guard's own and overrules nothing.
fn targets_commands(contract: &Contract) -> bool {
    matches!(&contract.target, Some(Selector::Expr(expr)) if expr.calls("commands"))
}

/// What a contract says of the target overrules what the guard would guess from the arguments.
fn states_its_target(contract: &Contract) -> bool {
    contract.target.is_some() || contract.identity.is_some() || contract.items.is_some()
}
