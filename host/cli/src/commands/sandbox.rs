use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use onceguard_sandbox::{Contract, Delay, Errors, Fault, Grade, Sandbox};
use serde_json::Value;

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
    /// What the services' errors look like
    #[arg(long, value_name = "STYLE", default_value = "plain", value_parser = one_of(Errors::ALL, Errors::name))]
    errors: Errors,
    /// Draws the step and the fault's details
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Timeouts and waits take real time, instead of moving the services' clock forward
    #[arg(long)]
    real_time: bool,
    /// Keep the grade in this file, as JSON
    #[arg(long, value_name = "FILE")]
    grade: Option<PathBuf>,
    /// Keep what truly happened at the services in this file, as JSON
    #[arg(long, value_name = "FILE")]
    effects: Option<PathBuf>,
    /// Print a file for `onceguard proxy`, and serve nothing
    #[arg(long, value_name = "WHAT", conflicts_with_all = ["grade", "effects"])]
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
    let Args { task, fault, step, contract, delay, errors, seed, real_time, grade, effects, print } = args;
    let sandbox = Sandbox { task, fault, step, contract, delay, errors, seed, real_time };
    if let Some(print) = print {
        let text = match print {
            Printable::Policy => sandbox.policy(),
            Printable::Task => sandbox.task_spec()?,
        };
        return Out::default().trusted(text.trim_end()).map(|()| Exit::Done);
    }
    sandbox.check().map_err(|error| Problem::usage(error.to_string(), "see `onceguard sandbox --help`"))?;
    let (mut keep_grade, mut keep_effects) = (keeper(grade), keeper(effects));
    let keep = |grade: &Grade, effects: &Value| {
        keep_grade(serde_json::to_string(grade)?)?;
        keep_effects(effects.to_string())
    };
    if let Some(grade) = sandbox.serve(io::stdin().lock(), io::stdout().lock(), keep)? {
        terminal::note(format!("grade: {}", serde_json::to_string(&grade)?));
    }
    Ok(Exit::Done)
}

/// Writes a line to the file, if there is one, whenever the line changes.
fn keeper(path: Option<PathBuf>) -> impl FnMut(String) -> Result<()> {
    let mut kept = None;
    move |line| match &path {
        Some(path) if kept.replace(line.clone()).as_ref() != Some(&line) => {
            std::fs::write(path, line + "\n").with_context(|| format!("cannot write `{}`", path.display()))
        }
        _ => Ok(()),
    }
}
