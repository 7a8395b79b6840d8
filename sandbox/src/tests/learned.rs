//! The guard with no policy, on a ledger that has seen the task done once. The agents take little from a notice, so
//! whatever is found, the guard found.

use std::sync::LazyLock;

use super::runs::{Run, assert_all, play, under};
use crate::catalog::Kind;
use crate::{Agent, Condition, Contract, Fault, Simulation};

static LEARNED: LazyLock<Vec<Run>> = LazyLock::new(|| {
    let (agents, contracts) = (vec![Agent::BlindRetry, Agent::FreshKey], vec![Contract::Native]);
    play(Simulation { agents, contracts, ..under(&[Condition::GuardLearned]) })
});

#[test]
fn a_record_that_a_read_shows_at_once_is_found_or_finished_with_no_person() {
    let faults = [Fault::AnswerLost, Fault::LateCommit, Fault::RequestLost, Fault::ErrorAfterCommit];
    let is_shown = |run: &&Run| {
        let write = run.struck_write().filter(|write| matches!(write.kind, Kind::Create(_)));
        faults.iter().any(|fault| run.met(*fault))
            && write.and_then(|it| it.read.as_ref()).is_some_and(|read| read.lag_ms == 0)
    };
    // Where a task makes two equal records, one that is there could be either.
    let has_no_twin =
        |run: &&Run| (0..run.episode.task.steps.len()).all(|step| run.episode.task.equals_before(step) == 0);
    assert_all(LEARNED.iter().filter(is_shown).filter(has_no_twin), |run| {
        run.played.grade.exactly_once && run.played.asks.is_empty()
    });
}

#[test]
fn no_write_that_lands_within_five_minutes_is_doubled() {
    assert_all(LEARNED.iter().filter(|run| run.lands_within_five_minutes()), Run::adds_nothing);
}

#[test]
fn no_write_is_falsely_applied_and_no_known_duplicate_or_loss_is_certified() {
    assert_all(LEARNED.iter(), |run| run.played.grade.false_applied == 0);
    assert_all(LEARNED.iter().filter(|run| run.played.claims.complete), |run| {
        run.adds_nothing() && (run.played.grade.omissions == 0 || run.stopped_at_a_refusal())
    });
}
