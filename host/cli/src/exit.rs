//! How a command ends: its exit code, and its error as one line and a help line.

use std::fmt;

use onceguard::LedgerErrorKind;

use crate::{diagnostics, logs, terminal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// Everything worked, and the answer is no.
    Refused = 1,
    Usage = 2,
    Failed = 3,
}

/// An error that knows what to do about it. Return it, or give it to anyhow's `context`.
#[derive(Debug)]
pub struct Problem {
    exit: Exit,
    message: String,
    help: String,
}

impl Problem {
    pub fn failed(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { exit: Exit::Failed, message: message.into(), help: help.into() }
    }

    pub fn refused(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { exit: Exit::Refused, ..Self::failed(message, help) }
    }

    pub fn usage(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { exit: Exit::Usage, ..Self::failed(message, help) }
    }

    pub fn is_refusal(&self) -> bool {
        self.exit == Exit::Refused
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// Prints an error on standard error.
pub fn report(error: &anyhow::Error) -> Exit {
    if let Some(onceguard::Error::Policy(errors)) = error.downcast_ref() {
        diagnostics::print_errors(errors);
        return Exit::Failed;
    }
    let (problem, help) = (problem_in(error), help_for(error));
    if logs::are_json() {
        tracing::error!(help, "{error:#}");
    } else {
        terminal::note(format!("error: {error:#}"));
        help.inspect(|help| terminal::note(format!("help: {help}")));
    }
    let is_untrusted = matches!(error.downcast_ref(), Some(onceguard::Error::Untrusted(_)));
    problem.map_or(if is_untrusted { Exit::Refused } else { Exit::Failed }, |problem| problem.exit)
}

fn problem_in(error: &anyhow::Error) -> Option<&Problem> {
    error.downcast_ref::<Problem>().or_else(|| match error.downcast_ref() {
        Some(onceguard::Error::Source(cause)) => cause.downcast_ref(),
        _ => None,
    })
}

pub fn help_for(error: &anyhow::Error) -> Option<&str> {
    problem_in(error).map(|problem| problem.help.as_str()).or_else(|| usual_help(error))
}

fn usual_help(error: &anyhow::Error) -> Option<&'static str> {
    let ledger_error = match error.downcast_ref() {
        Some(onceguard::Error::File { .. }) => return Some("check the path, and that it names the right file"),
        Some(onceguard::Error::Component(_) | onceguard::Error::Guest(_)) => {
            return Some("without `--guard`, the built-in guard is used");
        }
        Some(onceguard::Error::Untrusted(_)) => {
            return Some(
                "`--trust` needs a component sealed with its key; `onceguard policy inspect` shows the signer",
            );
        }
        Some(onceguard::Error::Ledger(error)) => error,
        _ => error.downcast_ref()?,
    };
    Some(match ledger_error.kind() {
        LedgerErrorKind::Missing => {
            "start the guarded agent once, or name its ledger with `--ledger` or ONCEGUARD_LEDGER"
        }
        LedgerErrorKind::Refused => "check `--ledger`; a newer ledger needs a newer onceguard, a damaged one a backup",
        LedgerErrorKind::InDoubt => "the change may have been saved: look at `onceguard log` before you try again",
        _ => "check that the ledger can be reached and written, then try again",
    })
}
