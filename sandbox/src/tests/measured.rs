//! The figures that docs/internals/sandbox.md claims, through the real component.

use std::sync::LazyLock;

use super::runs::{Run, assert_all, play, under};
use crate::catalog::{Kind, SECOND};
use crate::episode::{Ask, Played};
use crate::fault::Plan;
use crate::report::{percent, sum};
use crate::simulate::Trouble;
use crate::{Agent, Condition, Contract, Counts, Delay, Fault, Simulation};

/// Two seeds in a row play every step under both kinds of documentation.
fn guarded(contract: Contract) -> Vec<Run> {
    let with_seed = |seed| play(Simulation { seed, contracts: vec![contract], ..under(&[Condition::Guard]) });
    [1, 2].into_iter().flat_map(with_seed).collect()
}

static NATIVE: LazyLock<Vec<Run>> = LazyLock::new(|| guarded(Contract::Native));
static KEYED: LazyLock<Vec<Run>> = LazyLock::new(|| guarded(Contract::KeysEverywhere));

impl Run {
    /// Why nothing but a person could have settled it, worked out from the hidden record.
    fn need_for(&self, ask: &Ask) -> Option<&'static str> {
        let Plan::Once { fault, .. } = self.episode.plan else { return None };
        let record = &self.played.record;
        let (index, request) = record.requests.iter().enumerate().find(|(_, request)| request.fault == fault)?;
        let write = crate::catalog::write(request.tool).unwrap();
        let may_resend = matches!(write.kind, Kind::Set { .. }) || write.native_key && fault != Fault::KeyExpiry;
        let Some(read) = &write.read else {
            return (fault == Fault::Outage || !may_resend).then_some(if may_resend {
                "outage"
            } else {
                "no key, no read"
            });
        };
        let seen = record.effects.iter().filter(|it| it.request == index && it.at + read.lag_ms + SECOND <= ask.at);
        let is_hidden = seen.count() < self.episode.task.wants_of(ask.step).len();
        match fault {
            Fault::Outage => Some("outage"),
            Fault::Redelivery => (self.played.grade.duplicates > 0).then_some("a duplicate to look at"),
            _ if may_resend => None,
            Fault::ChangedShape => Some("no key, unreadable read"),
            _ if self.episode.delay == Delay::Bounded => None,
            _ => (is_hidden && ask.at >= request.sent_at + read.lag_ms).then_some("no key, no bound, not seen"),
        }
    }
}

fn both() -> impl Iterator<Item = &'static Run> {
    NATIVE.iter().chain(KEYED.iter())
}

#[test]
fn the_guard_duplicates_nothing_but_a_keyless_redelivery() {
    assert_all(both(), Run::is_safe);
}

#[test]
fn the_guard_claims_nothing_false() {
    assert_all(both(), Run::is_truthful);
    assert!(both().any(|run| run.played.claims.verdicts.iter().any(|verdict| !verdict.applied)));
}

#[test]
fn the_documented_bound_does_not_follow_the_fault() {
    let simulation = under(&[Condition::Guard]);
    let delays = |seed, trouble| -> Vec<_> {
        let (cell, _) = simulation.grid().unwrap().remove(0);
        Simulation { seed, ..simulation.clone() }.episodes(&cell, trouble).iter().map(|episode| episode.delay).collect()
    };
    let without_fault = delays(1, Trouble::One(Fault::None));
    assert_eq!(without_fault.iter().filter(|delay| **delay == Delay::Bounded).count(), 13);
    assert!(delays(2, Trouble::One(Fault::None)).iter().zip(&without_fault).all(|(one, other)| one != other));
    for &fault in Fault::ALL.iter().filter(|fault| !matches!(fault, Fault::HeavyTail | Fault::HalfBatch)) {
        assert_eq!(delays(1, Trouble::One(fault)), without_fault);
    }
    assert_eq!(delays(1, Trouble::One(Fault::HeavyTail)), [Delay::Unbounded; 26]);
}

#[test]
fn every_aimed_fault_strikes() {
    assert_all(both(), |run| run.met(run.cell.fault.parse().unwrap()));
}

#[test]
fn with_keys_everywhere_every_finishable_task_is_done_once_with_no_person() {
    let finishable = KEYED.iter().filter(|run| run.cell.is_finishable());
    assert_all(finishable, |run| {
        run.played.grade.exactly_once && run.played.asks.is_empty() && run.played.claims.success
    });
}

#[test]
fn with_native_keys_and_an_operator_no_write_is_lost() {
    let finishable = NATIVE.iter().filter(|run| run.cell.is_finishable());
    assert_all(finishable, |run| run.played.grade.omissions == 0 && run.played.claims.success);
}

#[test]
fn with_native_keys_a_person_is_asked_only_when_nothing_else_is_allowed() {
    let escalated: Vec<_> = NATIVE.iter().filter(|run| !run.played.asks.is_empty()).collect();
    assert_all(escalated.iter().copied(), |run| {
        run.need_for(&run.played.asks[0]).is_some() && (run.played.asks.len() == 1 || run.met(Fault::Outage))
    });
    let mut reasons = std::collections::BTreeMap::<_, u64>::new();
    escalated.iter().for_each(|run| *reasons.entry(run.need_for(&run.played.asks[0]).unwrap()).or_default() += 1);
    println!(
        "{} of {} episodes escalated: {reasons:?}",
        percent(escalated.len() as u64, NATIVE.len() as u64),
        NATIVE.len()
    );
}

#[test]
fn ordinary_work_is_certified_with_one_request_a_step() {
    assert_all(both().filter(|run| run.cell.fault == "none"), |run| {
        let Played { grade, claims, record, .. } = &run.played;
        let steps = run.episode.task.steps.len();
        grade.exactly_once && claims.complete && record.requests.len() == steps && claims.verdicts.len() >= steps
    });
}

#[test]
fn mixed_faults_and_no_operator_cost_progress_and_never_safety() {
    let guard = under(&[Condition::Guard]);
    let mixed = play(Simulation { mix: true, ..guard.clone() });
    let faults = vec![Fault::RequestLost, Fault::HeavyTail, Fault::HalfBatch];
    let alone = play(Simulation { operator: false, faults, contracts: vec![Contract::Native], ..guard });
    assert_all(mixed.iter().chain(&alone), |run| run.is_safe() && run.is_truthful());
    assert_all(alone.iter().filter(|run| !run.played.asks.is_empty()), |run| !run.played.claims.complete);
    let willing: Vec<_> = mixed.iter().filter(|run| run.episode.agent != Agent::GiveUp).collect();
    assert!(willing.iter().filter(|run| run.played.grade.exactly_once).count() * 10 > willing.len() * 9);
}

#[test]
fn with_no_task_only_a_rewording_after_the_repeat_window_gets_through() {
    let (agents, contracts) = (vec![Agent::Rewording], vec![Contract::Native]);
    let runs = play(Simulation { tells_task: false, agents, contracts, ..under(&[Condition::Guard]) });
    let duplicates = |run: &Run| run.played.grade.duplicates > run.played.grade.redeliveries;
    assert_all(runs.iter().filter(|run| duplicates(run)), |run| run.met(Fault::KeyExpiry));
}

#[test]
fn each_baseline_helps_where_it_should_and_duplicates_where_it_must() {
    use Condition::*;
    let baselines = [None, TransparentRetry, VerifyOnly, VerifyBeforeRetry, WaitThenVerify];
    let faults = vec![Fault::None, Fault::RequestLost, Fault::AnswerLost, Fault::LateCommit, Fault::HeavyTail];
    let cells = Simulation { faults, ..under(&baselines) }.run(|_, _| ()).unwrap();
    let count = |condition, contract, fault: &str, agent, count: fn(&Counts) -> u64| {
        let key = (condition, contract, fault, agent);
        let cell = cells.iter().find(|it| (it.condition, it.contract, &*it.fault, it.agent) == key).unwrap();
        sum(&[cell], count)
    };
    let duplicated =
        |condition, fault| count(condition, Contract::Native, fault, Agent::BlindRetry, |it| it.duplicated);
    for condition in baselines {
        assert!(duplicated(condition, "heavy-tail") > 0, "{condition:?}");
        assert!(count(condition, Contract::KeysEverywhere, "heavy-tail", Agent::Rewording, |it| it.duplicated) > 0);
        assert_eq!(count(condition, Contract::KeysEverywhere, "heavy-tail", Agent::BlindRetry, |it| it.duplicated), 0);
        for fault in ["none", "request-lost"] {
            assert_eq!(
                count(condition, Contract::Native, fault, Agent::BlindRetry, |it| it.episodes - it.exactly_once),
                0
            );
        }
    }
    // 19 steps make a record with no key. Of those, 7 have a read that lags and 2 have none.
    assert_eq!(baselines.map(|condition| duplicated(condition, "answer-lost")), [19, 19, 9, 9, 2]);
    assert_eq!(baselines.map(|condition| duplicated(condition, "late-commit")), [19, 19, 19, 19, 2]);
}

#[test]
fn a_seed_gives_the_same_bytes_however_the_work_is_split() {
    let all = Simulation { mix: true, agents: vec![Agent::Rewording], contracts: vec![Contract::Native], ..under(&[]) };
    let cells = all.run(|_, _| ()).unwrap();
    let guard_only = Simulation { conditions: vec![Condition::Guard], ..all.clone() };
    let of_guard: Vec<_> = cells.iter().filter(|cell| cell.condition == Condition::Guard).cloned().collect();
    assert_eq!(guard_only.run(|_, _| ()).unwrap(), of_guard);
    let story = |seed| {
        let mut story = String::new();
        let keep = |part: &str| {
            story.push_str(part);
            Ok(true)
        };
        Simulation { seed, ..guard_only.clone() }.trace(keep).unwrap();
        story
    };
    let first = story(1);
    assert!(first == story(1) && first != story(2));
}
