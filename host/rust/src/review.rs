//! People's commands, with their results as types. Later guards may add members, and words to any list of them.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Diagnostic, Error, Guard, Reply};

/// One intended effect, as `list`, `show`, `resolve` and certificates give it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Write {
    pub id: String,
    pub scope: String,
    pub server: String,
    pub tool: String,
    /// Such as `in-flight`, `unknown` or `applied`.
    pub state: String,
    /// It is unsettled or owed, or its outcome has not reached the agent.
    pub open: bool,
    pub attempts: usize,
    #[serde(default)]
    pub created_at: u64,
    /// What it acts on, as text for people.
    #[serde(default)]
    pub target: String,
    pub evidence: Option<Evidence>,
    /// How many more times than once it is known to have happened.
    #[serde(default)]
    pub duplicates: usize,
    /// It was reported as applied, and a read did not show it.
    #[serde(default)]
    pub contradicted: bool,
    /// It was in doubt, did not happen, and has been neither made again nor dropped.
    #[serde(default)]
    pub owed: bool,
    /// An attempt was taken for lost without proof, so it may have happened twice.
    #[serde(default)]
    pub presumed: bool,
    /// From when a read can verify it, if one still has to.
    pub verify_at: Option<u64>,
    /// Whether its outcome is known. This and the members below are given by `list`, `show`, `peek` and `hear`, and
    /// not by a guard that was sealed by release 0.1.0.
    pub settled: Option<bool>,
    #[serde(default)]
    pub tenant: String,
    /// One sentence for a person on how it stands.
    #[serde(default)]
    pub headline: String,
    /// What a person might have to look at, such as `unknown`, `approval`, `owed` or `duplicated`.
    pub concern: Option<String>,
    /// Absent while the guard or the agent is expected to settle it.
    pub needs_person_since: Option<u64>,
    /// When it is next to be read back in the background.
    pub sweep_at: Option<u64>,
    /// A person has seen its duplicate.
    #[serde(default)]
    pub acknowledged: bool,
    /// Its arguments and result were removed.
    #[serde(default)]
    pub erased: bool,
}

/// What settled a write or an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// Such as `answer`, `read-back`, `service` or `person`.
    pub kind: String,
    pub at: u64,
    pub by: Option<String>,
    pub note: Option<String>,
}

/// Which writes to list. By default, all of them.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(tag = "command", rename = "list")]
#[must_use]
pub struct Listing {
    open: bool,
    // What is not asked for is left out, since a guard of release 0.1.0 refuses members that it does not know.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    flagged: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    states: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    older_than: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    newer_than: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<String>,
}

impl Listing {
    pub fn only_open(self, open: bool) -> Self {
        Self { open, ..self }
    }

    pub fn scope(self, scope: Option<&str>) -> Self {
        Self { scope: scope.map(str::to_owned), ..self }
    }

    /// Only writes, open or closed, that are duplicated, contradicted, presumed, owed, applied in part or released by
    /// the agent.
    pub fn only_flagged(self, flagged: bool) -> Self {
        Self { flagged, ..self }
    }

    pub fn tool(self, tool: Option<&str>) -> Self {
        Self { tool: tool.map(str::to_owned), ..self }
    }

    pub fn server(self, server: Option<&str>) -> Self {
        Self { server: server.map(str::to_owned), ..self }
    }

    /// Only writes in one of these states, unless there are none.
    pub fn states(self, states: &[&str]) -> Self {
        Self { states: states.iter().map(|state| (*state).to_owned()).collect(), ..self }
    }

    /// An age is counted from [`created_at`](Write::created_at).
    pub fn older_than(self, age: Option<Duration>) -> Self {
        Self { older_than: age.map(as_text), ..self }
    }

    pub fn newer_than(self, age: Option<Duration>) -> Self {
        Self { newer_than: age.map(as_text), ..self }
    }

    /// The most writes on a page. A page is one transaction, which on SQLite keeps every writer waiting.
    pub fn limit(self, writes: u32) -> Self {
        Self { limit: Some(writes), ..self }
    }

    /// Goes on from a page's [`next`](Page::next).
    pub fn after(self, next: Option<String>) -> Self {
        Self { after: next, ..self }
    }
}

fn as_text(age: Duration) -> String {
    format!("{}ms", age.as_millis())
}

/// Some writes, in no particular order. `W` is [`Write`], or `Box<RawValue>` for the guard's own JSON.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Page<W = Write> {
    pub writes: Vec<W>,
    /// Absent on the last page only. A page before that may be empty.
    pub next: Option<String>,
}

impl Guard {
    /// Runs a command that needs no tool, given as JSON, and reads its details. It blocks.
    ///
    /// A command that was not carried out gives [`Error::Refused`], or [`Error::Policy`] if it holds a flawed task.
    pub fn command<T: DeserializeOwned>(&self, command: &str) -> Result<T, Error> {
        details_of(self.review_blocking(command)?)
    }

    /// One page of writes. It blocks.
    pub fn page<W: DeserializeOwned>(&self, listing: &Listing) -> Result<Page<W>, Error> {
        self.command(&json!(listing).to_string())
    }

    /// Every write of a listing, read a page at a time. It blocks, and ends after an error.
    pub fn writes<W: DeserializeOwned>(&self, listing: Listing) -> impl Iterator<Item = Result<W, Error>> {
        let (mut rest, mut writes) = (Some(listing), Vec::new().into_iter());
        std::iter::from_fn(move || {
            while writes.len() == 0 {
                let listing = rest.take()?;
                match self.page(&listing) {
                    Ok(page) => {
                        (writes, rest) = (page.writes.into_iter(), page.next.map(|it| listing.after(Some(it))));
                    }
                    Err(error) => return Some(Err(error)),
                }
            }
            writes.next().map(Ok)
        })
    }
}

pub(crate) fn lacks_the_command(code: &str, notice: Option<&str>) -> bool {
    code == "invalid" && notice.is_some_and(|notice| notice.to_lowercase().contains("no command"))
}

/// For a command that this crate made up, which a guard can lack only by being older.
pub(crate) fn blame_age(command: &str, error: Error) -> Error {
    match error {
        Error::Refused { code, notice } if lacks_the_command(&code, notice.as_deref()) => {
            let notice = format!("this guard was sealed by a release that has no `{command}`; seal its policy again");
            Error::Refused { code, notice: Some(notice) }
        }
        other => other,
    }
}

pub(crate) fn details_of<T: DeserializeOwned>(reply: Reply) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Flawed {
        diagnostics: Vec<Diagnostic>,
    }
    if reply.code == "ok" {
        let malformed = |error| Error::Guest(format!("a command gave a malformed answer: {error}"));
        return serde_json::from_str(&reply.details).map_err(malformed);
    }
    Err(match serde_json::from_str(&reply.details) {
        Ok(Flawed { diagnostics }) => Error::Policy(diagnostics),
        Err(_) => Error::Refused { code: reply.code, notice: reply.notice },
    })
}
