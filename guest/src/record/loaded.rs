//! A write together with its contract, and the instants that follow from the two.

use std::rc::Rc;

use serde_json::Value;

use crate::record::attempt::{Attempt, AttemptStatus, Proof};
use crate::record::contract::Contract;
use crate::record::index::OpenEntry;
use crate::record::write::{State, Write};

pub struct LoadedWrite {
    pub write: Write,
    pub contract: Rc<Contract>,
    /// How the ledger has it indexed. Nothing for a write that is not stored yet.
    pub stored: Option<Indexed>,
    /// Its arguments, once something has asked the ledger for them.
    pub args_text: Option<Rc<str>>,
    pub args: Option<Rc<Value>>,
}

#[derive(Clone, PartialEq)]
pub struct Indexed {
    pub state: State,
    pub open: Option<OpenEntry>,
    pub flagged: bool,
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

    pub fn is_open(&self, now: u64) -> bool {
        self.write.is_open(&self.contract, now)
    }

    /// What `list --open` shows.
    pub fn needs_attention(&self, now: u64) -> bool {
        self.is_open(now) || self.write.is_unverified()
    }

    pub fn indexed(&self, now: u64) -> Indexed {
        let LoadedWrite { write, contract, .. } = self;
        let open = self.needs_attention(now).then(|| {
            let from = write.abandoned_from(contract).filter(|_| self.is_open(now));
            let until = (from == Some(0)).then(|| write.recent_until(contract));
            OpenEntry { from, until, unsettled: Some(write.state()).filter(|state| !state.is_settled()) }
        });
        Indexed { state: write.state(), open, flagged: write.has_anomalies() || write.was_released_by_agent() }
    }

    /// The instant after which a read that finds nothing proves that no doubtful attempt happened.
    pub fn absence_provable_after(&self) -> Option<u64> {
        let lag = self.contract.read_back.as_ref()?.lag_ms?;
        Some(self.write.lands_by(&self.contract)?.saturating_add(lag))
    }

    /// The instant from which a read shows all that an applied write left behind. Unless the reader's ticket is the
    /// one that heard the answer, it may be on another clock.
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

    /// Whether the service would take an attempt that leaves by `send_by` for the same write as the doubtful ones.
    pub fn key_covers(&self, send_by: u64, send_is_bounded: bool) -> bool {
        let LoadedWrite { write, contract, .. } = self;
        let Some((key, first)) = contract.key.as_ref().zip(write.under_key().first()) else { return false };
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
            && send_by.saturating_add(in_flight).saturating_add(contract.clock_skew_ms)
                < first.sent_at.saturating_add(life)
    }
}
