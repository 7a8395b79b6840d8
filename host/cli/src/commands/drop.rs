use anyhow::Result;
use onceguard::Write;
use serde_json::json;

use crate::exit::Exit;
use crate::options::GuardArgs;
use crate::review::{self, By};
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    /// The owed write, as `list --open` or `certify` gives it
    id: String,
    /// Why it is no longer wanted, for the audit log
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    guard: GuardArgs,
}

pub fn run(Args { id, note, by, guard }: Args) -> Result<Exit> {
    let command = json!({"command": "drop", "id": id, "note": note, "by": by.name()});
    let write: Write = review::run(&guard.reviewer()?, command)?;
    Out::default().line(format!("write {} (`{}`) is no longer owed", write.id, write.tool))?;
    Ok(Exit::Done)
}
