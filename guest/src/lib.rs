//! The guard: every decision, as plain Rust over a [`Ledger`]. It has no clock, randomness or I/O.
//!
//! Hosts run the component; the native build is for the guard's own tests. README.md follows one write
//! through the parts below.

// Each part uses only those that are listed after it, which tests/layers.rs checks. The blank lines keep rustfmt from
// sorting them.
#[cfg(target_arch = "wasm32")]
mod wasm;

mod guard;

mod hooks;

mod command;

mod flow;

mod rules;

mod report;

mod ledger;

mod call;

mod policy;

mod record;

mod expr;

mod shell;

mod base;

pub use base::wit::{Body, Call, Document, Effect, Outcome, OutcomeKind, Reply, Request, Step};
pub use guard::Guard;
pub use ledger::store::Ledger;
