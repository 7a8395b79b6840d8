//! What the component spends, at its limits and as the ledger grows. These tests count fuel, memory, ledger calls and
//! bytes, and never time.

mod batches;
mod growth;
mod meter;
mod stated;
