//! A scope's task: what it owes, in what order, and within what time and budget.

use serde::{Deserialize, Serialize};

use crate::base::ids::WriteId;
use crate::expr::Expr;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskSpec {
    pub deadline: Option<Moment>,
    /// No new write starts this close to the deadline.
    pub reserve_ms: u64,
    pub authorized_until: Option<Moment>,
    pub max_writes: Option<u64>,
    pub max_attempts: Option<u64>,
    pub obligations: Vec<Obligation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    /// From the start of the task.
    AfterMs(u64),
    At(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Obligation {
    pub name: String,
    pub server: Option<String>,
    pub tool: String,
    pub matches: Option<Expr>,
    pub count: u64,
    pub after: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub spec: TaskSpec,
    pub began_at: u64,
    /// The longest that the policy stated for its tools when it began.
    pub retention_ms: Option<u64>,
    pub attempts: u64,
    /// For each obligation, the writes that were sent to meet it.
    pub bound: Vec<Vec<WriteId>>,
}

impl Task {
    pub fn instant(&self, moment: Option<Moment>) -> Option<u64> {
        moment.map(|moment| match moment {
            Moment::AfterMs(duration) => self.began_at.saturating_add(duration),
            Moment::At(instant) => instant,
        })
    }

    /// The latest instant that its spec speaks of.
    pub fn last_instant(&self) -> u64 {
        self.instant(self.spec.deadline).max(self.instant(self.spec.authorized_until)).unwrap_or(0).max(self.began_at)
    }

    pub fn bound_writes(&self) -> impl Iterator<Item = &WriteId> {
        self.bound.iter().flatten()
    }

    pub fn bind(&mut self, obligation: usize, id: &WriteId) {
        for (index, writes) in self.bound.iter_mut().enumerate() {
            writes.retain(|bound| bound != id);
            writes.extend((index == obligation).then(|| id.to_owned()));
        }
    }
}
