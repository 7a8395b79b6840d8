//! One question a file, answered with a value. `flow` acts on the answers. A rule stores something only where that
//! is part of its answer, such as a request for approval, or where it finds an index row that has gone stale.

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
pub mod wire;
