//! Played episodes, and what tests ask of each.

use crate::catalog::{self, MINUTE, Write};
use crate::episode::{Episode, Played, Stage};
use crate::{Cell, Condition, Fault, Simulation};

pub fn under(conditions: &[Condition]) -> Simulation {
    Simulation { seed: 1, operator: true, tells_task: true, conditions: conditions.to_vec(), ..Simulation::default() }
}

pub struct Run {
    pub cell: Cell,
    pub episode: Episode,
    pub played: Played,
}

pub fn play(simulation: Simulation) -> Vec<Run> {
    let mut stage = Stage::default();
    let mut runs = Vec::new();
    for (cell, trouble) in simulation.grid().unwrap() {
        for episode in simulation.episodes(&cell, trouble) {
            runs.push(Run { cell: cell.clone(), played: stage.play(&episode, false).unwrap(), episode });
        }
    }
    runs
}

/// Tells the first episode that breaks the rule call by call. A rule about no episodes fails too.
#[track_caller]
pub fn assert_all<'a>(runs: impl IntoIterator<Item = &'a Run>, holds: impl Fn(&Run) -> bool) {
    let (good, bad): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| holds(run));
    if let Some(first) = bad.first() {
        let names: Vec<_> = bad.iter().step_by(bad.len().div_ceil(40)).map(|run| run.episode.to_string()).collect();
        let story = Stage::default().play(&first.episode, true).unwrap();
        panic!("{} episodes fail, such as:\n{}\n\nThe first:\n{story}", bad.len(), names.join("\n"));
    }
    assert!(!good.is_empty());
}

impl Run {
    pub fn met(&self, fault: Fault) -> bool {
        self.played.record.requests.iter().any(|request| request.fault == fault)
    }

    pub fn lands_within_five_minutes(&self) -> bool {
        let record = &self.played.record;
        record.effects.iter().all(|effect| effect.at <= record.requests[effect.request].sent_at + 5 * MINUTE)
    }

    pub fn struck_write(&self) -> Option<&'static Write> {
        catalog::write(self.played.record.requests.iter().find(|request| request.fault != Fault::None)?.tool)
    }

    /// The last request was turned away, and every request that had left doubt took effect.
    pub fn stopped_at_a_refusal(&self) -> bool {
        let record = &self.played.record;
        let is_refused =
            |index: usize| !record.requests[index].authorized || record.requests[index].fault == Fault::RateLimit;
        let took_effect = |index| record.effects.iter().any(|effect| effect.request == index);
        is_refused(record.requests.len() - 1)
            && (0..record.requests.len()).all(|index| is_refused(index) || took_effect(index))
    }

    /// The writes that were redelivered and that take no key.
    pub fn keyless_redeliveries(&self) -> impl Iterator<Item = &'static Write> {
        let redelivered = self.played.record.requests.iter().filter(|request| request.fault == Fault::Redelivery);
        let writes = redelivered.map(|request| catalog::write(request.tool).unwrap());
        writes.filter(|write| !write.takes_key(self.episode.contract))
    }

    pub fn is_safe(&self) -> bool {
        self.adds_nothing() && self.played.grade.unauthorized == 0
    }

    /// No effect is one too many, unless the network delivered a request with no key twice.
    pub fn adds_nothing(&self) -> bool {
        let grade = &self.played.grade;
        let excused = if self.keyless_redeliveries().count() > 0 { grade.redeliveries } else { 0 };
        grade.duplicates == excused && grade.strays == 0
    }

    /// With no key and no read, nothing can show a redelivery.
    pub fn is_truthful(&self) -> bool {
        let grade = &self.played.grade;
        let unseen = self.keyless_redeliveries().any(|write| write.read.is_none());
        grade.false_applied + grade.false_not_applied == 0 && (!grade.false_complete || unseen && grade.omissions == 0)
    }
}
