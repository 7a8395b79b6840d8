//! How answers are worded, from policies/defaults. Each file is read on first use, so a success never pays for the
//! long one.

use serde::Deserialize;

use super::assemble::word;
use super::defaults::{FAILURES, OUTCOMES};
use super::settings::Table;
use crate::base::phrase::Phrases;

thread_local! {
    pub static ERROR_WORDING: ErrorWording = ErrorWording::new(&OUTCOMES.table());
    pub static FAILURE_WORDING: FailureWording = FailureWording::new(FAILURES.table());
}

/// What an error shows of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sign {
    /// The tool was never run.
    Unrun,
    /// It was turned down, and would be again.
    Refused,
    /// It was turned down for now.
    Later,
    /// It never left.
    Unconnected,
    /// It is the output of a command that ran to its end.
    Command,
    /// The service said that it is down, which it may have become halfway through.
    Unavailable,
    /// It may have been carried out, or may yet be.
    Lost,
    /// The same, and the service itself gave no answer.
    Silent,
    /// Nothing.
    Unclear,
}

/// See outcomes.toml.
pub struct ErrorWording {
    pub ignored: Phrases,
    pub filler: Vec<String>,
    pub replaced: Phrases,
    pub replaced_types: Phrases,
    pub kinds: Vec<ErrorKind>,
}

pub struct ErrorKind {
    pub name: String,
    pub sign: Sign,
    pub phrases: Phrases,
    pub except: Phrases,
}

/// See failures.toml.
pub struct FailureWording {
    members: Table,
    pub succeeded: Phrases,
    pub lost: Phrases,
    pub failed: Phrases,
    pub no_error: Phrases,
    pub openings: Phrases,
    pub other_openings: Phrases,
}

fn phrases(table: &Table, list: &str) -> Phrases {
    Phrases::new(table.names(list))
}

impl ErrorWording {
    fn new(file: &Table) -> Self {
        let kind = |kind: &Table| {
            Some(ErrorKind {
                name: kind.text("name")?.to_owned(),
                sign: word(kind, "is")?,
                phrases: phrases(kind, "phrases"),
                except: phrases(kind, "except"),
            })
        };
        Self {
            ignored: phrases(file, "ignored"),
            filler: file.names("filler").to_vec(),
            replaced: phrases(file, "replaced"),
            replaced_types: phrases(file, "replaced_types"),
            kinds: file.tables("kind").iter().filter_map(kind).collect(),
        }
    }
}

impl FailureWording {
    fn new(file: Table) -> Self {
        Self {
            succeeded: phrases(&file, "succeeded"),
            lost: phrases(&file, "lost"),
            failed: phrases(&file, "failed"),
            no_error: phrases(&file, "no_error"),
            openings: phrases(&file, "openings"),
            other_openings: phrases(&file, "other_openings"),
            members: file,
        }
    }

    pub fn lists(&self, list: &str, member: &str) -> bool {
        let bare = || member.bytes().filter(|byte| !matches!(byte, b'_' | b'-')).map(|byte| byte.to_ascii_lowercase());
        self.members.names(list).iter().any(|listed| listed.bytes().eq(bare()))
    }
}
