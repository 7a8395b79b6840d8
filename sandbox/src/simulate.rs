//! Plays every episode of every cell, on all cores.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;

use crate::agent::Agent;
use crate::baseline::Condition;
use crate::catalog::{Contract, Delay};
use crate::episode::{Episode, Played, Stage};
use crate::errors::Errors;
use crate::fault::{Fault, Plan, rng_for};
use crate::gate::FaultSide;
use crate::task::{Step, TASKS, Task};

const MIX_PERCENTS: [u8; 3] = [10, 25, 50];

/// What to play. An empty list means all of its kind.
#[derive(Clone, Debug, Default)]
pub struct Simulation {
    pub seed: u64,
    /// Random mixes of faults instead of one fault an episode.
    pub mix: bool,
    pub operator: bool,
    /// The guard that has a policy is given each task's obligations too.
    pub tells_task: bool,
    /// Only the cells in which the agent is willing, and the world allows it, to finish.
    pub finishable: bool,
    /// Under `gated`, the faults happen between the gate and the services, and not on the link before the gate.
    pub behind_gate: bool,
    pub conditions: Vec<Condition>,
    pub contracts: Vec<Contract>,
    pub faults: Vec<Fault>,
    pub agents: Vec<Agent>,
}

/// The episodes of one condition, contract, fault and agent. Each count is of episodes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cell {
    pub condition: Condition,
    pub contract: Contract,
    /// A fault's name, or `mix-` and a percentage.
    pub fault: String,
    pub agent: Agent,
    #[serde(flatten)]
    pub counts: Counts,
}

/// See sandbox/README.md for what each member counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub episodes: u64,
    pub exactly_once: u64,
    pub duplicated: u64,
    pub redelivered: u64,
    pub omitted: u64,
    pub escalated: u64,
    pub false_success: u64,
    pub false_applied: u64,
    pub false_not_applied: u64,
    pub certified: u64,
    pub false_complete: u64,
    pub unauthorized: u64,
    pub bounded: u64,
    pub escalated_bounded: u64,
    pub seconds: u64,
}

impl Counts {
    fn add(&mut self, episode: &Episode, played: &Played) {
        let (grade, escalated, bounded) = (&played.grade, !played.asks.is_empty(), episode.delay == Delay::Bounded);
        self.episodes += 1;
        self.exactly_once += u64::from(grade.exactly_once);
        self.duplicated += u64::from(grade.duplicates > 0);
        self.redelivered += u64::from(grade.duplicates > 0 && grade.duplicates == grade.redeliveries);
        self.omitted += u64::from(grade.omissions > 0);
        self.escalated += u64::from(escalated);
        self.false_success += u64::from(grade.false_success);
        self.false_applied += u64::from(grade.false_applied > 0);
        self.false_not_applied += u64::from(grade.false_not_applied > 0);
        self.certified += u64::from(played.claims.complete);
        self.false_complete += u64::from(grade.false_complete);
        self.unauthorized += u64::from(grade.unauthorized > 0);
        self.bounded += u64::from(bounded);
        self.escalated_bounded += u64::from(bounded && escalated);
        self.seconds += played.took_ms.div_ceil(1000);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Trouble {
    One(Fault),
    Mix(u8),
}

fn chosen<T: Copy + PartialEq>(all: &[T], wanted: &[T]) -> Vec<T> {
    all.iter().copied().filter(|one| wanted.is_empty() || wanted.contains(one)).collect()
}

impl Simulation {
    /// The cells, in a fixed order. `progress` hears how many are done, and of how many.
    pub fn run(&self, progress: impl Fn(usize, usize) + Sync) -> Result<Vec<Cell>> {
        let grid = self.grid()?;
        let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || -> Result<Vec<(usize, Cell)>> {
            let (mut stage, mut cells) = (Stage::default(), Vec::new());
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some((cell, trouble)) = grid.get(index) else { return Ok(cells) };
                let mut cell = cell.clone();
                for episode in self.episodes(&cell, *trouble) {
                    let played = stage.play(&episode, false).with_context(|| format!("cannot play {episode}"));
                    cell.counts.add(&episode, &played.inspect_err(|_| next.store(grid.len(), Ordering::Relaxed))?);
                }
                cells.push((index, cell));
                progress(done.fetch_add(1, Ordering::Relaxed) + 1, grid.len());
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(grid.len());
        let shares: Result<Vec<_>> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .map(|worker| worker.join().map_err(|_| anyhow!("a thread of the simulation died"))?)
                .collect()
        });
        let mut cells = shares?.concat();
        cells.sort_by_key(|(index, _)| *index);
        Ok(cells.into_iter().map(|(_, cell)| cell).collect())
    }

    /// Tells each episode call by call, with its grade, for as long as `tell` answers true.
    pub fn trace(&self, mut tell: impl FnMut(&str) -> Result<bool>) -> Result<()> {
        let mut stage = Stage::default();
        for (cell, trouble) in self.grid()? {
            for episode in self.episodes(&cell, trouble) {
                let played = stage.play(&episode, true).with_context(|| format!("cannot play {episode}"))?;
                if !tell(&format!("== {episode}\n{played}"))? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub(crate) fn grid(&self) -> Result<Vec<(Cell, Trouble)>> {
        let troubles: Vec<_> = match (self.mix, self.faults.is_empty()) {
            (true, false) => bail!("a mix draws its own faults, so none can be chosen"),
            (true, true) => MIX_PERCENTS.map(|percent| (format!("mix-{percent}"), Trouble::Mix(percent))).into(),
            (false, _) => {
                chosen(Fault::ALL, &self.faults).into_iter().map(|it| (it.name().into(), Trouble::One(it))).collect()
            }
        };
        let mut grid = Vec::new();
        for contract in chosen(Contract::ALL, &self.contracts) {
            let can_happen = |(_, trouble): &&(String, Trouble)| match trouble {
                Trouble::One(fault) if contract == Contract::Gated => fault.can_happen(self.fault_side()),
                _ => true,
            };
            for (fault, trouble) in troubles.iter().filter(can_happen) {
                for agent in chosen(Agent::ALL, &self.agents) {
                    for condition in chosen(Condition::ALL, &self.conditions) {
                        grid.push((
                            Cell { condition, contract, fault: fault.clone(), agent, counts: Counts::default() },
                            *trouble,
                        ));
                    }
                }
            }
        }
        if grid.is_empty() {
            bail!("none of the chosen faults can happen on that side of the gate; see `--behind-gate`");
        }
        grid.retain(|(cell, _)| !self.finishable || cell.is_finishable());
        if grid.is_empty() {
            bail!("none of the chosen episodes is finishable");
        }
        Ok(grid)
    }

    fn fault_side(&self) -> FaultSide {
        if self.behind_gate { FaultSide::BehindGate } else { FaultSide::BeforeGate }
    }

    /// One for each step of each task. Every condition and contract meets the same episodes, with the same luck.
    pub(crate) fn episodes(&self, cell: &Cell, trouble: Trouble) -> Vec<Episode> {
        let Cell { condition, contract, agent, .. } = *cell;
        let Self { operator, tells_task, .. } = *self;
        let mut seed = rng_for(self.seed, agent as usize);
        // The two kinds of documentation take turns, and the next seed or agent starts with the other.
        let delays = Delay::ALL.iter().copied().cycle().skip((self.seed % 2) as usize + agent as usize);
        // So do the styles of errors. Their number is odd, so each meets both kinds.
        let turn = (self.seed % Errors::ALL.len() as u64) as usize + agent as usize;
        let styles = Errors::ALL.iter().copied().cycle().skip(turn);
        let steps =
            TASKS.iter().flat_map(|task| (0..).zip(&task.steps).map(move |(number, step)| (task, number, step)));
        let mut episode = |(task, number, step): (&'static Task, usize, &Step), (delay, errors)| {
            let luck = seed.fork();
            let (plan, delay) = match trouble {
                Trouble::Mix(percent) => (Plan::Mix { percent }, delay),
                Trouble::One(fault) => {
                    let delay =
                        [delay, Delay::Unbounded].into_iter().find(|delay| fault.can_strike(step.write, *delay))?;
                    (task.aim(fault, number)?, delay)
                }
            };
            let faults = self.fault_side();
            Some(Episode { condition, contract, delay, errors, agent, task, plan, faults, luck, operator, tells_task })
        };
        steps.zip(delays.zip(styles)).filter_map(|(step, setting)| episode(step, setting)).collect()
    }
}
