//! The guard with no policy and no task, judged by three agents: the blind one must not duplicate, the one that follows
//! notices must finish, and the careful one must not be slowed.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::runs::{Run, assert_all, play, under};
use crate::catalog::{MINUTE, SECOND};
use crate::{Agent, Condition, Contract, Fault, Simulation};

/// Two seeds in a row play every step under both kinds of documentation, in two styles of errors.
fn played(condition: Condition, agents: &[Agent]) -> Vec<Run> {
    let with_seed = |seed| play(Simulation { seed, agents: agents.to_vec(), ..under(&[condition]) });
    [1, 2].into_iter().flat_map(with_seed).collect()
}

static GUARDED: LazyLock<Vec<Run>> = LazyLock::new(|| played(Condition::GuardNoPolicy, Agent::ALL));
static CAREFUL_ALONE: LazyLock<Vec<Run>> = LazyLock::new(|| played(Condition::None, &[Agent::Careful]));

fn of(agent: Agent) -> impl Iterator<Item = &'static Run> {
    GUARDED.iter().filter(move |run| run.episode.agent == agent)
}

/// Tells the first guarded episode of the careful agent that compares badly with the same episode unguarded.
#[track_caller]
fn assert_careful(holds: impl Fn(&Run, &Run) -> bool) {
    let alone: BTreeMap<_, _> = of(Agent::Careful).map(std::ptr::from_ref).zip(CAREFUL_ALONE.iter()).collect();
    assert_all(of(Agent::Careful), |run| holds(run, alone[&std::ptr::from_ref(run)]));
}

impl Run {
    /// With no guard, a harness that replays a call after a crash sends it blindly, before the agent can take care.
    fn crashed(&self) -> bool {
        self.met(Fault::HostCrash) || self.met(Fault::KeyExpiry)
    }

    /// A gate will settle the write once it is back, so the guard advises waiting where the agent alone asks a person.
    fn waits_for_its_gate(&self) -> bool {
        self.episode.contract == Contract::Gated && self.met(Fault::Outage)
    }
}

#[test]
fn the_blind_agent_duplicates_only_by_a_keyless_redelivery() {
    assert_all(of(Agent::BlindRetry), Run::adds_nothing);
}

#[test]
fn following_notices_doubles_no_write_that_lands_within_five_minutes() {
    assert_all(of(Agent::FollowsNotices).filter(|run| run.lands_within_five_minutes()), Run::adds_nothing);
}

#[test]
fn following_notices_finishes_every_finishable_task() {
    let finishable = of(Agent::FollowsNotices).filter(|run| run.cell.is_finishable());
    assert_all(finishable, |run| run.played.grade.omissions == 0 && run.played.claims.success);
}

#[test]
fn the_careful_agent_loses_no_episode_to_the_guard() {
    assert_careful(|guarded, alone| guarded.played.grade.exactly_once || !alone.played.grade.exactly_once);
}

#[test]
fn the_careful_agent_asks_no_more_often_unless_a_crash_cut_off_a_write_that_no_read_shows() {
    assert_careful(|guarded, alone| {
        let is_unknowable = guarded.crashed() && guarded.struck_write().is_some_and(|write| write.read.is_none());
        guarded.played.asks.len() <= alone.played.asks.len() + usize::from(is_unknowable)
    });
}

/// With no key, the guard lets a write go again only five minutes after the first try, whatever the agent knows.
#[test]
fn the_careful_agent_takes_at_most_a_tenth_longer_unless_it_must_send_again_with_no_key() {
    assert_careful(|guarded, alone| {
        let resends = alone.struck_write().is_some_and(|write| {
            let requests = alone.played.record.requests.iter().filter(|request| request.tool == write.tool);
            let steps = alone.episode.task.steps.iter().filter(|step| step.write.tool == write.tool);
            !write.takes_key(alone.episode.contract) && requests.count() > steps.count()
        });
        let held_ms = if resends { 5 * MINUTE + 10 * SECOND } else { 0 };
        guarded.crashed()
            || guarded.waits_for_its_gate()
            || guarded.played.took_ms <= alone.played.took_ms * 11 / 10 + held_ms
    });
}

#[test]
fn the_careful_agent_takes_at_most_a_tenth_longer_over_all_episodes_with_no_crash() {
    let pairs =
        of(Agent::Careful).zip(CAREFUL_ALONE.iter()).filter(|(it, _)| !it.crashed() && !it.waits_for_its_gate());
    let (guarded, alone) = pairs
        .fold((0, 0), |(sum, other), (guarded, alone)| (sum + guarded.played.took_ms, other + alone.played.took_ms));
    assert!(alone > 0 && guarded <= alone * 11 / 10, "{guarded} ms against {alone} ms");
}

/// A redelivery leaves no trace in the ledger, and a write that was plainly refused is not owed. A rewording
/// that comes after more than a day is a new write to the guard.
#[test]
fn no_scope_is_complete_with_a_write_that_the_ledger_could_know_to_be_doubled_or_lost() {
    let rewords_late = |run: &Run| run.episode.agent == Agent::Rewording && run.met(Fault::KeyExpiry);
    assert_all(GUARDED.iter().filter(|run| run.played.claims.complete && !rewords_late(run)), |run| {
        run.adds_nothing() && (run.played.grade.omissions == 0 || run.stopped_at_a_refusal())
    });
}

#[test]
fn ordinary_work_is_certified_with_one_request_a_step() {
    assert_all(GUARDED.iter().filter(|run| run.cell.fault == Fault::None.name()), |run| {
        let played = &run.played;
        let is_plain = played.record.requests.len() == run.episode.task.steps.len() && played.asks.is_empty();
        played.grade.exactly_once && played.claims.complete && is_plain
    });
}
