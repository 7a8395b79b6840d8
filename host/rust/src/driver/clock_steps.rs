//! Notices when the guard's clock is stepped forward, which makes every write in flight look older than it is.
//!
//! The guard still gets the stepped time, since that is what other processes and the services go by. But for a while
//! its read-backs are reported as lossy, so they can show that a write happened and cannot prove that it did not.

use std::sync::Mutex;
use std::time::Duration;

use crate::{Guard, lock};

/// Half of the default `clock_skew`, which covers smaller steps.
const TOLERANCE_MS: i128 = 500;
/// A host does not know a contract's `in_flight`. This is twice the longest that a service may publish.
const DISTRUST: Duration = Duration::from_secs(600);

/// All guards of one builder share this, so a reload forgets no step.
#[derive(Default)]
pub(crate) struct ClockSteps(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// The most by which the clock can have been ahead of the runtime's elapsed time, at the last look.
    lead_ms: Option<i128>,
    last_step: Option<Step>,
}

/// When a step was noticed, in the runtime's elapsed time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Step(Duration);

impl Guard {
    /// Looks at the clock, and gives its latest step if that was recent.
    pub(crate) fn recent_clock_step(&self) -> Option<Step> {
        let mut seen = lock(&self.clock_steps().0);
        // The thread may be paused between two readings, so the guard's clock is read between two of the other.
        let (before, now, after) = (self.runtime().elapsed()?, self.now(), self.runtime().elapsed()?);
        let lead_ms = |elapsed: Duration| i128::from(now) - elapsed.as_millis() as i128;
        if seen.lead_ms.replace(lead_ms(before)).is_some_and(|earlier| lead_ms(after) > earlier + TOLERANCE_MS) {
            seen.last_step = Some(Step(after));
        }
        seen.last_step.filter(|Step(at)| after.saturating_sub(*at) < DISTRUST)
    }
}
