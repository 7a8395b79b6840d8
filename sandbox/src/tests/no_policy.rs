//! The guard with no policy and no task, judged by three agents: the blind one must not duplicate, the one that follows
//! notices must finish, and the careful one must not be slowed.

use std::sync::LazyLock;

use super::runs::{Run, assert_all, play, under};
use crate::catalog::MINUTE;
use crate::{Agent, Condition, Fault, Simulation};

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

/// The same episode of the careful agent, with no guard.
fn alone(run: &Run) -> &'static Run {
    let index = of(Agent::Careful).position(|other| std::ptr::eq(other, run)).unwrap();
    &CAREFUL_ALONE[index]
}

impl Run {
    fn lands_within_five_minutes(&self) -> bool {
        let record = &self.played.record;
        record.effects.iter().all(|effect| effect.at <= record.requests[effect.request].sent_at + 5 * MINUTE)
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
    assert_all(of(Agent::Careful).filter(|run| alone(run).played.grade.exactly_once), |run| {
        run.played.grade.exactly_once
    });
}

#[test]
fn the_careful_agent_asks_a_person_no_more_often() {
    assert_all(of(Agent::Careful), |run| run.played.asks.len() <= alone(run).played.asks.len());
}

#[test]
fn the_careful_agent_takes_at_most_a_tenth_longer() {
    let guarded_ms: u64 = of(Agent::Careful).map(|run| run.played.took_ms).sum();
    let alone_ms: u64 = CAREFUL_ALONE.iter().map(|run| run.played.took_ms).sum();
    assert!(guarded_ms * 10 <= alone_ms * 11, "{guarded_ms} ms against {alone_ms} ms");
}

#[test]
fn no_scope_is_complete_with_a_write_that_the_ledger_knew_to_be_doubled_or_lost() {
    assert_all(GUARDED.iter().filter(|run| run.played.claims.complete), |run| {
        let grade = &run.played.grade;
        grade.duplicates == grade.redeliveries && grade.omissions == 0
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
