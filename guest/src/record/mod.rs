//! Every type that is stored in the ledger, with methods that only look at the value. This folder is the format.
//!
//! An earlier release may share the ledger. It ignores members that it does not know, and drops them when it saves the
//! row, but it cannot read a new variant of an enum. So a new member needs `#[serde(default)]`, and losing it must
//! leave the write on the safe side. A fact that must survive goes into a new kind of row.

pub mod attempt;
pub mod concern;
pub mod contract;
pub mod hold;
pub mod index;
pub mod key;
pub mod lesson;
pub mod loaded;
pub mod openness;
pub mod reply;
pub mod scan;
pub mod schedule;
pub mod shape;
pub mod task;
pub mod ticket;
pub mod wire;
pub mod write;
