//! Views of one call that need no ledger: its arguments, identity and key, what is sent for it and what comes back.

pub mod failure;
pub mod fingerprint;
pub mod gate;
pub mod identified;
pub mod identity;
pub mod key;
pub mod outgoing;
pub mod page;
pub mod provenance;
pub mod raw;
pub mod redact;
pub mod resemblance;
pub mod result;
pub mod secrets;
pub mod sighting;
pub mod state;
