//! The reference host's tests. Effects are counted at a fake service, never in the ledger.
#![cfg(test)]

mod background;
mod broken_guests;
mod building;
mod cache;
mod clock_steps;
mod driver;
mod driver_stories;
mod erasing;
mod guarantees;
mod learning;
mod ledger_faults;
mod ledgers;
mod limits;
mod polled;
mod postgres_isolation;
mod postgres_opening;
mod postgres_outages;
mod postgres_pooler;
mod postgres_round_trips;
mod public_names;
mod sqlite;
mod sqlite_disturbed;
mod support;
mod trust;
mod unrecorded;
