//! What the guard learns of a tool that has no contract: which read shows its writes, and how.

use serde::{Deserialize, Serialize};

use crate::base::ids::WriteId;
use crate::base::spelling::is_default;
use crate::expr::Expr;
use crate::record::contract::ReadBack;

/// What a server's list of tools holds for one of them. `survey` works it out, and the host hands it back with each
/// call of that tool, so that no hook needs the whole list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    /// The part of the server's own contract that may be used, as JSON.
    #[serde(skip_serializing_if = "is_default")]
    pub published: Option<String>,
    /// The reads that may show the tool's writes, the likeliest first.
    #[serde(skip_serializing_if = "is_default")]
    pub candidates: Vec<CandidateRead>,
    /// A digest of the definitions of the tool and of those reads. A lesson holds only while it stays the same.
    #[serde(skip_serializing_if = "is_default")]
    pub definitions: String,
    /// The names of the tool's arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub required: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub optional: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CandidateRead {
    pub tool: String,
    pub args: Expr,
    /// The dotted paths of the write's arguments that the read is given, and that it may therefore echo.
    pub passed: Vec<String>,
}

/// One for each tenant, tool and `Offer::definitions`.
#[derive(Default, Serialize, Deserialize)]
pub struct Lesson {
    pub server: String,
    pub tool: String,
    pub adds: bool,
    /// Nothing until a read has shown a write that is known to have succeeded.
    pub read_back: Option<ReadBack>,
    pub learned_at: Option<u64>,
    /// How many rounds of reads have begun since then, and the instant before which no other begins.
    pub rounds: u32,
    pub not_before: u64,
}

/// What a write keeps of its offer, so that it can use a lesson that is learned only after it was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Learnable {
    /// The name of the lesson's row.
    pub lesson: String,
    pub likeliest_read: String,
}

/// A round of reads that is under way, kept in its ticket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    pub write: WriteId,
    pub offer: Offer,
    /// A person is waiting for it.
    pub is_hurried: bool,
    /// Which pass over the candidates this is, and the places of those that it has still to read.
    pub pass: usize,
    pub unread: Vec<usize>,
    /// The places of those that did not show the write, and may only be lagging. The first `answered` gave no error.
    pub lagging: Vec<usize>,
    pub answered: usize,
    /// The read that is out, with its arguments.
    pub reading: Option<(usize, String)>,
}
