//! Settles writes: by id on a person's word, or by key or marker on the service's.

mod hear;

use anyhow::Result;
use clap::ValueEnum;
use onceguard::{Guard, Write};
use serde::Serialize;
use serde_json::json;

use crate::exit::{Exit, Problem};
use crate::lookup::Lookup;
use crate::options::GuardArgs;
use crate::review::{self, By};
use crate::terminal::Out;
use crate::write::standing;

const USAGE: &str = "onceguard resolve [OPTIONS] <ID>... <OUTCOME>
       onceguard resolve [OPTIONS] <--key <KEY>|--marker <MARKER>> <OUTCOME>";

#[derive(clap::Args)]
#[command(override_usage = USAGE)]
pub struct Args {
    /// Each ID, as a notice or `list` gives it, and then the OUTCOME that you found at the service:
    ///   applied      It happened. A retry is told so, and is not sent
    ///   not-applied  It did not happen and never will. A retry is sent
    ///   partly       Some of it happened. For a batch give `--items`; of any other write the agent sends the rest
    // One list, since clap would take an id that is followed by a flag for the outcome.
    #[arg(value_name = "WORD", required = true, verbatim_doc_comment)]
    words: Vec<String>,
    /// Say not-applied although the contract says that the write may still land
    #[arg(long)]
    force: bool,
    /// The last attempt that you know of. The verdict is refused if there is a newer one
    #[arg(long, value_name = "N", conflicts_with = "token")]
    attempt: Option<u32>,
    /// With `partly` or `applied`, for a batch: these elements applied and the others did not. They count from 0
    #[arg(long, value_name = "0,2", value_delimiter = ',', conflicts_with = "token")]
    items: Option<Vec<u32>>,
    /// How you know, to be kept with the evidence
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// One JSON object for each write that was resolved
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    lookup: Lookup,
    #[command(flatten)]
    made: hear::Made,
    #[command(flatten)]
    guard: GuardArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Applied,
    NotApplied,
    Partly,
}

pub fn run(args: Args) -> Result<Exit> {
    let (ids, outcome) = args.ids_and_outcome()?;
    if args.lookup.is_given() {
        return hear::run(&args, outcome);
    }
    let (guard, mut out) = (args.guard.reviewer()?, Out::default());
    review::each(ids, "resolved", |id| args.print(&mut out, &resolve(&guard, &args, id, outcome)?, outcome))
}

fn resolve(guard: &Guard, args: &Args, id: &str, outcome: Outcome) -> Result<String> {
    let command = json!({
        "command": "resolve", "id": id, "outcome": outcome, "force": args.force,
        "attempt": args.attempt, "items": args.items, "note": args.note, "by": args.by.name(),
    });
    review::ask(guard, command)
}

impl Args {
    fn ids_and_outcome(&self) -> Result<(&[String], Outcome), Problem> {
        let (last, ids) = self.words.split_last().map_or(("", &[][..]), |(last, ids)| (last.as_str(), ids));
        let Ok(outcome) = Outcome::from_str(last, false) else {
            let help = "end with `applied`, `not-applied` or `partly`, as in `onceguard resolve ID applied`";
            return Err(Problem::usage(format!("`{last}` is not an outcome"), help));
        };
        let has_lookup = self.lookup.is_given();
        let (message, help) = match ids.len() {
            0 if !has_lookup => ("no write is named", "give its id before the outcome, or `--key` or `--marker`"),
            // The earlier ids would otherwise get the last outcome, which is the opposite of what was meant.
            _ if ids.iter().any(|id| Outcome::from_str(id, false).is_ok()) => {
                ("there is more than one outcome", "run the command once for each outcome")
            }
            1.. if has_lookup => ("`--key` and `--marker` take the place of an id", "give only one of the three"),
            1.. if self.made.is_given() => (
                "a result or a record is the service's word, which goes with `--key` or `--marker`",
                "give one of them in place of the id; `onceguard show ID` prints both",
            ),
            2.. if self.items.is_some() => ("`--items` is about one batch", "resolve each batch by itself"),
            _ => return Ok((ids, outcome)),
        };
        Err(Problem::usage(message, help))
    }

    /// `resolved` is the write, as the guard gave it.
    fn print(&self, out: &mut Out, resolved: &str, outcome: Outcome) -> Result<()> {
        if self.json {
            return out.json(resolved);
        }
        let write: Write = review::parse(resolved)?;
        out.line(format!("write {} (`{}`) is now {}", write.id, write.tool, standing(&write)))?;
        if write.owed {
            out.line(format!("it is owed until the agent makes it again, or you run `onceguard drop {}`", write.id))?;
        } else if outcome == Outcome::Partly && self.items.is_none() {
            out.line(format!("only in part: once the rest is done, run `onceguard resolve {} applied`", write.id))?;
        }
        Ok(())
    }
}
