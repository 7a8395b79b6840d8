//! What can go wrong with a request, and which request it goes wrong for.

use fastrand::Rng;

use crate::catalog::{Delay, HOUR, Kind, SECOND, Write};
use crate::gate::FaultSide;
use crate::names::named;

named! {
    /// What goes wrong in an episode.
    Fault, "fault" {
        /// The control.
        None = "none",
        RequestLost = "request-lost",
        AnswerLost = "answer-lost",
        LateCommit = "late-commit",
        HeavyTail = "heavy-tail",
        ErrorBeforeCommit = "500-before-commit",
        ErrorAfterCommit = "500-after-commit",
        HalfBatch = "half-batch",
        Redelivery = "redelivery",
        Unavailable = "503",
        RateLimit = "rate-limit",
        Outage = "outage",
        ChangedShape = "changed-shape",
        HostCrash = "host-crash",
        Twin = "twin",
        KeyExpiry = "key-expiry",
        AuthorizationExpiry = "authorization-expiry",
    }
}

impl Fault {
    /// A fault never makes the services' documentation false.
    pub(crate) fn can_strike(self, write: &Write, delay: Delay) -> bool {
        match self {
            Self::HalfBatch => write.kind == Kind::Batch,
            Self::HeavyTail => delay == Delay::Unbounded,
            _ => true,
        }
    }

    /// It happens to the agent's host, so a server cannot bring it about.
    pub(crate) fn strikes_host(self) -> bool {
        matches!(self, Self::HostCrash | Self::Twin | Self::KeyExpiry)
    }

    /// Only a service can stop half way through a batch, and the agent's host is not behind the gate.
    pub(crate) fn can_happen(self, side: FaultSide) -> bool {
        match side {
            FaultSide::BeforeGate => self != Self::HalfBatch,
            FaultSide::BehindGate => !self.strikes_host(),
        }
    }

    /// It lasts for the rest of the task, so nothing could be mixed with it.
    pub(crate) fn is_lasting(self) -> bool {
        matches!(self, Self::Outage | Self::KeyExpiry | Self::AuthorizationExpiry)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plan {
    /// One fault, for the request to `tool` that follows `skip` others.
    Once { fault: Fault, tool: &'static str, skip: usize },
    /// Each write request, resends included, meets some fault with this chance.
    Mix { percent: u8 },
}

impl Plan {
    pub fn draw(self, write: &Write, earlier_to_tool: usize, delay: Delay, rng: &mut Rng) -> Fault {
        match self {
            Self::Once { fault, tool, skip } if tool == write.tool && skip == earlier_to_tool => fault,
            Self::Mix { percent } if rng.u8(..100) < percent => {
                let fits =
                    |fault: &Fault| *fault != Fault::None && !fault.is_lasting() && fault.can_strike(write, delay);
                rng.choice(Fault::ALL.iter().copied().filter(fits).collect::<Vec<_>>()).unwrap_or(Fault::None)
            }
            _ => Fault::None,
        }
    }
}

/// From 40 seconds to two hours, with a chance of lasting longer than t that falls as 1/√t.
pub fn heavy_tail_ms(rng: &mut Rng) -> u64 {
    // Whole numbers, so that every machine draws the same delay.
    let thousandths = rng.u64(1..=1000);
    (40 * SECOND * 1_000_000 / (thousandths * thousandths)).min(2 * HOUR)
}

/// A generator for one part of a run, so that leaving other parts out does not change it.
pub fn rng_for(seed: u64, part: usize) -> Rng {
    Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(!(part as u64)).u64(..))
}
