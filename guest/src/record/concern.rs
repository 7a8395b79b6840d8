//! What a person may have to do about a write, and from when.

use serde::Serialize;

use crate::record::contract::{Class, Release};
use crate::record::loaded::LoadedWrite;
use crate::record::write::State;

/// The time that the background gets for its reads, once the write should be in sight.
const READING_MS: u64 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Concern {
    Unknown,
    Approval,
    Owed,
    Partial,
    Duplicated,
    Contradicted,
    Unverified,
    Presumed,
}

impl Concern {
    pub fn of(loaded: &LoadedWrite, now: u64) -> Option<Concern> {
        let write = &loaded.write;
        Some(match write.shown_state(&loaded.contract, now) {
            State::Unknown => Concern::Unknown,
            State::Waiting if write.approval.as_ref().is_some_and(|it| it.answer.is_none()) => Concern::Approval,
            _ if write.has_unseen_anomalies() && write.anomalies.contradicted => Concern::Contradicted,
            _ if write.has_unseen_anomalies() => Concern::Duplicated,
            State::Partial => Concern::Partial,
            _ if write.is_owed() => Concern::Owed,
            _ if write.is_unverified() => Concern::Unverified,
            _ if write.is_presumed() => Concern::Presumed,
            _ => return None,
        })
    }
}

/// The instant from which neither the guard nor the agent was expected to settle it, once that has come.
pub fn needs_person_since(loaded: &LoadedWrite, now: u64) -> Option<u64> {
    let LoadedWrite { write, contract, .. } = loaded;
    let last_at = write.attempts.last().map_or(write.created_at, |last| last.ended_at.unwrap_or(last.sent_at));
    let since = match Concern::of(loaded, now)? {
        // The same call settles it, and does no harm.
        Concern::Unknown if contract.class == Class::Idempotent => return None,
        Concern::Unknown => {
            let is_running = write.doubtful().any(|attempt| attempt.is_running());
            let left_at = last_at.saturating_add(if is_running { contract.max_wait_ms } else { 0 });
            let shown_at = loaded.absence_provable_after().max(loaded.visible_at()).unwrap_or(0).max(left_at);
            let read_by = contract.read_back.as_ref().map(|_| shown_at.saturating_add(READING_MS));
            let released_by = loaded.expected_lost_at().filter(|_| contract.release == Release::Agent);
            read_by.max(released_by).max(loaded.absence_presumable_at()).unwrap_or(0).max(left_at)
        }
        Concern::Approval => last_at,
        Concern::Duplicated | Concern::Contradicted => return Some(write.anomaly_at.unwrap_or(write.contact_at)),
        // Its agent gets the time of a retry to make it.
        Concern::Owed | Concern::Partial => {
            write.evidence().map_or(0, |it| it.at).max(last_at).saturating_add(contract.repeat_window_ms)
        }
        Concern::Unverified => loaded.verifiable_at("")?.saturating_add(READING_MS),
        Concern::Presumed => loaded.watched_until().saturating_add(READING_MS),
    };
    (since <= now).then_some(since)
}
