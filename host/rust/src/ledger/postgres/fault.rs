//! What can go wrong with the database, and what each thing means for the host.

use std::error::Error as _;
use std::{fmt, io};

use tokio_postgres::error::SqlState;

use crate::{LedgerError, LedgerErrorKind};

pub(super) enum Fault {
    /// Down, starting, full or a standby: time may mend it.
    Unreachable(String),
    Silent,
    /// It answers, but does not finish a flush.
    Stalled,
    /// It turned down the connection, or we turned down its certificate.
    Rejected(String),
    /// A statement failed, so its transaction was rolled back.
    Failed(String),
    Busy,
    /// Old rows could not be removed from its files, for this reason.
    Unscrubbed(String),
    Conflict,
    /// The connection was lost with a commit under way.
    InDoubt(Box<Fault>),
    NoDatabase,
    NoLedger,
    Foreign,
    Replaced,
    Newer(i32),
    Damaged(String),
    Encoding(String),
}

impl Fault {
    pub(super) fn at(self, location: &str) -> LedgerError {
        let kind = match self {
            Self::Unreachable(_) | Self::Silent | Self::Stalled | Self::Rejected(_) | Self::Failed(_) | Self::Busy => {
                LedgerErrorKind::Unavailable
            }
            Self::Unscrubbed(_) => LedgerErrorKind::Unavailable,
            Self::Conflict => LedgerErrorKind::Conflict,
            Self::InDoubt(_) => LedgerErrorKind::InDoubt,
            Self::NoDatabase | Self::NoLedger => LedgerErrorKind::Missing,
            Self::Foreign | Self::Replaced | Self::Newer(_) | Self::Damaged(_) | Self::Encoding(_) => {
                LedgerErrorKind::Refused
            }
        };
        match self {
            Self::NoLedger => LedgerError::new(kind, format!("there is no ledger at `{location}`")),
            fault => LedgerError::new(kind, format!("the ledger `{location}` {fault}")),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(reason) => write!(f, "is out of reach: {reason}"),
            Self::Silent => f.write_str("is out of reach: the server does not answer"),
            Self::Stalled => f.write_str("cannot flush: the server's disk or its synchronous standby does not answer"),
            Self::Rejected(reason) | Self::Failed(reason) => write!(f, "cannot be used: {reason}"),
            Self::Busy => f.write_str("is too busy: no connection of the pool came free in time"),
            Self::Unscrubbed(reason) => write!(f, "keeps its old rows: {reason}"),
            Self::Conflict => f.write_str("kept changing under this call"),
            Self::InDoubt(fault) => write!(f, "did not confirm a commit, and {fault}"),
            Self::NoDatabase => f.write_str("names a database that does not exist"),
            Self::NoLedger => f.write_str("does not exist"),
            Self::Foreign => f.write_str("has a schema `onceguard` that is not a ledger, and was left untouched"),
            Self::Replaced => f.write_str(
                "was replaced by another, which does not know of this host's writes; restore it, or restart the host",
            ),
            Self::Newer(version) => write!(
                f,
                "has format {version}, newer than this onceguard's {}, and was left untouched; upgrade onceguard",
                super::schema::VERSION
            ),
            Self::Damaged(reason) => write!(f, "is damaged ({reason}), and was left untouched"),
            Self::Encoding(name) => write!(f, "needs a database whose encoding is UTF8, not {name}"),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&io::Error> for Fault {
    fn from(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::TimedOut => Self::Silent,
            io::ErrorKind::UnexpectedEof => Self::Unreachable("connection closed".to_owned()),
            // This is how rustls reports a certificate that it refuses.
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => Self::Rejected(error.to_string()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return match error.source() {
                Some(cause) => cause.downcast_ref::<io::Error>().map_or(Self::Rejected(cause.to_string()), Self::from),
                None if error.is_closed() => Self::Unreachable(error.to_string()),
                None => Self::Rejected(error.to_string()),
            };
        };
        // The detail is left out, since it can quote a row.
        let (code, message) = (refusal.code(), refusal.message().replace(char::is_control, " "));
        let is_fatal = refusal.parsed_severity() != Some(tokio_postgres::error::Severity::Error);
        let missing = [SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_COLUMN, SqlState::UNDEFINED_FUNCTION];
        match code {
            _ if *code == SqlState::INVALID_CATALOG_NAME => Self::NoDatabase,
            // Classes 28 and 42 are bad logins and missing rights, and 22 is a bad setting in `options`.
            _ if is_fatal && matches!(code.code().get(..2), Some("22" | "28" | "42")) => Self::Rejected(message),
            _ if is_fatal => Self::Unreachable(message),
            _ if [SqlState::T_R_DEADLOCK_DETECTED, SqlState::T_R_SERIALIZATION_FAILURE].contains(code) => {
                Self::Conflict
            }
            _ if missing.contains(code) => Self::Damaged(message),
            _ => Self::Failed(message),
        }
    }
}
