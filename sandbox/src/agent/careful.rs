//! What the careful agent does about an answer that leaves doubt. It goes by the tools' descriptions alone.

use std::ops::ControlFlow::{self, Break};

use super::{Desk, Seen, Stop, Work};
use crate::catalog::{Delay, IN_FLIGHT_MS, KEY_TTL_MS, Kind, MINUTE, SECOND};

/// How long it gives a request to land, where the service promises nothing.
const PATIENCE_MS: u64 = 5 * MINUTE;
const BETWEEN_READS_MS: u64 = 30 * SECOND;

/// A request that may have taken effect.
pub struct Doubt {
    sent_at: u64,
    lands_by: u64,
}

impl<D: Desk> Work<'_, D> {
    pub(super) fn doubt_after(&self, seen: &Seen, sent_at: u64) -> Doubt {
        let lands_by = match (seen.status, self.delay) {
            // A service that answers with a 500 has finished with the request, whatever it did.
            (Some(_), _) => self.desk.now(),
            (None, Delay::Bounded) => sent_at + IN_FLIGHT_MS,
            (None, Delay::Unbounded) => sent_at + PATIENCE_MS,
        };
        Doubt { sent_at, lands_by }
    }

    pub(super) fn can_repeat_safely(&self, doubt: &Doubt) -> bool {
        let write = self.step.write;
        let has_live_key = write.takes_key(self.contract) && self.desk.now() < doubt.sent_at + KEY_TTL_MS;
        has_live_key || matches!(write.kind, Kind::Set { .. })
    }

    /// Reads until the write shows, or until it would have. Gives the records that are still to be sent.
    pub(super) async fn wait_and_look(&self, doubt: &Doubt) -> ControlFlow<Stop, Vec<usize>> {
        let Some(read) = &self.step.write.read else { return Break(None) };
        let shows_by = doubt.lands_by + read.lag_ms;
        loop {
            let is_last = self.desk.now() >= shows_by;
            match self.look().await {
                Some(found) if is_last || found.missing.is_empty() => return found.still_missing(),
                None if is_last => return Break(None),
                _ => self.desk.sleep_until(shows_by.min(self.desk.now() + BETWEEN_READS_MS)).await,
            }
        }
    }
}
