//! Does the scope's task have room, time and budget for this write?

use crate::ledger::counts::Counts;
use crate::ledger::obligations::Bound;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{tasks, writes};
use crate::record::attempt::AttemptStatus;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::Code;
use crate::record::task::Task;
use crate::record::write::{CallerStatus, State, Write};
use crate::report::notice;
use crate::report::reply::Obstacle;
use crate::rules::admission::{Admission, Permit};

fn stop(code: Code, reason: impl Into<String>) -> Result<Option<Admission>, Fault> {
    Ok(Some(Admission::Stop(code, reason.into())))
}

/// Gives the task's objection, or nothing if the write may go. In that case `permit` gains the task's time limits, and
/// the task as it will stand after the attempt.
pub fn admit(
    tx: &mut Tx,
    scope: &str,
    loaded: &mut LoadedWrite,
    permit: &mut Permit,
) -> Result<Option<Admission>, Fault> {
    let Some(mut task) = tasks::of_scope(tx, scope)? else { return Ok(None) };
    let (deadline, authorized_until) = (task.instant(task.spec.deadline), task.instant(task.spec.authorized_until));
    let continues = loaded.write.attempts.last().is_some_and(|last| last.status == AttemptStatus::Suspended);
    let is_new = loaded.write.undoes.is_none()
        && !continues
        && !loaded.write.state().may_have_happened()
        && !loaded.write.was_cleared()
        && loaded.write.replaces.is_none();
    let reserve_starts = deadline.filter(|_| is_new).map(|deadline| deadline.saturating_sub(task.spec.reserve_ms));
    for (instant, reason) in [
        (authorized_until, "the task's authorization has expired"),
        (deadline, "the task's deadline has passed"),
        (reserve_starts, "the time left before the task's deadline is kept for finishing writes that have begun"),
    ] {
        permit.end_by(instant);
        if instant.is_some_and(|instant| tx.now >= instant) {
            return stop(Code::Expired, reason);
        }
    }
    task.attempts += u64::from(!continues);
    if let Some(budget) = task.spec.max_attempts.filter(|budget| task.attempts > *budget) {
        return stop(Code::OverBudget, format!("the task's budget of attempts ({budget}) is spent"));
    }
    if loaded.write.undoes.is_none() {
        if let Some(budget) = task.spec.max_writes.filter(|_| !loaded.write.state().may_have_happened()) {
            let mut counts =
                if scope == loaded.write.scope { Counts::without(loaded) } else { Counts::of_scope(scope) };
            if counts.count(tx, "*", &State::may_have_happened)? >= budget {
                return stop(Code::OverBudget, format!("the task's budget of writes ({budget}) is spent"));
            }
        }
        if let Some(objection) = check_obligations(tx, scope, &mut task, loaded)? {
            return Ok(Some(objection));
        }
    }
    permit.tasks.push((scope.to_owned(), task));
    Ok(None)
}

/// Binds the write to an obligation that it matches. It objects if all of those are full, or if an obligation that must
/// come first is not done.
fn check_obligations(
    tx: &mut Tx,
    scope: &str,
    task: &mut Task,
    loaded: &mut LoadedWrite,
) -> Result<Option<Admission>, Fault> {
    let (matched, undecided) = obligations_of(tx, task, loaded)?;
    let bound_to = task.bound.iter().position(|writes| writes.contains(&loaded.write.id));
    let own = match bound_to.filter(|_| loaded.write.state().may_have_happened()) {
        Some(index) => Some(index),
        None => with_room(tx, scope, task, &matched, &loaded.write)?,
    };
    if let (None, Some(full)) = (own, matched.first().and_then(|index| Bound::to(scope, task, *index))) {
        let taken = full.last_standing(tx)?;
        let reason = notice::refusal::obligation_taken(tx, &full.obligation.name, taken.as_ref());
        return Ok(Some(Admission::Blocked(Obstacle {
            reason,
            write: taken.map(Box::new),
            is_repeated: true,
            is_in_flight: false,
        })));
    }
    // If an obligation's `match` could not be evaluated, the write does not count towards it. It must still wait for
    // whatever that obligation comes after, in case it is that obligation's write.
    let ordered = own.iter().chain(&undecided).filter_map(|index| task.spec.obligations.get(*index));
    for name in ordered.flat_map(|obligation| &obligation.after) {
        let index = task.spec.obligations.iter().position(|earlier| earlier.name == *name);
        if let Some(earlier) = index.and_then(|index| Bound::to(scope, task, index))
            && let Some(objection) = objection_from(tx, &earlier)?
        {
            return Ok(Some(objection));
        }
    }
    if let Some(index) = own {
        task.bind(index, &loaded.write.id);
    }
    Ok(None)
}

/// Objects unless the obligation `earlier` is met, and none of its writes or their undos is unfinished or has an
/// anomaly that no person has seen.
fn objection_from(tx: &mut Tx, earlier: &Bound) -> Result<Option<Admission>, Fault> {
    let loaded_writes = earlier.of_concern(tx)?;
    let undos = loaded_writes.iter().filter_map(|loaded| loaded.write.undo.as_ref()).map(|undo| writes::load(tx, undo));
    let undos = undos.collect::<Result<Vec<_>, _>>()?;
    let in_the_way = loaded_writes.into_iter().chain(undos).find(|LoadedWrite { write, .. }| {
        matches!(write.state(), State::InFlight | State::Unknown | State::Partial)
            || (write.has_anomalies() && !write.anomalies.acknowledged)
    });
    if in_the_way.is_none() && earlier.has(tx, earlier.obligation.count, |state| state == State::Applied, None)? {
        return Ok(None);
    }
    let is_running = |LoadedWrite { write, .. }: &LoadedWrite| {
        write.state() == State::InFlight && write.callers.iter().all(|caller| caller.status != CallerStatus::Gone)
    };
    Ok(Some(Admission::Blocked(Obstacle {
        reason: notice::refusal::comes_after(tx, &earlier.obligation.name, in_the_way.as_ref()),
        is_repeated: false,
        is_in_flight: in_the_way.as_ref().is_some_and(is_running),
        write: in_the_way.map(Box::new),
    })))
}

/// The obligations that a write matches, and those whose `match` could not be evaluated for it.
fn obligations_of(tx: &mut Tx, task: &Task, loaded: &mut LoadedWrite) -> Result<(Vec<usize>, Vec<usize>), Fault> {
    let (mut matched, mut undecided) = (Vec::new(), Vec::new());
    for (index, obligation) in task.spec.obligations.iter().enumerate() {
        let write = &loaded.write;
        if obligation.tool != write.tool || obligation.server.as_ref().is_some_and(|server| *server != write.server) {
            continue;
        }
        let args = writes::args(tx, loaded)?;
        match obligation.matches.as_ref().map_or(Ok(true), |matches| matches.test(&loaded.write.subject(&args).vars()))
        {
            Ok(true) => matched.push(index),
            Ok(false) => {}
            Err(_) => undecided.push(index),
        }
    }
    Ok((matched, undecided))
}

/// The first of these obligations that other writes have not filled.
fn with_room(
    tx: &mut Tx,
    scope: &str,
    task: &Task,
    obligations: &[usize],
    write: &Write,
) -> Result<Option<usize>, Fault> {
    for index in obligations {
        if let Some(bound) = Bound::to(scope, task, *index)
            && (bound.is_short() || !bound.has(tx, bound.obligation.count, State::may_stand, Some(&write.id))?)
        {
            return Ok(Some(*index));
        }
    }
    Ok(None)
}

/// The write that fills the obligation which this new one matches, if that write is in doubt or owed. The new one is
/// then most likely the same in other words.
pub fn unfinished_in_its_place(tx: &mut Tx, loaded: &mut LoadedWrite) -> Result<Option<LoadedWrite>, Fault> {
    let Some(task) = tasks::of_scope(tx, &loaded.write.scope)? else { return Ok(None) };
    let (matched, _) = obligations_of(tx, &task, loaded)?;
    let mut unfinished = None;
    for bound in matched.into_iter().filter_map(|index| Bound::to(&loaded.write.scope, &task, index)) {
        if bound.is_short() {
            return Ok(None);
        }
        let mut concerns = bound.of_concern(tx)?;
        let owed = concerns.iter().filter(|other| other.write.is_owed()).count() as u64;
        if !bound.has(tx, bound.obligation.count.saturating_sub(owed), State::may_stand, None)? {
            return Ok(None);
        }
        let is_left_unknown =
            |LoadedWrite { write, contract, .. }: &LoadedWrite| write.shown_state(contract, tx.now) == State::Unknown;
        let owed = concerns.iter().rposition(|other| other.write.is_owed());
        let found = owed.or(concerns.iter().rposition(is_left_unknown));
        unfinished = unfinished.or(found.map(|found| concerns.swap_remove(found)));
    }
    Ok(unfinished)
}

/// Counts an existing write towards an obligation that it matches, if there is one. It prefers one with room, but binds
/// the write even to a full one, so that the certificate shows the excess.
pub fn bind_if_it_matches(tx: &mut Tx, scope: &str, task: &mut Task, loaded: &mut LoadedWrite) -> Result<(), Fault> {
    let (matched, _) = obligations_of(tx, task, loaded)?;
    if let Some(index) = with_room(tx, scope, task, &matched, &loaded.write)?.or(matched.first().copied()) {
        task.bind(index, &loaded.write.id);
    }
    Ok(())
}

/// Lets a write that a call of this scope has met count for this scope, if it is another's.
pub fn link_to_scope(tx: &mut Tx, scope: &str, loaded: &mut LoadedWrite) -> Result<(), Fault> {
    if loaded.write.scope == scope {
        return Ok(());
    }
    writes::link(tx, scope, &loaded.write.id);
    if let Some(mut task) = tasks::of_scope(tx, scope)? {
        bind_if_it_matches(tx, scope, &mut task, loaded)?;
        tasks::save(tx, scope, &task);
    }
    Ok(())
}
