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
    /// The call began this write, and the write has since been pruned. This is the state that it ended in.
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

/// What a confirmation of a call would cover: the earlier writes that the call would be declared not to be. There is
/// one for each scope and identity, so that the next equal call finds it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hold {
    pub scope: String,
    pub reason: HoldReason,
    pub against: Vec<WriteId>,
    pub confirmed: Option<Consent>,
    /// The write that went on this confirmation. One confirmation lets only one write happen.
    pub used_by: Option<WriteId>,
}

impl Hold {
    pub fn new(scope: &str, reason: HoldReason, against: Vec<WriteId>) -> Hold {
        Hold { scope: scope.to_owned(), reason, against, confirmed: None, used_by: None }
    }
}

impl HoldReason {
    /// Whether a confirmation may let the held call go. A look-alike may really be another action. But a call that
    /// repeats a write in doubt, or some of its items, would send the same thing again, and that takes a release.
    pub fn can_confirm(self, against: &[LoadedWrite]) -> bool {
        self == HoldReason::LookAlike || against.iter().all(|loaded| loaded.write.state().is_settled())
    }
}
