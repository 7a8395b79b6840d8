//! How errors are worded, from policies/defaults/error-kinds.toml. It is read on first use, so a success never pays.

use std::sync::OnceLock;

use serde::Deserialize;

use super::assemble::word;
use super::defaults::ERROR_KINDS;
use super::settings::Table;
use crate::base::phrase::Phrases;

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

/// See error-kinds.toml.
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

fn phrases(table: &Table, list: &str) -> Phrases {
    Phrases::new(table.names(list))
}

impl ErrorWording {
    pub fn get() -> &'static Self {
        static WORDING: OnceLock<ErrorWording> = OnceLock::new();
        WORDING.get_or_init(|| Self::new(&ERROR_KINDS.table()))
    }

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
