//! A reply as its ticket stores it, so that a repeated hook gives the same one.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::json;
use crate::base::spelling::{is_default, spell};
use crate::record::loaded::LoadedWrite;
use crate::record::write::{State, Write};

/// The codes of wit/guard.wit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    Ok,
    Recovered,
    NotApplied,
    Failed,
    Pending,
    Suspended,
    Replayed,
    Joined,
    Undone,
    NeedsPerson,
    NeedsRelease,
    NeedsRead,
    AskLater,
    Unknown,
    NeedsConfirmation,
    NeedsApproval,
    Blocked,
    Denied,
    Rejected,
    Halted,
    Expired,
    OverBudget,
    KeyConflict,
    Invalid,
    NotFound,
    Refused,
    LedgerError,
    Late,
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        spell(self, out)
    }
}

/// A reply's body, without the bulk of a tool's result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoredBody {
    Nothing,
    /// The answer that the host already holds, from this call's own attempt.
    AsReturned,
    /// The result that the ledger keeps under this `Write::content_name`.
    ResultOf(String),
    /// The JSON of an answer of the guard's own tool.
    Guard(String),
}

/// Where a recorded result is from. Its letter starts the result's row.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum ResultSource {
    Returned = b't',
    Raised = b'e',
    ReadBack = b'r',
    Missing = b'-',
}

impl ResultSource {
    pub fn origin(self) -> Option<&'static str> {
        match self {
            ResultSource::Returned | ResultSource::Raised => Some("tool"),
            ResultSource::ReadBack => Some("read-back"),
            ResultSource::Missing => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredReply {
    pub code: Code,
    pub state: State,
    pub body: StoredBody,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notice: Option<String>,
    /// A JSON object.
    pub details: String,
    /// Once this is delivered, the caller has no reason to retry.
    pub tells_outcome: bool,
}

impl StoredReply {
    pub fn refusal(code: Code, notice: String) -> StoredReply {
        StoredReply { code, notice: Some(notice), ..StoredReply::done(Value::Object(Map::new())) }
    }

    /// For a command that was carried out.
    pub fn done(details: Value) -> StoredReply {
        StoredReply::done_with(details.to_string())
    }

    /// The same, from the text of a JSON object.
    pub fn done_with(details: String) -> StoredReply {
        StoredReply {
            code: Code::Ok,
            state: State::NotApplied,
            body: StoredBody::Nothing,
            notice: None,
            details,
            tells_outcome: false,
        }
    }

    /// A reply about a write, with the details that every such reply has.
    pub fn about(
        LoadedWrite { write, contract, .. }: &LoadedWrite,
        now: u64,
        code: Code,
        body: StoredBody,
        notice: Option<String>,
    ) -> StoredReply {
        #[derive(Serialize)]
        struct Details<'a> {
            write: &'a str,
            state: State,
            key: &'a str,
            attempts: usize,
            #[serde(skip_serializing_if = "is_default")]
            evidence_kind: Option<&'static str>,
        }
        let state = write.shown_state(contract, now);
        let evidence_kind = write.evidence().map(|evidence| evidence.shown().kind);
        let details =
            Details { write: &write.id, state, key: &write.key.value, attempts: write.attempts.len(), evidence_kind };
        StoredReply {
            code,
            state,
            body,
            notice,
            details: json::text(&details),
            tells_outcome: write.state().is_settled(),
        }
    }

    /// Adds a detail, unless it is null.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> StoredReply {
        let value = value.into();
        if !value.is_null() {
            self.details = json::set(&self.details, name, &value.to_string()).unwrap_or(self.details);
        }
        self
    }

    pub fn in_state(self, state: State) -> StoredReply {
        StoredReply { state, ..self }
    }

    pub fn with_body(self, body: StoredBody) -> StoredReply {
        StoredReply { body, ..self }
    }

    /// Whether this reply says "not applied" of a write that may have happened after all, as when an attempt that was
    /// taken for lost answers before the reply is delivered.
    pub fn is_overturned_by(&self, write: &Write) -> bool {
        self.state == State::NotApplied && write.was_cleared() && write.state().may_have_happened()
    }
}
