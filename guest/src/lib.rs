//! The guard: every decision, as plain Rust over a [`Ledger`]. It has no clock, randomness or I/O.
//!
//! A call is [`identify`]d, its answers are [`judge`]d, a doubt is [`recover`]ed from, every send is [`admit`]ted,
//! and a scope is [`certify`]ed. Hosts run the component; the native build is for the guard's own tests.

mod admit;
mod agent_tool;
#[cfg(target_arch = "wasm32")]
mod allocator;
mod arrival;
mod audit;
mod bindings;
mod case;
mod certify;
#[cfg(target_arch = "wasm32")]
mod component;
mod contracts;
mod diagnostic;
mod digest;
mod evidence;
mod expr;
mod guard;
mod hold;
mod hooks;
mod identify;
mod identity;
mod incoming;
mod json;
mod judge;
mod key;
mod members;
mod memo;
mod notice;
mod observe;
mod options;
mod outgoing;
mod policy;
mod prune;
mod read_back;
mod recover;
mod reply;
mod result;
mod review;
mod send;
mod shadow;
mod store;
mod task;
mod task_spec;
mod ticket;
mod to_json;
mod twins;
mod visit;
mod write;

pub use bindings::onceguard::guard::types::{Body, Call, Document, Effect, Outcome, OutcomeKind, Reply, Request, Step};
pub use guard::Guard;
pub use store::Ledger;
