//! Where one arrival of a call stands. It is in the ledger, so that any instance can take its next hook.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::ids::{ContractDigest, WriteId};
use crate::base::json;
use crate::base::spelling::is_default;
use crate::record::reply::StoredReply;
use crate::record::scan::Scan;
use crate::record::shape::Shape;

/// What a ticket is to its write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// The write is this call's.
    #[default]
    Own,
    /// The same call again.
    Replay,
    /// Another call, taken for a retry.
    Retry,
    /// The agent asked through the guard's tool.
    Check,
    /// Nobody is told the outcome: a person asked for a read-back, or a deferred call needs the write settled.
    Reconcile,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Arrived,
    Sending {
        number: u32,
        send_by: u64,
        ask: Option<String>,
    },
    Reading {
        number: u32,
        send_by: u64,
        scan: Box<Scan>,
    },
    /// The agent is making a read that the guard asked for.
    Observing {
        read: String,
        asked_at: u64,
    },
    Waiting {
        until: u64,
    },
    Replied(Box<StoredReply>),
    Finished {
        /// The agent was given the write's outcome.
        told: bool,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ticket {
    pub phase: Phase,
    /// Empty for a call that met no write.
    #[serde(default, skip_serializing_if = "is_default")]
    pub write: WriteId,
    /// Writes that it sent before it joined this one, whose results may still come.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_writes: Vec<WriteId>,
    pub at: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Role,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: CallOrigin,
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Progress,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_heard: Option<(u32, Option<u8>)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred: Option<Box<DeferredCall>>,
}

/// A call that is put aside while the guard recovers an earlier write that stands in its way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeferredCall {
    pub server: String,
    pub tool: String,
    pub args: String,
    /// Only what the guard reads, since the rest may hold credentials.
    pub context: String,
    #[serde(rename = "contract")]
    pub contract_digest: ContractDigest,
    /// The writes that have been recovered for it, the ticket's own last.
    pub recovered: Vec<WriteId>,
    /// That recovery is over, so the next hook takes the call in again.
    pub is_due: bool,
}

/// What the call brought with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallOrigin {
    pub scope: String,
    pub call_id: String,
    /// Names the call's record and its hold.
    #[serde(skip_serializing_if = "is_default")]
    pub record: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub hold: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<u64>,
    /// Kept only if an expression reads it.
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub key_arrives: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub prompts: bool,
    /// Its arguments are not quite the write's.
    #[serde(skip_serializing_if = "is_default")]
    pub differs: bool,
    /// It brings the key that the write's first caller chose.
    #[serde(skip_serializing_if = "is_default")]
    pub repeats_key: bool,
    /// The agent asked to wait, so nothing is sent for it.
    #[serde(skip_serializing_if = "is_default")]
    pub only_waits: bool,
    /// Kept until the call has finished.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Option<Rc<Shape>>,
}

/// What the call has done so far, which bounds what it may still do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    #[serde(skip_serializing_if = "is_default")]
    pub requests: u32,
    /// Its latest attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: Option<usize>,
    /// The host has that attempt's answer in hand.
    #[serde(skip_serializing_if = "is_default")]
    pub holds_answer: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub resends: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub missed_sends: u32,
    /// It has sent the write after a doubt was cleared.
    #[serde(skip_serializing_if = "is_default")]
    pub restarted: bool,
    /// The write has been in doubt while this call was with it.
    #[serde(skip_serializing_if = "is_default")]
    pub doubted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub patience_ends: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub read: Option<LastRead>,
    #[serde(skip_serializing_if = "is_default")]
    pub read_before: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub verified: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRead {
    pub asked_at: u64,
    pub attempts: usize,
    /// How many reads in a row the tool has failed to answer.
    pub failures: u32,
    /// It was complete, and would have shown the write had that landed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shows_absence: bool,
}

impl CallOrigin {
    pub fn context(&self) -> Value {
        let stored = self.context.as_deref().and_then(|context| json::parse_checked(context).ok());
        stored.unwrap_or_else(|| Value::Object(Default::default()))
    }
}
