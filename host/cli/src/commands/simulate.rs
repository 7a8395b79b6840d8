use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use onceguard_sandbox::{Agent, Condition, Contract, Fault, Simulation};

use super::sandbox::one_of;
use crate::exit::Exit;
use crate::terminal::{self, Out};

#[derive(clap::Args)]
pub struct Args {
    /// The same seed gives the same output
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Draw random mixes of faults, for 10%, 25% and 50% of write requests
    #[arg(long, conflicts_with = "fault")]
    mix: bool,
    /// Nobody answers an agent that asks for a person
    #[arg(long)]
    no_operator: bool,
    /// Give the `guard` condition its policy only, and not the task's obligations
    #[arg(long)]
    no_task: bool,
    /// Leave out the agent that gives up, and the faults that last: outages and expiries
    #[arg(long)]
    finishable: bool,
    /// Under `gated`, let the faults happen between the gate and the services
    #[arg(long)]
    behind_gate: bool,
    /// One JSON object a line for each cell, instead of the table
    #[arg(long)]
    json: bool,
    /// Also write a heat map to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Tell each episode call by call, instead of the table
    #[arg(long, conflicts_with_all = ["json", "html"])]
    trace: bool,
    /// Only these conditions
    #[arg(long, value_delimiter = ',', value_parser = one_of(Condition::ALL, Condition::name))]
    condition: Vec<Condition>,
    /// Only these contracts
    #[arg(long, value_delimiter = ',', value_parser = one_of(Contract::ALL, Contract::name))]
    contract: Vec<Contract>,
    /// Only these faults
    #[arg(long, value_delimiter = ',', value_parser = one_of(Fault::ALL, Fault::name))]
    fault: Vec<Fault>,
    /// Only these agents
    #[arg(long, value_delimiter = ',', value_parser = one_of(Agent::ALL, Agent::name))]
    agent: Vec<Agent>,
}

pub fn run(args: Args) -> Result<Exit> {
    let simulation = Simulation {
        seed: args.seed,
        mix: args.mix,
        operator: !args.no_operator,
        tells_task: !args.no_task,
        finishable: args.finishable,
        behind_gate: args.behind_gate,
        conditions: args.condition,
        contracts: args.contract,
        faults: args.fault,
        agents: args.agent,
    };
    let mut out = Out::default();
    if args.trace {
        simulation.trace(|story| out.trusted(story).map(|()| !out.is_closed()))?;
        return Ok(Exit::Done);
    }
    let cannot_write = |path: &PathBuf| format!("cannot write `{}`", path.display());
    if let Some(path) = &args.html {
        // Found out before the run, and without emptying an earlier page.
        std::fs::File::options().create(true).append(true).open(path).with_context(|| cannot_write(path))?;
    }
    let cells = simulation.run(show_progress)?;
    if let Some(path) = &args.html {
        std::fs::write(path, simulation.page(&cells)).with_context(|| cannot_write(path))?;
    }
    if args.json {
        cells.iter().try_for_each(|cell| out.json(&serde_json::to_string(cell)?))?;
    } else {
        out.trusted(simulation.table(&cells).trim_end())?;
    }
    Ok(Exit::Done)
}

/// One line that rewrites itself on a terminal, and a line for each quarter in a log.
fn show_progress(done: usize, all: usize) {
    let line = format!("simulated {done} of {all} cells");
    if io::stderr().is_terminal() {
        _ = write!(io::stderr(), "\r{line}{}", if done == all { "\n" } else { "" });
    } else if done * 4 / all > (done - 1) * 4 / all {
        terminal::note(line);
    }
}
