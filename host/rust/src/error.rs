use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Diagnostic, LedgerError};

/// Why a guard could not be built, or a hook could not be completed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The guard refused a policy or an option.
    Policy(Vec<Diagnostic>),
    /// A file could not be read, is too large, or is not text.
    #[non_exhaustive]
    File { path: PathBuf, reason: String },
    /// The component is not a guard, or imports something besides the ledger.
    Component(String),
    /// The component is unsigned, changed, signed by a key that is not trusted, or older than one seen before.
    Untrusted(String),
    /// The function given to [`Builder::component_from`](crate::Builder::component_from) failed in a way of its own.
    Source(Arc<dyn std::error::Error + Send + Sync>),
    /// The component trapped, ran out of fuel or memory, or broke the interface.
    Guest(String),
    /// The ledger failed.
    Ledger(LedgerError),
    /// A command given to [`Guard::review_blocking`](crate::Guard::review_blocking) has to run a tool.
    NeedsTools,
    /// The guard did not carry out a command. The code says why, such as `not-found`, and the notice says it in words.
    #[non_exhaustive]
    Refused { code: String, notice: Option<String> },
    /// The runtime is shutting down, so the hook was not run.
    Abandoned,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy(diagnostics) => {
                f.write_str(&diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
            }
            Self::File { path, reason } => write!(f, "cannot read `{}`: {reason}", path.display()),
            Self::Component(reason) => write!(f, "cannot load the component: {reason}"),
            Self::Untrusted(reason) => write!(f, "the component is not trusted: {reason}"),
            Self::Source(error) => error.fmt(f),
            Self::Guest(reason) => write!(f, "the guard failed: {reason}"),
            Self::Ledger(error) => error.fmt(f),
            Self::NeedsTools => f.write_str("this command has to run a tool, and none can be run here"),
            Self::Refused { code, notice } => f.write_str(notice.as_ref().unwrap_or(code)),
            Self::Abandoned => f.write_str("the guard was stopped"),
        }
    }
}

impl std::error::Error for Error {}

impl From<LedgerError> for Error {
    fn from(error: LedgerError) -> Self {
        Self::Ledger(error)
    }
}
