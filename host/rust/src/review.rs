//! People's commands, with their results as types. Later guards may add members, and words to any list of them.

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
}

/// What settled a write or an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// Such as `answer`, `read-back` or `person`.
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

    /// The most writes on a page. A page is one transaction, which on SQLite keeps every writer waiting.
    pub fn limit(self, writes: u32) -> Self {
        Self { limit: Some(writes), ..self }
    }

    /// Goes on from a page's [`next`](Page::next).
    pub fn after(self, next: Option<String>) -> Self {
        Self { after: next, ..self }
    }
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
