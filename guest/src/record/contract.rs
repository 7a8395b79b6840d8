//! What a policy states about one tool. A write stores its contract, so this is part of the ledger's format.

use serde::{Deserialize, Serialize};

use crate::base::spelling::is_default;
use crate::expr::Expr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    Read,
    Idempotent,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Repeat {
    Allow,
    Confirm,
    Replay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Release {
    Agent,
    Person,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contract {
    pub class: Class,
    /// A policy vouches for this tool, so an error that nothing explains leaves the outcome unknown.
    pub declared: bool,
    /// Where the class came from, for people: `team.toml:12`, `pack github`, `hint`, `name` or `default`.
    pub source: String,
    pub identity: Option<Selector>,
    pub target: Option<Selector>,
    pub across_scopes: bool,
    /// The dotted path of a list whose elements are writes of their own.
    pub items: Option<String>,
    /// All or nothing. True unless there are `items`, or the policy says otherwise.
    pub atomic: bool,
    /// The arguments hold a precondition that fails once the write has applied, which protects a resend as a key does.
    pub conditional: bool,
    pub repeat: Repeat,
    pub release: Release,
    pub repeat_window_ms: u64,
    pub retention_ms: Option<u64>,
    pub max_wait_ms: u64,
    pub clock_skew_ms: u64,
    pub timeout_ms: Option<u64>,
    pub in_flight_ms: Option<u64>,
    pub key: Option<KeySpec>,
    pub marker: Option<MarkerSpec>,
    pub outcomes: Vec<OutcomeRule>,
    pub read_back: Option<ReadBack>,
    pub undo: Option<Undo>,
    /// Dotted paths of arguments that stay out of the audit log and of `show`.
    pub redact: Vec<String>,
    /// Doing it twice makes two of something, so an error that no rule knows leaves it in doubt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adds: bool,
    /// An error that reads like a refusal lets a retry go, although the tool is declared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trusts_refusals: bool,
    /// How long after it was sent an attempt is taken not to land any more. Unlike `in_flight_ms`, it proves nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub presume_lost_after_ms: Option<u64>,
    /// What a gateway puts in front of the names that this contract's pack knows. Expressions see `tool` without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: String,
}

impl Contract {
    /// Whether it is for the guard to learn how to read this tool's writes back.
    pub fn can_learn(&self) -> bool {
        self.class == Class::Write && !self.declared && self.read_back.is_none() && self.items.is_none()
    }

    /// Whether the guard has any way of its own to settle a write in doubt.
    pub fn has_recovery(&self) -> bool {
        self.read_back.is_some() || self.conditional || self.key.as_ref().is_some_and(|key| key.ttl_ms.is_some())
    }
}

/// Picks the parts of a call that make its identity or its target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Selector {
    /// Dotted paths into the arguments. In a batch, `item` and `item.x` name the element.
    Paths(Vec<String>),
    Expr(Expr),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeySpec {
    /// With no place, the key goes into a well-known argument if the live schema has one.
    pub place: Option<KeyPlace>,
    pub format: KeyFormat,
    /// Cuts a hex key, or turns a UUID that would not fit into hex. At least 16.
    pub max_length: Option<usize>,
    pub ttl_ms: Option<u64>,
    /// The service answers a used key with the error that it first gave.
    pub caches_errors: bool,
    /// Under the same key, the service finishes a write that it half made.
    pub resumes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyPlace {
    /// A dotted path.
    Arg(String),
    Header(String),
    Meta(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyFormat {
    Uuid,
    /// 32 lower-case digits.
    Hex,
    /// A UUID in double quotes, as the IETF header wants it.
    Quoted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkerSpec {
    /// The dotted path of a string. In a batch, `item.x` marks each element.
    pub arg: String,
    /// What is appended, with `{marker}` standing for the token.
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutcomeRule {
    pub when: Expr,
    pub is: Verdict,
    /// The error says that the service gave no answer, so the service cached none under the key.
    pub silent: bool,
}

/// What one answer proved about one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Applied,
    Pending,
    NotApplied,
    Unknown,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadBack {
    pub tool: String,
    pub args: Option<Expr>,
    /// The records that are this write, as a list; or, for a state check, whether the state holds.
    pub matches: Expr,
    pub complete: Option<Expr>,
    /// Argument overrides for the next page, or null after the last.
    pub next: Option<Expr>,
    pub returns: Option<Expr>,
    pub lag_ms: Option<u64>,
    /// How far back the read reaches. It proves no absence of a write older than that.
    pub horizon_ms: Option<u64>,
    /// Read before the first send, so that what was already there is not taken for this write.
    pub before: bool,
    /// Read after a success, to verify it and to catch a redelivery.
    pub after: bool,
    /// When a record that matched was made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub made_at: Option<Expr>,
    /// Whether a record that matched has the write's author.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_ours: Option<Expr>,
    /// A read with no arguments that says whose credentials the server has. `is_ours` sees its answer as `account`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub account_tool: Option<String>,
    /// If the read does not find the key, the service refuses that key from then on. So absence is final at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fences: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undo {
    pub tool: String,
    pub args: Expr,
}
