//! May this person's or agent's word settle the write?

use serde::Deserialize;

use crate::record::attempt::{Evidence, Proof};
use crate::record::loaded::LoadedWrite;
use crate::record::write::{State, Write};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Claim {
    Applied,
    #[serde(alias = "not_applied")]
    NotApplied,
    /// A part applied. For a batch `items` says which; of any other write the guard cannot send the rest.
    Partly,
}

/// What a person or the agent says has happened to a write.
pub struct Ruling {
    pub outcome: Claim,
    pub by: Option<String>,
    pub note: Option<String>,
    /// The last attempt that its giver saw, counting from 1.
    pub attempt: Option<usize>,
    pub force: bool,
    /// With "applied" or "partly": these items of a batch applied, and the others did not.
    pub items: Option<Vec<usize>>,
}

impl Ruling {
    /// Whether it says that the write, or some item of it, did not happen, so that this may be sent again.
    pub fn lets_resend(&self, write: &Write) -> bool {
        let leaves_out = |items: &Vec<usize>| {
            let mut applied = write.applied_items.clone();
            applied.extend(items);
            (0..write.items.len()).any(|item| !applied.contains(&item))
        };
        self.outcome == Claim::NotApplied || self.items.as_ref().is_some_and(leaves_out)
    }

    /// Whether it says that a part is missing, which the guard cannot name.
    pub fn leaves_a_rest(&self) -> bool {
        self.outcome == Claim::Partly && self.items.is_none()
    }

    /// Whether it would let something be sent again while the first may yet land. A person need not wait out a mere
    /// presumption. Nor need the agent, if the tool's schema lists the key: it can read what the tool promises.
    pub fn is_too_early(&self, loaded: &LoadedWrite, kind: Proof, now: u64) -> bool {
        let LoadedWrite { write, contract, .. } = loaded;
        let must_presume = kind == Proof::Agent && !loaded.carries_listed_key(now);
        let may_land = write.may_still_land(contract, now)
            || (must_presume && loaded.expected_lost_at().is_some_and(|lost_at| now < lost_at));
        (self.lets_resend(write) || self.leaves_a_rest()) && !self.force && write.is_in_doubt() && may_land
    }

    /// Why it cannot stand, however long its giver waits.
    pub fn objection(&self, write: &Write, kind: Proof) -> Option<String> {
        let (id, attempts, state) = (&write.id, write.attempts.len(), write.state());
        let lets_resend = self.lets_resend(write);
        let seen = self.attempt.or(write.attempts_shown.filter(|_| lets_resend && !self.force));
        // A person may overrule a release, or a success that a read contradicted. Nobody overrules other evidence.
        let is_soft =
            |evidence: &Evidence| matches!(evidence.kind, Proof::Agent | Proof::Person) || write.anomalies.contradicted;
        let can_change = match state {
            State::InFlight | State::Unknown | State::Suspended => true,
            State::Waiting | State::Rejected | State::Undone => false,
            _ if kind == Proof::Agent => false,
            State::Applied => !(lets_resend || self.leaves_a_rest()) || write.applied.as_ref().is_some_and(is_soft),
            State::Partial | State::Failed => true,
            State::NotApplied => lets_resend || write.was_cleared() || (self.force && attempts > 0),
        };
        Some(if !can_change {
            format!("write {id} is `{state}`, and that verdict cannot change it")
        } else if self.items.is_some() && (write.items.is_empty() || self.outcome == Claim::NotApplied) {
            "`items` goes with the outcome `applied`, for a batch".to_owned()
        } else if self.leaves_a_rest() && !write.items.is_empty() {
            "`partly` needs `items`: the positions, from 0, of the items that applied".to_owned()
        } else if let Some(item) = self.items.iter().flatten().find(|item| **item >= write.items.len()) {
            format!("write {id} has no item {item}: its {} items count from 0", write.items.len())
        } else if let Some(seen) = seen.filter(|seen| *seen != attempts) {
            out_of_date(write, seen)
        } else {
            return None;
        })
    }
}

/// Why a decision cannot stand whose giver saw the write when it had `seen` attempts.
pub fn out_of_date(Write { id, attempts, .. }: &Write, seen: usize) -> String {
    let attempts = attempts.len();
    format!(
        "the verdict is about attempt {seen} of write {id}, but its last attempt is {attempts}; look again, then name attempt {attempts}"
    )
}
