//! How long a write stays open, and for how long a later call may be a retry of it.

use crate::record::attempt::Proof;
use crate::record::contract::Class;
use crate::record::index::{Indexed, OpenEntry, RetriedEntry};
use crate::record::loaded::LoadedWrite;
use crate::record::write::State;

pub const DAY_MS: u64 = 24 * 60 * 60 * 1000;

pub const DEFAULT_RETENTION_MS: u64 = 30 * DAY_MS;

impl LoadedWrite {
    /// Whether somebody still has to act on it or hear of it: it is not settled, or it is owed, or a caller has not
    /// been told its outcome.
    pub fn is_open(&self, now: u64) -> bool {
        let write = &self.write;
        !write.state().is_settled() || write.is_owed() || (!write.callers.is_empty() && now < self.untold_until())
    }

    /// What `list --open` shows.
    pub fn needs_attention(&self, now: u64) -> bool {
        self.is_open(now) || self.write.is_unverified()
    }

    /// Whether it is known to do harm when it is made twice.
    pub fn must_not_double(&self) -> bool {
        self.contract.class == Class::Write && (self.contract.adds || self.contract.declared)
    }

    /// It has been made, and a caller that has not heard so would do harm by making it again.
    pub fn must_be_told(&self) -> bool {
        let is_news = |kind| self.contract.class == Class::Write && matches!(kind, Proof::Person | Proof::ReadBack);
        self.write.replaced_by.is_some()
            || self.write.applied.as_ref().is_some_and(|applied| self.must_not_double() || is_news(applied.kind))
    }

    /// Whether a call of this scope can hear the outcome in the place of the write's own caller. One of a neighbouring
    /// conversation cannot, since that caller may still come back.
    pub fn is_told_through(&self, scope: &str) -> bool {
        self.write.scope == scope || self.contract.across_scopes
    }

    /// Until when a settled write stays open for a caller that has not heard its outcome.
    fn untold_until(&self) -> u64 {
        let LoadedWrite { write, contract, .. } = self;
        let kept_ms = if self.must_be_told() { contract.retention_ms.unwrap_or(DEFAULT_RETENTION_MS) } else { 0 };
        write.recent_until(contract).max(write.contact_at.saturating_add(kept_ms))
    }

    /// When it was settled, or else when it was last sent or answered. Calls that are held do not move this.
    fn last_event_at(&self) -> u64 {
        let last = self.write.attempts.last().filter(|_| !self.write.state().is_settled());
        last.map_or(self.write.contact_at, |last| last.ended_at.unwrap_or(last.sent_at))
    }

    /// Whether it is within `repeat_window` of that, when a retry is likeliest.
    pub fn is_fresh(&self, now: u64) -> bool {
        now < self.last_event_at().saturating_add(self.contract.repeat_window_ms)
    }

    /// Until when an equal call is taken for its retry, and a similar one is held.
    pub fn retried_until(&self) -> u64 {
        let until_settled = self.contract.in_flight_ms.unwrap_or(0).saturating_add(self.contract.repeat_window_ms);
        self.last_event_at().saturating_add(DAY_MS.max(until_settled))
    }

    /// From when a call may be this write in other words. An owed write waits for just such a call.
    pub fn retried_from(&self) -> Option<u64> {
        if self.write.is_owed() { Some(0) } else { self.write.abandoned_from(&self.contract) }
    }

    /// Its caller has not been seen to leave. It may have died with its host, or the tool may simply be slow.
    pub fn may_be_slow(&self) -> bool {
        self.write.state() != State::Unknown && self.retried_from() != Some(0)
    }

    /// Whether a call that arrives now may be this write in other words.
    pub fn may_be_retried(&self, now: u64) -> bool {
        self.is_open(now) && self.retried_from().is_some_and(|from| from <= now) && now < self.retried_until()
    }

    /// The value of `Write::held_at` that makes release 0.1.0 hold look-alikes until `retried_until`. It is given only
    /// for a write that has been abandoned and would do harm if it were made again.
    pub fn held_at_for_earlier_release(&self) -> Option<u64> {
        let LoadedWrite { write, contract, .. } = self;
        let matters = if write.state().is_settled() { self.must_be_told() } else { self.must_not_double() };
        (matters && write.abandoned_from(contract) == Some(0))
            .then(|| self.retried_until().saturating_sub(contract.repeat_window_ms))
    }

    /// The index rows that it should have at this instant.
    pub fn indexed(&self, now: u64) -> Indexed {
        let write = &self.write;
        let from = self.retried_from().filter(|_| self.is_open(now));
        let open = self.needs_attention(now).then(|| OpenEntry {
            from,
            until: (from == Some(0)).then(|| self.retried_until()),
            unsettled: Some(write.state()).filter(|state| !state.is_settled()),
            filed: write.filed.is_some(),
            of: None,
        });
        let flagged = write.has_anomalies()
            || write.was_released_by_agent()
            || write.is_presumed()
            || write.is_owed()
            || write.is_partly_applied();
        let retried = from.filter(|_| now < self.retried_until()).and_then(|from| self.retried_entry(from));
        Indexed { state: write.state(), open, retried, flagged }
    }

    /// Its row in `ledger::retried`, if it needs one. An idempotent write, or one that was simply refused, holds no
    /// call.
    fn retried_entry(&self, from: u64) -> Option<RetriedEntry> {
        let LoadedWrite { write, contract, .. } = self;
        let is_plain_failure = matches!(write.state(), State::NotApplied | State::Failed) && !write.is_owed();
        if contract.class != Class::Write || is_plain_failure || (self.may_be_slow() && !self.must_not_double()) {
            return None;
        }
        // Early by the skew, so that a host whose clock is behind finds it too.
        let sent_at = write.attempts.last()?.sent_at.saturating_sub(contract.clock_skew_ms);
        Some(RetriedEntry { from: from.max(sent_at) })
    }
}
