//! A write together with its contract, and the instants that follow from the two.

use std::rc::Rc;

use serde_json::Value;

use crate::record::attempt::{Attempt, AttemptStatus, Proof};
use crate::record::contract::{Contract, KeyPlace, Release};
use crate::record::index::Indexed;
use crate::record::write::{State, Write};

/// Half of the day for which most services keep a key.
const UNSTATED_KEY_LIFE_MS: u64 = 12 * 60 * 60 * 1000;

pub struct LoadedWrite {
    pub write: Write,
    pub contract: Rc<Contract>,
    /// How the ledger has it indexed. Nothing for a write that is not stored yet.
    pub stored: Option<Indexed>,
    /// Its arguments, once something has asked the ledger for them.
    pub args_text: Option<Rc<str>>,
    pub args: Option<Rc<Value>>,
}

impl LoadedWrite {
    pub fn unsaved(write: Write, contract: Rc<Contract>, args_text: &str, args: Rc<Value>) -> LoadedWrite {
        LoadedWrite { write, contract, stored: None, args_text: Some(args_text.into()), args: Some(args) }
    }

    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    /// Its state when this hook began.
    pub fn stored_state(&self) -> Option<State> {
        self.stored.as_ref().map(|stored| stored.state)
    }

    /// The instant after which a read that finds nothing proves that no doubtful attempt happened.
    pub fn absence_provable_after(&self) -> Option<u64> {
        let lag = self.contract.read_back.as_ref()?.lag_ms?;
        Some(self.write.lands_by(&self.contract)?.saturating_add(lag))
    }

    /// The instant at which `presume_lost_after` has run out for every attempt in doubt, if the contract sets it. An
    /// attempt that `is_over` cannot be on its way any more, so its end counts and no period is added.
    fn presumed_lost_at(&self, is_over: impl Fn(&Attempt) -> bool) -> Option<u64> {
        let patience_ms = self.contract.presume_lost_after_ms?;
        let lost_at = |attempt: &Attempt| match attempt.ended_at {
            Some(ended_at) if is_over(attempt) => ended_at,
            _ => attempt.left_at().saturating_add(patience_ms),
        };
        self.write.doubtful().map(lost_at).max()
    }

    /// The instant from which it is not expected to land any more, by `in_flight` or else by presumption.
    pub fn expected_lost_at(&self) -> Option<u64> {
        let by_contract = self.write.lands_by(&self.contract).map(|lands_by| lands_by.saturating_add(1));
        by_contract.or_else(|| self.presumed_lost_at(|attempt| attempt.has_ended))
    }

    /// The instant from which waiting longer would change nothing: a read proves absence, or lets the guard presume
    /// it, or the agent may take the write for lost.
    pub fn settles_at(&self) -> Option<u64> {
        let proof_at = self.absence_provable_after().map(|after| after.saturating_add(1));
        proof_at.into_iter().chain(self.absence_presumable_at()).min().or_else(|| self.expected_lost_at())
    }

    /// The instant from which a read that finds nothing lets a retry go on a presumption. A task that the tool has
    /// accepted is not lost, however long it takes.
    pub fn absence_presumable_at(&self) -> Option<u64> {
        let lag = self.contract.read_back.as_ref()?.lag_ms;
        let is_accepted = self.write.doubtful().any(|attempt| attempt.status == AttemptStatus::Pending);
        // A presumption sends with no person's word, which `release = "person"` forbids. The exception is a declared
        // tool, since it has a `presume_lost_after` only if its policy chose one.
        let is_allowed = self.contract.declared || self.contract.release == Release::Agent;
        let lost_at = self.presumed_lost_at(|attempt| attempt.has_ended && lag.is_some());
        let lost_at = lost_at.filter(|_| is_allowed && !is_accepted)?;
        // The host that reads may have another clock than the one that saw the attempt end.
        let shows_after = lag.map_or(0, |lag| lag.saturating_add(self.contract.clock_skew_ms));
        let lands_by = self.write.lands_by(&self.contract).unwrap_or(0).saturating_add(lag.unwrap_or(0));
        Some(lost_at.saturating_add(shows_after).max(lands_by))
    }

    /// Whether every attempt in doubt carried its key in an argument that the tool's schema lists, and so lately that
    /// a service which honours keys still knows it.
    pub fn carries_listed_key(&self, now: u64) -> bool {
        let Write { key, .. } = &self.write;
        matches!(key.place, Some(KeyPlace::Arg(_)))
            && self.write.doubtful().all(|attempt| attempt.key == Some(key.generation))
            && !self.key_is_spent()
            && self.key_used_since().is_some_and(|since| now < since.saturating_add(UNSTATED_KEY_LIFE_MS))
    }

    /// When the service may first have seen its key.
    pub fn key_used_since(&self) -> Option<u64> {
        self.write.key.used_since.or(self.write.under_key().first().map(|first| first.sent_at))
    }

    /// Whether the service would answer its key with an error that it has cached, or refuse it because a read has
    /// fenced it.
    fn key_is_spent(&self) -> bool {
        let LoadedWrite { write, contract, .. } = self;
        let caches_errors = contract.key.as_ref().is_some_and(|key| key.caches_errors);
        let fences = contract.read_back.as_ref().is_some_and(|read_back| read_back.fences);
        let was_read = |attempt: &Attempt| attempt.cleared.as_ref().is_some_and(|by| by.kind == Proof::ReadBack);
        write.under_key().iter().any(|attempt| (caches_errors && attempt.erred) || (fences && was_read(attempt)))
    }

    /// Whether the next attempt should carry a new key, because the old one is spent or went with other items.
    /// A key of the guard's own is also replaced once it has expired.
    pub fn needs_new_key(&self, now: u64) -> bool {
        let LoadedWrite { write, contract, .. } = self;
        let Some((since, last)) = self.key_used_since().zip(write.under_key().last()) else { return false };
        let spec = contract.key.as_ref();
        let has_expired = spec.and_then(|key| key.ttl_ms).is_some_and(|ttl| now > since.saturating_add(ttl));
        self.key_is_spent() || last.items != write.missing_items() || (has_expired && !write.key.from_caller)
    }

    /// The instant from which a read shows all that an applied write left behind. `reader` is the ticket that would
    /// read. Unless it heard the success itself, its clock may differ, so the skew is added to the lag.
    pub fn verifiable_at(&self, reader: &str) -> Option<u64> {
        let applied = self.write.applied.as_ref()?;
        let heard_it = self
            .write
            .attempts
            .iter()
            .any(|attempt| attempt.status == AttemptStatus::Applied && attempt.ticket == reader);
        let skew = if heard_it { 0 } else { self.contract.clock_skew_ms };
        let lag = self.contract.read_back.as_ref()?.lag_ms.filter(|_| applied.kind == Proof::Answer);
        Some(applied.at.saturating_add(lag.map_or(0, |lag| lag.saturating_add(skew))))
    }

    /// The instant by which a read shows a write that committed before its last attempt ended.
    pub fn visible_at(&self) -> Option<u64> {
        let ended_at = self.write.doubtful().map(|attempt| attempt.ended_at.unwrap_or(attempt.sent_at)).max()?;
        Some(ended_at.saturating_add(self.contract.read_back.as_ref()?.lag_ms?))
    }

    /// Whether the key makes a resend that leaves by `send_by` safe: every attempt in doubt carried this key, and the
    /// service will still know it when the resend lands. `send_is_bounded` says that the host keeps to `send_by`.
    /// Without that, or without `in_flight`, nothing bounds the landing, so only half of the key's lifetime is trusted.
    pub fn key_covers(&self, send_by: u64, send_is_bounded: bool) -> bool {
        let LoadedWrite { write, contract, .. } = self;
        let Some((key, since)) = contract.key.as_ref().zip(self.key_used_since()) else { return false };
        let Some(ttl) = key.ttl_ms else { return false };
        let is_cached_error =
            |attempt: &Attempt| key.caches_errors && attempt.erred && attempt.status == AttemptStatus::Unknown;
        let (in_flight, life) = match contract.in_flight_ms.filter(|_| send_is_bounded) {
            Some(in_flight) => (in_flight, ttl),
            None => (contract.in_flight_ms.unwrap_or(0), ttl / 2),
        };
        (contract.atomic || key.resumes)
            && write.doubtful().all(|attempt| attempt.key == Some(write.key.generation))
            && !write.under_key().iter().any(is_cached_error)
            && send_by.saturating_add(in_flight).saturating_add(contract.clock_skew_ms) < since.saturating_add(life)
    }
}
