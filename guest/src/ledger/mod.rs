//! Reads and writes the ledger. No other part names a kind of row, and `flush` lists every reason for a flush.

pub mod awaited_reads;
pub mod calls;
pub mod contracts;
pub mod counts;
pub mod due;
pub mod erasure;
pub mod fingerprints;
pub mod flush;
pub mod halts;
pub mod lessons;
pub mod log;
pub mod obligations;
pub mod open;
pub mod prune;
pub mod results;
pub mod retried;
mod row_kind;
pub mod store;
pub mod tasks;
pub mod tickets;
pub mod tokens;
pub mod twin_index;
pub mod tx;
pub mod writes;
