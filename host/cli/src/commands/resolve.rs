use anyhow::Result;
use onceguard::Write;
use serde::Serialize;
use serde_json::json;

use crate::exit::Exit;
use crate::options::GuardArgs;
use crate::review::{self, By};
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    /// The write, as a notice or `list` gives it
    id: String,
    /// What you found at the service
    outcome: Outcome,
    /// Say not-applied although the contract says that the write may still land
    #[arg(long)]
    force: bool,
    /// The last attempt that you know of. The verdict is refused if there is a newer one
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// With `partly` or `applied`, for a batch: these elements applied and the others did not. They count from 0
    #[arg(long, value_name = "0,2", value_delimiter = ',')]
    items: Option<Vec<u32>>,
    /// How you know, for the audit log
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    guard: GuardArgs,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    /// It happened. A retry is told so, and is not sent
    Applied,
    /// It did not happen and never will. A retry is sent
    NotApplied,
    /// Some of it happened. For a batch give `--items`; of any other write the agent must send the rest itself
    Partly,
}

pub fn run(Args { id, outcome, force, attempt, items, note, by, guard }: Args) -> Result<Exit> {
    let leaves_a_rest = matches!(outcome, Outcome::Partly) && items.is_none();
    let command = json!({
        "command": "resolve", "id": id, "outcome": outcome, "force": force,
        "attempt": attempt, "items": items, "note": note, "by": by.name(),
    });
    let write: Write = review::run(&guard.reviewer()?, command)?;
    let mut out = Out::default();
    out.line(format!("write {} (`{}`) is now {}", write.id, write.tool, write.state))?;
    if write.owed {
        out.line(format!("it is owed until the agent makes it again, or you run `onceguard drop {}`", write.id))?;
    } else if leaves_a_rest {
        out.line(format!("only in part: once the rest is done, run `onceguard resolve {} applied`", write.id))?;
    }
    Ok(Exit::Done)
}
