use anyhow::Result;
use onceguard::{Listing, Write};
use serde_json::value::RawValue;

use crate::exit::Exit;
use crate::options::GuardArgs;
use crate::review;
use crate::terminal::{self, Out};
use crate::write::{Instant, print_table, shorten, standing};

#[derive(clap::Args)]
pub struct Args {
    /// Only writes that are unsettled or owed, or whose outcome has not reached the agent
    #[arg(long)]
    open: bool,
    /// Only writes of this task or conversation
    #[arg(long)]
    scope: Option<String>,
    /// One JSON object a line, in no particular order
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    guard: GuardArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let (guard, mut out) = (args.guard.reviewer()?, Out::default());
    let listing = Listing::default().only_open(args.open).scope(args.scope.as_deref());
    if args.json {
        for write in review::writes::<Box<RawValue>>(&guard, listing) {
            out.json(write?.get())?;
            if out.is_closed() {
                break;
            }
        }
        return Ok(Exit::Done);
    }
    let mut writes = review::writes(&guard, listing).collect::<Result<Vec<Write>>>()?;
    if !writes.is_empty() {
        writes.sort_by_key(|write| write.created_at);
        let heading = ["ID", "BEGAN", "STATE", "TRIES", "TOOL", "SCOPE", "TARGET"].map(str::to_owned);
        print_table(&mut out, "", [heading].into_iter().chain(writes.iter().map(row)).collect())?;
    } else {
        terminal::note(if args.open { "no open writes" } else { "no writes" });
    }
    Ok(Exit::Done)
}

/// The scope is whole, since other commands take it.
fn row(write: &Write) -> [String; 7] {
    let (began, tries) = (Instant::from(write.created_at).to_string(), write.attempts.to_string());
    [write.id.clone(), began, standing(write), tries, shorten(&write.tool), write.scope.clone(), shorten(&write.target)]
}
