//! The relay with the real guard, between a scripted client and a scripted server. A test plays both, line by line.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod approvals;
mod background;
mod batches;
mod continuations;
mod deliveries;
mod endings;
mod gate;
mod labels;
mod learning;
mod lost_answers;
mod no_policy;
mod releases;
mod results;
mod rig;
mod scopes;
mod tools;
mod transparency;
mod unreadable;
mod waiting;
