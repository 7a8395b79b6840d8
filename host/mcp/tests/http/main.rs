//! The proxy and the gates over HTTP with the real guard, on loopback. Effects are counted at the shop.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod callers;
mod commands;
mod gate;
mod hang_ups;
mod http_gate;
mod headers;
mod learning;
mod limits;
mod rig;
mod raw;
mod sending;
mod shop;
