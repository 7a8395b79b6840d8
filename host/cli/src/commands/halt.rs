use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use crate::exit::Exit;
use crate::options::GuardArgs;
use crate::review::{self, By};
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    /// Only in this scope
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    scope: Option<String>,
    /// Let writes go again
    #[arg(long)]
    lift: bool,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    guard: GuardArgs,
}

#[derive(Deserialize)]
struct Switch {
    halted: bool,
    was_set: bool,
    other_scopes: Vec<String>,
}

pub fn run(args: Args) -> Result<Exit> {
    let command = json!({"command": "halt", "scope": args.scope, "lift": args.lift, "by": args.by.name()});
    let switch: Switch = review::run(&args.guard.reviewer()?, command)?;
    let place = args.scope.map_or("the whole ledger".to_owned(), |scope| format!("scope `{scope}`"));
    let mut out = Out::default();
    if !args.lift {
        out.line(format!("halted writes in {place}; reads go on, and the same command with `--lift` ends it"))?;
        return Ok(Exit::Done);
    }
    let done = if switch.was_set { "lifted the halt on" } else { "there was no halt on" };
    let but = if switch.halted { ", but the whole ledger is still halted" } else { "" };
    out.line(format!("{done} {place}{but}"))?;
    for scope in switch.other_scopes {
        out.line(format!("scope `{scope}` is still halted"))?;
    }
    Ok(Exit::Done)
}
