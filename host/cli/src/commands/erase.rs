use anyhow::{Context, Result};
use onceguard::{Erased, Guard, PostgresLedger};
use serde::Deserialize;
use serde_json::json;

use crate::exit::{Exit, Problem};
use crate::options::GuardArgs;
use crate::review::{self, By};
use crate::terminal::{self, Out, count};

/// A ledger of up to this size is rewritten within the time for which a write waits, even on a busy machine.
const QUICK_SCRUB_BYTES: u64 = 16 << 20;

const OLD_COPIES: &str = "the rows and the log are clean, but old copies are still in the ledger's files";

#[derive(clap::Args)]
pub struct Args {
    /// The writes, which must be settled and not owed
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Rewrite a ledger of over 16 MiB without asking, although writes may be refused meanwhile
    #[arg(long)]
    yes: bool,
    /// One JSON object for each write
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    guard: GuardArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let (guard, mut out, mut erased) = (args.guard.reviewer()?, Out::default(), Vec::new());
    let exit = review::each(&args.ids, "erased", |id| {
        let write = guard.erase_without_scrub(id, args.by.name().as_deref());
        let write = write.map_err(|error| review::with_help(error, Some(id)))?;
        if args.json {
            out.json(&serde_json::to_string(&write)?)?;
        } else {
            out.line(format!("erased write {} and cleaned {} of the log", write.id, count(write.log_entries, "line")))?;
        }
        erased.push(write);
        Ok(())
    })?;
    if erased.is_empty() {
        return Ok(exit);
    }
    name_related(&guard, &erased)?;
    scrub(&guard, args.yes)?;
    if !args.json {
        let is_postgres = guard.ledger().location().is_some_and(|location| PostgresLedger::is_url(&location));
        out.line(match is_postgres {
            true => "rewrote the tables; the server's write-ahead log, its replicas and backups may still have copies",
            false => "rewrote the ledger's files; backups and snapshots of the disk may still have copies",
        })?;
    }
    Ok(exit)
}

fn name_related(guard: &Guard, erased: &[Erased]) -> Result<()> {
    #[derive(Deserialize)]
    struct Related {
        erased: bool,
    }
    for (write, id) in erased.iter().flat_map(|write| write.related.iter().map(|id| (&write.id, id))) {
        match guard.command(&json!({"command": "peek", "id": id}).to_string()) {
            Ok(Related { erased: false }) => terminal::note(format!(
                "write {id} is related to {write} and may hold the same values; `onceguard erase {id}` erases it too"
            )),
            // The refusal is for one that has been pruned.
            Ok(Related { erased: true }) | Err(onceguard::Error::Refused { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn scrub(guard: &Guard, yes: bool) -> Result<()> {
    let failure = || Problem::failed(OLD_COPIES, "remove that cause, and run the same command again");
    let size = guard.ledger().size().with_context(failure)?;
    if size > QUICK_SCRUB_BYTES {
        terminal::note(format!(
            "Removing old copies rewrites all {} MiB of the ledger, and needs up to twice that in free space. \
             Every write waits meanwhile, and is refused if that takes more than a few seconds.",
            size >> 20
        ));
        if !yes && !terminal::agrees()? {
            return Err(Problem::refused(OLD_COPIES, "run the same command with `--yes`, at a quiet time").into());
        }
    }
    guard.ledger().scrub().with_context(failure)
}
