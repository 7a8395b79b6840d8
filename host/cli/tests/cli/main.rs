//! Runs the real binary, in a home folder of its own.
#![cfg(test)]

mod agent;
mod authoring;
mod clients;
mod demo;
mod desk;
mod doctor;
mod erase;
mod gate;
mod guide;
mod hook;
mod hook_beside;
mod hook_install;
mod install;
mod install_remote;
mod learning;
mod links;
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
