//! The proxy and the gates over HTTP with the real guard, on loopback. Effects are counted at the shop.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod callers;
mod commands;
mod gate;
mod hang_ups;
mod headers;
mod http_gate;
mod learning;
mod limits;
mod raw;
mod rig;
mod sending;
mod shop;
