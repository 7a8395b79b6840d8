//! One request that was sent for a write, and the evidence of what it did.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::spelling::{is_default, spell};
use crate::record::wire::WireFacts;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub ticket: String,
    pub number: u32,
    pub sent_at: u64,
    /// The request had left by this instant, if it left at all. A host that runs tools must keep to the step's
    /// `send_by`. For any other host this stays empty until the attempt's answer, or its silence, is reported.
    pub left_by: Option<u64>,
    /// Which of the write's keys it carried, as a `WriteKey::generation`. It is empty unless the key is known to reach
    /// the service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<u32>,
    /// The elements of a batch that it held, in order, if not all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Option<Vec<usize>>,
    pub license: License,
    #[serde(rename = "end")]
    pub status: AttemptStatus,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<u64>,
    /// Its final answer has come, so no other can.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answered: bool,
    /// It ended in the service's own error, which the service may give again to every request under the same key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erred: bool,
    /// The start of its error, or why it was silent. For people only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer: Option<String>,
    /// What showed, later, that it did not happen. An attempt that has this is *cleared*: it is not in doubt, whatever
    /// its status says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared: Option<Evidence>,
    /// Its answer leaves open whether it happened, but shows that it is no longer on its way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_ended: bool,
    /// The guard doubts its answer, and a program is handed that answer all the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub as_is: bool,
    /// It was refused for a reason that passes, such as a rate limit, so a replay is sent and not given that error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_pass: bool,
    /// Its success broke the tool's `outputSchema`, so the client showed the agent an error in its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_discarded: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wire: WireFacts,
}

/// Why an attempt was allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum License {
    /// No earlier attempt was in doubt.
    NoDoubt,
    SameKey,
    Conditional,
    Idempotent,
    /// It goes only if the harness's user says that the earlier attempts did not happen.
    Prompt,
}

impl fmt::Display for License {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        spell(self, out)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AttemptStatus {
    /// It has been handed to the host, and nothing has been heard of it.
    Out,
    /// The tool has accepted it and not finished, as when it gives a task handle.
    Pending,
    /// The tool stopped to ask for input.
    Suspended,
    Unknown,
    Applied,
    NotSent,
    /// The answer proves that nothing happened.
    NotApplied,
    /// The answer is an error that lets a retry go, although it does not prove that nothing happened.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub kind: Proof,
    pub at: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Option<String>,
    /// Nobody said so: the agent retried after `presume_lost_after`, and a read did not show the write. Its kind is
    /// `Agent`, so that a guard which does not know this member still keeps it out of a complete certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub presumed: bool,
    /// The agent saw only a part of a write that has no `items`, so the guard cannot send the rest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partly: bool,
    /// The service said so of its own accord. Its kind is `ReadBack`, which an earlier release trusts as much.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: bool,
}

/// Evidence as hosts and the log see it.
#[derive(Serialize)]
pub struct ShownEvidence {
    pub kind: &'static str,
    at: u64,
    #[serde(skip_serializing_if = "is_default")]
    by: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    presumed: bool,
    #[serde(skip_serializing_if = "is_default")]
    partly: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Proof {
    Answer,
    NeverSent,
    ReadBack,
    Person,
    Agent,
}

impl Evidence {
    pub fn new(kind: Proof, at: u64) -> Evidence {
        Evidence { kind, at, by: None, note: None, presumed: false, partly: false, service: false }
    }

    pub fn shown(self) -> ShownEvidence {
        let Evidence { kind, at, by, note, presumed, partly, service } = self;
        let kind = match kind {
            _ if service => "service",
            Proof::Answer => "answer",
            Proof::NeverSent => "never-sent",
            Proof::ReadBack => "read-back",
            Proof::Person => "person",
            Proof::Agent => "agent",
        };
        ShownEvidence { kind, at, by, note, presumed, partly }
    }

    pub fn presumption(at: u64) -> Evidence {
        Evidence { presumed: true, ..Evidence::new(Proof::Agent, at) }
    }
}

impl Attempt {
    pub fn is_doubtful(&self) -> bool {
        self.cleared.is_none()
            && matches!(self.status, AttemptStatus::Out | AttemptStatus::Pending | AttemptStatus::Unknown)
    }

    /// Whether it is in doubt only because it has not ended yet, as opposed to having timed out or erred.
    pub fn is_running(&self) -> bool {
        self.is_doubtful() && self.status != AttemptStatus::Unknown
    }

    /// The request had left by then, as far as the guard can tell.
    pub fn left_at(&self) -> u64 {
        self.left_by.into_iter().chain(self.ended_at).min().unwrap_or(self.sent_at)
    }

    /// Whether it carried this element of the batch.
    pub fn holds(&self, item: usize) -> bool {
        self.items.as_ref().is_none_or(|items| items.binary_search(&item).is_ok())
    }
}
