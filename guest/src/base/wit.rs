//! The types of wit/guard.wit, which the native build shares with the component.

wit_bindgen::generate!({ path: "../wit", world: "guard", additional_derives: [PartialEq] });

pub use onceguard::guard::types::{Body, Call, Document, Effect, Outcome, OutcomeKind, Reply, Request, Step};
