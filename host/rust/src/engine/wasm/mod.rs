//! Everything that knows wasmtime.

mod bindings;
mod cache;
mod compiled;
mod compiler;
mod component;
mod imports;
mod pool;

pub(crate) use bindings::Hook;
pub use component::Component;
pub(crate) use pool::{Caps, Lent, Pool, Uncommitted};
