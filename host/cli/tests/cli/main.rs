//! Runs the real binary, in a home folder of its own.
#![cfg(test)]

mod authoring;
mod demo;
mod desk;
mod gate;
mod guide;
mod hook;
mod hook_install;
mod learning;
mod openapi;
mod policy_check;
mod policy_test;
mod probe;
mod prune;
mod public_names;
mod reconcile;
mod replay;
mod review;
mod sandbox;
