//! One module a command, each with `Args` and `run`, and `serving` and `setup` for what several share.

mod certify;
mod console;
mod decide;
mod demo;
mod doctor;
mod drop;
mod erase;
mod gate;
mod halt;
mod hook;
mod install;
mod list;
mod log;
mod login;
mod logout;
mod policy;
mod proxy;
mod prune;
mod reconcile;
mod replay;
mod resolve;
mod sandbox;
mod serving;
pub mod setup;
mod show;
mod simulate;
mod undo;
mod uninstall;

use std::ffi::OsStr;

use anyhow::Result;

use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Watch a flaky payment service without the guard and with it
    Demo(demo::Args),
    /// Guard the MCP servers that your clients already use
    Install(install::Args),
    /// Take out what `install` put in
    Uninstall(uninstall::Args),
    /// Say what is guarded, what would follow a timeout, and what is wrong
    Doctor(doctor::Args),
    /// Guard an MCP server: put this before its command
    Proxy(proxy::Args),
    /// Sign in to an MCP server at a URL, in a browser, before a proxy needs it
    Login(login::Args),
    /// Forget the sign-in to an MCP server
    Logout(logout::Args),
    /// Give each write of an MCP server or an HTTP service a key: put this in front of the service
    Gate(gate::Args),
    /// Guard Claude Code's tool calls, as one of its hooks
    Hook(hook::Args),
    /// Serve pages and an API on which people settle writes, and tell them when one needs it
    Console(console::Args),
    /// List the writes in a ledger
    List(list::Args),
    /// Tell one write's story: attempts, evidence, decisions
    Show(show::Args),
    /// Print the audit log
    Log(log::Args),
    /// Say how a scope stands: complete, stopped safely or unresolved
    Certify(certify::Args),
    /// Say whether writes whose outcome is unknown happened
    Resolve(resolve::Args),
    /// Say that an owed write, which did not happen, is no longer wanted
    Drop(drop::Args),
    /// Let a write that waits for approval go, once
    Approve(decide::Args),
    /// Refuse a write that waits for approval
    Reject(decide::Args),
    /// Say that a held call is a new action, not a retry
    Confirm(decide::Args),
    /// Settle a server's unknown writes by reading only
    Reconcile(reconcile::Args),
    /// Undo an applied write, as its contract says
    Undo(undo::Args),
    /// Stop writes in every process that uses the ledger
    Halt(halt::Args),
    /// Drop closed writes that are past their retention
    Prune(prune::Args),
    /// Remove a write's arguments and result from the ledger and its log, for good
    Erase(erase::Args),
    /// Work with policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Run a ledger's recorded calls against another policy, and list the decisions that differ
    Replay(replay::Args),
    /// Measure the guard and simpler remedies, with scripted agents and simulated faults
    Simulate(simulate::Args),
    /// Serve the simulated services over MCP, and grade the agent that uses them
    Sandbox(sandbox::Args),
}

impl Command {
    pub fn run(self, program: &OsStr) -> Result<Exit> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Install(args) => install::run(args, program),
            Self::Uninstall(args) => uninstall::run(args),
            Self::Doctor(args) => doctor::run(args, program),
            Self::Console(args) => console::run(args),
            Self::Hook(args) => hook::run(args, program),
            Self::List(args) => list::run(args),
            Self::Show(args) => show::run(args),
            Self::Log(args) => log::run(args),
            Self::Certify(args) => certify::run(args),
            Self::Resolve(args) => resolve::run(args),
            Self::Drop(args) => drop::run(args),
            Self::Approve(args) => decide::approve(args),
            Self::Reject(args) => decide::reject(args),
            Self::Confirm(args) => decide::confirm(args),
            Self::Proxy(args) => proxy::run(args),
            Self::Login(args) => login::run(args),
            Self::Logout(args) => logout::run(args),
            Self::Gate(args) => gate::run(args),
            Self::Reconcile(args) => reconcile::run(args),
            Self::Undo(args) => undo::run(args),
            Self::Halt(args) => halt::run(args),
            Self::Prune(args) => prune::run(args),
            Self::Erase(args) => erase::run(args),
            Self::Policy(command) => command.run(),
            Self::Replay(args) => replay::run(args),
            Self::Simulate(args) => simulate::run(args),
            Self::Sandbox(args) => sandbox::run(args),
        }
    }
}
