//! Runs the real binary, in a home folder of its own.
#![cfg(test)]

mod authoring;
mod demo;
mod desk;
mod guide;
mod hook;
mod hook_install;
mod learning;
mod policy_check;
mod policy_test;
mod prune;
mod public_names;
mod replay;
mod review;
mod sandbox;
