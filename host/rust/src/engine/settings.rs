//! What `configure` answers.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::Error;

/// What the guard tells its host once it is configured.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// MCP tool definitions to offer the model, each as JSON. Their calls go through the guard like any other.
    pub tools: Vec<String>,
    /// What the agent is told when a hook cannot be completed.
    pub fallback: String,
    pub policy_digest: String,
    /// A longer outcome is cut before the guard sees it.
    pub max_value_bytes: usize,
    /// The deepest nesting of JSON that the guard takes.
    pub max_depth: usize,
    /// Each result that a model will see is to get a [`Label`](crate::Label).
    pub label_sources: bool,
    /// Unsafe contracts, under [`Builder::lint`](crate::Builder::lint).
    pub warnings: Vec<Diagnostic>,
}

#[derive(Deserialize)]
#[serde(remote = "Settings", rename_all = "kebab-case")]
struct Configured {
    #[serde(default, deserialize_with = "json_texts")]
    tools: Vec<String>,
    fallback: String,
    policy_digest: String,
    max_value_bytes: usize,
    max_depth: usize,
    #[serde(default)]
    label_sources: bool,
    #[serde(default)]
    warnings: Vec<Diagnostic>,
}

fn json_texts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<Box<RawValue>>::deserialize(deserializer)?.iter().map(|raw| raw.get().to_owned()).collect())
}

impl Settings {
    pub(crate) fn parse(answer: Result<String, String>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Refusal {
            diagnostics: Vec<Diagnostic>,
        }
        let malformed = |error| Error::Guest(format!("`configure` gave a malformed answer: {error}"));
        match answer {
            Ok(settings) => {
                Configured::deserialize(&mut serde_json::Deserializer::from_str(&settings)).map_err(malformed)
            }
            Err(refusal) => {
                Err(Error::Policy(serde_json::from_str::<Refusal>(&refusal).map_err(malformed)?.diagnostics))
            }
        }
    }
}

/// An error or a warning about a policy or an option.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// A second place, such as the earlier setting that this one would loosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub related: Option<Place>,
}

/// What to underline. Counted in characters, from 1.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub length: usize,
    /// The text of the line.
    pub source: String,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.message)?;
        self.help.as_ref().map_or(Ok(()), |help| write!(f, " ({help})"))
    }
}
