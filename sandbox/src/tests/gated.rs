//! The native services behind a real gate, with no policy on the client.

use super::runs::{Run, assert_all, play, under};
use crate::catalog::Kind;
use crate::{Agent, Condition, Contract, Fault, Simulation};

fn gated(condition: Condition) -> Simulation {
    Simulation { contracts: vec![Contract::Gated], finishable: true, ..under(&[condition]) }
}

fn is_done_alone(run: &Run) -> bool {
    run.played.grade.exactly_once && run.played.asks.is_empty() && run.played.claims.success && run.is_truthful()
}

#[test]
fn every_finishable_task_is_done_once_with_no_person() {
    let runs = play(gated(Condition::GuardNoPolicy));
    assert_all(&runs, |run| is_done_alone(run) && run.met(run.cell.fault.parse().unwrap()));
    assert!([Fault::Redelivery, Fault::HeavyTail].iter().all(|fault| runs.iter().any(|run| run.met(*fault))));
}

/// The 503 is the link's, so the key has not been spent on it.
#[test]
fn no_write_is_released_by_its_agent_after_an_error_from_before_the_gate() {
    let runs = play(Simulation { faults: vec![Fault::Unavailable], ..gated(Condition::GuardNoPolicy) });
    let makes_a_record = |run: &&Run| run.struck_write().is_some_and(|write| !matches!(write.kind, Kind::Set { .. }));
    assert_all(runs.iter().filter(makes_a_record), |run| run.played.claims.complete);
}

#[test]
fn an_agent_with_no_guard_gains_if_it_keeps_its_key() {
    let with = |agent| play(Simulation { agents: vec![agent], ..gated(Condition::None) });
    assert_all(&with(Agent::BlindRetry), is_done_alone);
    assert!(with(Agent::FreshKey).iter().any(|run| run.played.grade.duplicates > 0));
}

#[test]
fn a_fault_behind_the_gate_costs_a_person_and_a_redelivery_there_a_duplicate() {
    let runs =
        play(Simulation { behind_gate: true, agents: vec![Agent::BlindRetry], ..gated(Condition::GuardNoPolicy) });
    assert_all(&runs, |run| {
        let grade = &run.played.grade;
        grade.duplicates == grade.redeliveries && grade.omissions + grade.false_applied + grade.false_not_applied == 0
    });
    assert!(runs.iter().any(|run| run.met(Fault::AnswerLost) && !run.played.asks.is_empty()));
    assert!(runs.iter().any(|run| run.played.grade.redeliveries > 0));
}
