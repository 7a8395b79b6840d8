//! Runs the real binary, in a home folder of its own.
#![cfg(test)]

mod agent;
mod authoring;
mod demo;
mod desk;
mod erase;
mod gate;
mod guide;
mod hook;
mod hook_install;
mod learning;
mod list;
mod openapi;
mod policy_check;
mod policy_test;
mod probe;
mod prune;
mod public_names;
mod reconcile;
mod replay;
mod resolve;
mod review;
mod sandbox;
mod scene;
mod secrets;
