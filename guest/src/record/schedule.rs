//! When the background reads a write back. Each pause is as long as the wait so far.

use serde::{Deserialize, Serialize};

use crate::base::spelling::is_default;
use crate::record::attempt::{AttemptStatus, Proof};
use crate::record::contract::Class;
use crate::record::loaded::LoadedWrite;
use crate::record::write::CallerStatus;

pub const FIRST_PAUSE_MS: u64 = 2000;

const HOUR_MS: u64 = 60 * 60 * 1000;

/// A write that a day of reads has not settled is left to a person.
const DOUBT_MS: u64 = 24 * HOUR_MS;

/// How long a resend is watched for a late duplicate. Later, an equal record is more likely somebody else's work.
const WATCH_MS: u64 = HOUR_MS;

/// An earlier release drops this. The reads then start again, which does no harm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    /// The instant in the name of its row in `ledger::due`.
    #[serde(skip_serializing_if = "is_default")]
    pub due_at: Option<u64>,
    /// When the latest background read that came to an end began.
    #[serde(skip_serializing_if = "is_default")]
    pub read_at: Option<u64>,
    /// A host is reading it, and no other does before this instant.
    #[serde(skip_serializing_if = "is_default")]
    pub claimed_until: Option<u64>,
    /// It was sent again with no proof. This stays set although an early read has borne the presumption out.
    #[serde(skip_serializing_if = "is_default")]
    pub watches: bool,
}

impl LoadedWrite {
    /// Whether it is anything but one attempt that is in flight for its caller, or that the tool answered with a
    /// success. Only such a write is worth more rows.
    pub fn is_out_of_the_ordinary(&self, now: u64) -> bool {
        let LoadedWrite { write, contract, .. } = self;
        let [only] = write.attempts.as_slice() else { return !write.attempts.is_empty() };
        let is_left = match write.gated {
            true => now > only.sent_at.saturating_add(contract.timeout_ms.unwrap_or(0)) && only.is_running(),
            false => write.abandoned_from(contract).is_some_and(|from| from <= now),
        };
        !matches!(only.status, AttemptStatus::Out | AttemptStatus::Applied)
            || is_left
            // A caller may use its key for several writes, and an event must not be taken for the wrong one's.
            || write.key.from_caller
            || only.cleared.is_some()
            || write.replaces.is_some()
            || write.applied.as_ref().is_some_and(|applied| applied.kind != Proof::Answer)
            || (write.unverified && write.callers.is_empty())
    }

    /// When the watch for a late duplicate ends.
    pub fn watched_until(&self) -> u64 {
        self.write.attempts.last().map_or(0, |last| last.sent_at).saturating_add(WATCH_MS)
    }

    /// When a read could next show something, whoever may be waiting for the write.
    pub fn worth_reading_at(&self) -> Option<u64> {
        let LoadedWrite { write, contract, .. } = self;
        let (read_back, last) = contract.read_back.as_ref().zip(write.attempts.last())?;
        let from = last.ended_at.unwrap_or(last.sent_at);
        let day_after = from.saturating_add(DOUBT_MS);
        let (decisive_at, until) = match &write.applied {
            _ if write.is_erased() || write.undone_by.is_some() || write.is_partly_applied() => return None,
            None if write.is_in_doubt() => {
                let proof_at = self.absence_provable_after().map(|after| after.saturating_add(1));
                (proof_at, day_after.max(proof_at.unwrap_or(0)))
            }
            Some(_) if write.unverified => (self.verifiable_at(""), day_after),
            Some(applied) if applied.kind == Proof::Agent => (None, day_after),
            Some(_) if write.schedule.watches && contract.class == Class::Write && write.anomalies.duplicates == 0 => {
                (None, self.watched_until())
            }
            _ => return None,
        };
        // The background has no call's context, and without it such a read might look in the wrong place.
        let optional = [&read_back.args, &read_back.complete, &read_back.next, &read_back.made_at, &read_back.is_ours];
        if optional.into_iter().flatten().chain([&read_back.matches]).any(|expr| expr.uses("context")) {
            return None;
        }
        let read_at = write.schedule.read_at.unwrap_or(0).max(from);
        let next = read_at.saturating_add((read_at - from).clamp(FIRST_PAUSE_MS, HOUR_MS)).min(until);
        match decisive_at.filter(|at| *at > read_at) {
            // No earlier read could verify it.
            Some(at) if write.applied.is_some() => Some(at),
            _ if write.schedule.read_at >= Some(until) => None,
            at => Some(next.min(at.unwrap_or(u64::MAX))),
        }
    }

    /// When the background is to read it.
    pub fn due_at(&self) -> Option<u64> {
        let LoadedWrite { write, contract, .. } = self;
        let at = self.worth_reading_at()?.max(write.schedule.claimed_until.unwrap_or(0));
        let is_awaited = write.callers.iter().any(|caller| caller.status != CallerStatus::Gone)
            || (write.gated && write.doubtful().any(|attempt| attempt.is_running()));
        // A caller that still waits looks like one whose host has died. So it gets all the time that it may take, and
        // with no timeout it gets far more before a read that would cut its request off.
        let fences = write.is_in_doubt() && contract.read_back.as_ref().is_some_and(|read_back| read_back.fences);
        let is_accepted = write.doubtful().any(|attempt| attempt.status == AttemptStatus::Pending);
        let request_ms = contract.timeout_ms.filter(|_| !is_accepted).unwrap_or(if fences { HOUR_MS } else { 0 });
        let left_alone_until = write.contact_at.saturating_add(request_ms).saturating_add(contract.max_wait_ms);
        Some(if is_awaited { at.max(left_alone_until.saturating_add(contract.clock_skew_ms)) } else { at })
    }
}
