//! One question a file, answered with a value. `flow` acts on the answers.

pub mod admission;
pub mod admit;
pub mod confirmation;
pub mod error_kind;
pub mod evidence;
pub mod identify;
pub mod judge;
pub mod look_alike;
pub mod release;
pub mod resend;
pub mod same_read;
pub mod task;
#[cfg(test)]
mod tests;
pub mod twins;
