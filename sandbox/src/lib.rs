//! Simulated services, faults and scripted agents that measure onceguard. See docs/internals/sandbox.md.
//!
//! This crate is behind `onceguard simulate` and `onceguard sandbox`, and its Rust interface is not stable.

mod agent;
mod baseline;
mod catalog;
mod clock;
mod episode;
mod errors;
mod fault;
mod gate;
mod grader;
mod guarded;
mod names;
mod operator;
mod record;
mod rehearsal;
mod report;
mod serve;
mod services;
mod simulate;
mod slot;
mod task;
#[cfg(test)]
mod tests;
mod wire;
mod world;

pub use agent::Agent;
pub use baseline::Condition;
pub use catalog::{Contract, Delay};
pub use clock::Clock;
pub use errors::Errors;
pub use fault::Fault;
pub use grader::Grade;
pub use serve::Sandbox;
pub use simulate::{Cell, Counts, Simulation};

/// A panic ends the whole run, so a poisoned lock needs no care.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
