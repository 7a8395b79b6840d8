//! A configured component on a ledger, which runs each hook as one transaction. It knows nothing of tools.

mod builder;
mod cut;
mod guard;
mod settings;
mod sharing;
mod wasm;
mod writers;

pub use builder::Builder;
pub use guard::Guard;
pub use settings::{Diagnostic, Place, Settings};
pub use wasm::Component;
pub(crate) use wasm::Hook;
