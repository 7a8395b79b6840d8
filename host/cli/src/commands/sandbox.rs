use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use onceguard_sandbox::{Contract, Delay, Fault, Grade, Sandbox};

use crate::exit::{Exit, Problem};
use crate::terminal::{self, Out};

#[derive(clap::Args)]
pub struct Args {
    /// What the agent is asked to do
    #[arg(long, default_value = "welcome", value_parser = tasks())]
    task: String,
    /// What goes wrong, once
    #[arg(long, default_value = "answer-lost", value_parser = one_of(Fault::ALL, Fault::name))]
    fault: Fault,
    /// The step of the task that the fault strikes, from 1 [default: drawn from the seed]
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    /// Which writes take an idempotency key
    #[arg(long, default_value = "native", value_parser = one_of(Contract::ALL, Contract::name))]
    contract: Contract,
    /// Whether the services promise that a request lands within two minutes or never
    #[arg(long, default_value = "unbounded", value_parser = one_of(Delay::ALL, Delay::name))]
    delay: Delay,
    /// Draws the step and the fault's details
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Timeouts and waits take real time, instead of moving the services' clock forward
    #[arg(long)]
    real_time: bool,
    /// Keep the grade in this file, as JSON
    #[arg(long, value_name = "FILE")]
    grade: Option<PathBuf>,
    /// Print a file for `onceguard proxy`, and serve nothing
    #[arg(long, value_name = "WHAT", conflicts_with = "grade")]
    print: Option<Printable>,
}

#[derive(Clone, clap::ValueEnum)]
enum Printable {
    /// A policy that is true of the services
    Policy,
    /// The task's spec
    Task,
}

pub(super) fn one_of<T>(all: &'static [T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync + std::str::FromStr<Err = String>,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|text| text.parse())
}

fn tasks() -> PossibleValuesParser {
    PossibleValuesParser::new(Sandbox::tasks().map(|(name, goal)| clap::builder::PossibleValue::new(name).help(goal)))
}

pub fn run(args: Args) -> Result<Exit> {
    let Args { task, fault, step, contract, delay, seed, real_time, grade: path, print } = args;
    let sandbox = Sandbox { task, fault, step, contract, delay, seed, real_time };
    if let Some(print) = print {
        let text = match print {
            Printable::Policy => sandbox.policy(),
            Printable::Task => sandbox.task_spec()?,
        };
        return Out::default().trusted(text.trim_end()).map(|()| Exit::Done);
    }
    sandbox.check().map_err(|error| Problem::usage(error.to_string(), "see `onceguard sandbox --help`"))?;
    let mut kept = None;
    let keep = |grade: &Grade| match &path {
        Some(path) if kept.replace(grade.clone()).as_ref() != Some(grade) => {
            std::fs::write(path, serde_json::to_string(grade)? + "\n")
                .with_context(|| format!("cannot write `{}`", path.display()))
        }
        _ => Ok(()),
    };
    if let Some(grade) = sandbox.serve(io::stdin().lock(), io::stdout().lock(), keep)? {
        terminal::note(format!("grade: {}", serde_json::to_string(&grade)?));
    }
    Ok(Exit::Done)
}
