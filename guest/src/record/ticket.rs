//! Where one arrival of a call stands. It is in the ledger, so that any instance can take its next hook.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::ids::{ContractDigest, WriteId};
use crate::base::json;
use crate::base::spelling::is_default;
use crate::record::contract::ReadBack;
use crate::record::lesson::Round;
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
    /// The agent called the guard's tool, with the action `check` or `wait`. At a gate, it is a lookup.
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
    /// The `Response::signature` of what the host last reported, by which a repeated hook is recognised.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_heard: Option<(u32, Option<u8>)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred: Option<Box<DeferredCall>>,
    /// The ticket is that of a `learn` command. Its `Sending` phase is then a read, and it has no `write`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<Box<Round>>,
    /// For this ticket alone, it takes the place of the read-back in the write's contract.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corrected: Option<Box<ReadBack>>,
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
    /// The writes that the guard has tried to settle for it. The last is the one that the ticket is about.
    pub recovered: Vec<WriteId>,
    /// The recovery of that last write is over, so the next hook takes the call in again.
    pub is_due: bool,
}

/// What the call brought with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallOrigin {
    pub scope: String,
    pub call_id: String,
    /// The name of the call's `CallRecord`.
    #[serde(skip_serializing_if = "is_default")]
    pub record: Option<String>,
    /// The id to confirm, if the call was taken for a retry and was meant as a second action.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<u64>,
    /// The members of the call's context that an expression reads, as JSON.
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<String>,
    /// The write's key is known to reach the service if this call sends it.
    #[serde(skip_serializing_if = "is_default")]
    pub key_arrives: bool,
    /// The tool runs inside the host, which says by the `witness` command what became of a header key.
    #[serde(skip_serializing_if = "is_default")]
    pub witnessed: bool,
    /// The harness can ask its user before it runs the call.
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
    /// It is a lookup at a gate, which closes the key if nothing has been done under it.
    #[serde(skip_serializing_if = "is_default")]
    pub fences: bool,
    /// It is a `sweep`, whose ticket is dropped when it finishes.
    #[serde(skip_serializing_if = "is_default")]
    pub sweeps: bool,
    /// The `after` that the `sweep` was given, and hands back.
    #[serde(skip_serializing_if = "is_default")]
    pub sweep_after: Option<String>,
    /// If its write succeeds, the host is asked to learn from it.
    #[serde(skip_serializing_if = "is_default")]
    pub may_teach: bool,
    /// It named the time to wait, as it does for a read that lags, so only an outcome ends the wait sooner.
    #[serde(skip_serializing_if = "is_default")]
    pub waits_in_full: bool,
    /// What the tool's `outputSchema` demands of a success. It is kept until the call has finished.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Option<Rc<Shape>>,
}

/// What the call has done so far, which bounds what it may still do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    #[serde(skip_serializing_if = "is_default")]
    pub requests: u32,
    /// The index of its latest attempt in `Write::attempts`.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: Option<usize>,
    /// The host has that attempt's answer in hand.
    #[serde(skip_serializing_if = "is_default")]
    pub holds_answer: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub resends: u32,
    /// How many times in a row the host has not sent because `send_by` had passed.
    #[serde(skip_serializing_if = "is_default")]
    pub missed_sends: u32,
    /// It has sent the write after a doubt was cleared.
    #[serde(skip_serializing_if = "is_default")]
    pub restarted: bool,
    /// The write has been in doubt while this call was with it.
    #[serde(skip_serializing_if = "is_default")]
    pub doubted: bool,
    /// The instant at which it stops waiting and replies.
    #[serde(skip_serializing_if = "is_default")]
    pub patience_ends: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub read: Option<LastRead>,
    /// It has begun the read that the contract wants before the first send.
    #[serde(skip_serializing_if = "is_default")]
    pub read_before: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub verified: bool,
}

/// The latest read-back that a call made for a write in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRead {
    pub asked_at: u64,
    /// How many attempts the write had then. The read says nothing of a later one.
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
