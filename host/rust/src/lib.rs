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

mod builder;
mod cut;
mod driver;
mod error;
mod files;
mod guard;
mod ledger;
mod runtime;
mod settings;
mod sharing;
mod signing;
mod types;
mod wasm;

pub use builder::Builder;
pub use driver::{Answer, Dispatch, Silence, Ticket, Tools};
pub use error::Error;
pub use guard::Guard;
pub use ledger::{
    Ledger, LedgerError, LedgerErrorKind, LogEntry, MemoryLedger, PostgresLedger, SqliteLedger, Transaction,
};
pub use runtime::{BoxFuture, Runtime, Tokio};
pub use settings::{Diagnostic, Place, Settings};
pub use signing::{PublicKey, Signature, SigningKey};
pub use types::{Body, Call, Document, Effect, Outcome, OutcomeKind, Reply, Request, Step};
pub use wasm::Component;

/// No lock in this crate guards state that a panic could leave half changed, so poisoning is ignored.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
