//! What is kept of a call that met an earlier write: how it met it, and the confirmation that can let it go.

use serde::{Deserialize, Serialize};

use crate::base::ids::WriteId;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::Code;
use crate::record::write::{Consent, State};

/// The write that a call met, and how.
#[derive(Serialize, Deserialize)]
pub struct CallRecord {
    pub write: WriteId,
    #[serde(rename = "met")]
    pub relation: Relation,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Relation {
    Own,
    Joined,
    Held(HoldReason),
    /// It began this write, which ended so and has been pruned.
    Pruned(State),
}

impl CallRecord {
    /// The reply to its replay, once its write is pruned.
    pub fn code(&self) -> Code {
        if matches!(self.relation, Relation::Pruned(State::Applied)) { Code::Replayed } else { Code::Refused }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HoldReason {
    /// It was joined to a write, and may have been meant as a second one.
    Retry,
    /// Some of its items are in an open batch.
    Overlap,
    LookAlike,
    Repeat,
}

/// One for each scope and identity, so that the next call with that identity finds it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hold {
    pub scope: String,
    pub reason: HoldReason,
    pub against: Vec<WriteId>,
    pub confirmed: Option<Consent>,
    pub used_by: Option<WriteId>,
}

impl Hold {
    pub fn new(scope: &str, reason: HoldReason, against: Vec<WriteId>) -> Hold {
        Hold { scope: scope.to_owned(), reason, against, confirmed: None, used_by: None }
    }
}

impl HoldReason {
    /// While a write is in doubt, sending the same thing again takes a release. A confirmation is not one.
    pub fn can_confirm(self, against: &[LoadedWrite]) -> bool {
        self == HoldReason::LookAlike || against.iter().all(|loaded| loaded.write.state().is_settled())
    }
}
