//! Tools that know nothing of writes: JSON, digests, diagnostics, globs and the WIT's types.

pub mod diagnostic;
pub mod digest;
pub mod folded;
pub mod glob;
pub mod ids;
pub mod json;
pub mod members;
pub mod memo;
pub mod order;
pub mod phrase;
pub mod spelling;
pub mod wit;
