//! The reference host for onceguard, a guard that makes an agent's writes happen once.
//!
//! The guard is a WebAssembly component, and it decides. This crate runs it, keeps its [`Ledger`], and does what it
//! says: [`Guard::call`] takes one tool call from arrival to [`Answer`].
//!
//! ```no_run
//! use onceguard::{Call, Dispatch, Guard, Outcome, SqliteLedger};
//!
//! # async fn example() -> Result<(), onceguard::Error> {
//! let guard = Guard::builder(SqliteLedger::open("ledger.db")?).policy_file("onceguard.toml").build()?;
//! let tools = |request: Dispatch| async move { Ok(Outcome::returned(r#"{"id": "ch_1"}"#)) };
//! let answer = guard.call(Call::new("run-1", "charge", r#"{"amount": 500}"#), &tools).await;
//! println!("{:?} {:?}", answer.outcome, answer.notice);
//! answer.deliver().await?;
//! # Ok(()) }
//! ```
//!
//! JSON travels as text, so that no number loses a digit. Instants are milliseconds since the Unix epoch.

// So that `pub` always means public, which the test of the public names relies on.
#![warn(unreachable_pub)]

mod driver;
mod engine;
mod erase;
mod error;
mod files;
mod label;
mod ledger;
mod review;
mod runtime;
mod settling;
mod signing;
mod survey;
mod types;

pub use driver::{Answer, Dispatch, Polled, PolledCall, PolledRequest, Silence, Sweep, Sweeper, Ticket, Tools};
pub use engine::{Builder, Component, Diagnostic, Guard, Place, Settings};
pub use erase::Erased;
pub use error::Error;
pub use label::Label;
pub use ledger::{
    Ledger, LedgerError, LedgerErrorKind, LogEntry, MemoryLedger, PostgresLedger, SqliteLedger, Transaction,
};
pub use review::{Evidence, Listing, Page, Write};
pub use runtime::{BoxFuture, Runtime, Tokio};
pub use settling::{Event, Heard};
pub use signing::{PublicKey, Signature, SigningKey};
pub use survey::{Offers, Survey};
pub use types::{Body, Call, Document, Effect, Outcome, OutcomeKind, Reply, Request, Step};

/// No lock in this crate guards state that a panic could leave half changed, so poisoning is ignored.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
