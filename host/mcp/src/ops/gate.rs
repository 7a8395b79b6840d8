//! What makes a proxy a gate: the guard's `gate` option.

use std::time::Duration;

use onceguard::{Builder, Error, Guard};
use serde::Serialize;
use serde_json::json;

/// How long calls under way may go on after a signal. With the steps that follow, it is inside the ten seconds that
/// Docker gives.
pub(crate) const DRAIN: Duration = Duration::from_secs(6);

/// What a component of release 0.1.0 says of the option.
const UNKNOWN_OPTION: &str = "unknown field `gate`";

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Mcp,
    Http,
}

/// The guard reads the durations, and has their defaults.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct GateOptions {
    pub protocol: Protocol,
    pub require_key: bool,
    pub retention: Option<String>,
    pub timeout: Option<String>,
}

impl GateOptions {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, require_key: false, retention: None, timeout: None }
    }

    pub(super) fn build(&self, builder: &Builder) -> Result<Guard, Error> {
        match builder.clone().options(json!({ "gate": self }).to_string()).build() {
            Err(Error::Policy(errors)) if errors.iter().any(|error| error.message.contains(UNKNOWN_OPTION)) => {
                let reason = "it was sealed by a release that has no gate; seal its policy again with this one";
                Err(Error::Component(reason.to_owned()))
            }
            built => built,
        }
    }
}
