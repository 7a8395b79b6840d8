use anyhow::Result;

use super::setup::clients::ConfigArg;
use super::setup::plan::{Config, Edit, Plan, show_change};
use super::setup::{receipt, wrap};
use crate::exit::Exit;
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub fn run(args: Args) -> Result<Exit> {
    let (mut plan, mut out) = (Plan::default(), Out::default());
    let configs = plan.read(args.config.sources()?);
    for config in &configs {
        plan.add(config, edit(&mut out, config, args.yes));
    }
    plan.carry_out(&mut out, args.yes)
}

fn edit(out: &mut Out, Config { source, file, entries }: &Config, yes: bool) -> Result<Edit> {
    let (changes, text) = wrap::undone(source, &file.text, entries)?;
    if !changes.is_empty() {
        out.line(source.heading())?;
        changes.iter().try_for_each(|(entry, new)| show_change(out, entry, "remove the proxy", new))?;
        out.line("")?;
    } else if yes {
        // The proxies were taken out by hand, and the copy still holds the file's secrets.
        receipt::discard(&source.path)?;
    }
    Ok(Edit { text, original: None })
}
