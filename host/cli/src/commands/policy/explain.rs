use anyhow::Result;
use serde_json::Value;

use super::survey::{Catalog, Explained, TrialArgs};
use crate::exit::Exit;
use crate::server::ServerArgs;
use crate::terminal::{Out, note};

#[derive(clap::Args)]
pub struct Args {
    /// Print each tool as a JSON object on a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    trial: TrialArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let (guard, server) = (args.trial.guard()?, args.server.name());
    let catalog = args.server.with_client(Catalog::of)?;
    let pack = args.trial.pack(&guard, &catalog)?;
    let known_as = pack.as_ref().map(|pack| format!(", whose tools fit the pack `{pack}`")).unwrap_or_default();
    note(format!("server `{server}`{known_as}"));
    catalog.warn_of_unmatched(&guard, &server)?;
    let mut out = Out::default();
    if args.json {
        let tools: Vec<Value> = catalog.explain(&guard, &server, pack.as_deref())?;
        return tools.iter().try_for_each(|tool| out.json(&tool.to_string())).map(|()| Exit::Done);
    }
    for tool in catalog.explain::<Explained>(&guard, &server, pack.as_deref())? {
        print(&mut out, "", &tool.name, &tool)?;
        for case in &tool.cases {
            let when: Vec<_> = case.when.iter().flat_map(|when| when.split_whitespace()).collect();
            print(&mut out, "  ", &format!("but when {}", when.join(" ")), case)?;
        }
    }
    Ok(Exit::Done)
}

fn print(out: &mut Out, margin: &str, heading: &str, tool: &Explained) -> Result<()> {
    out.line(format!("{margin}{heading}: {} ({})", tool.class, tool.source))?;
    out.line(format!("{margin}  after a timeout: {}", tool.after_timeout))?;
    if tool.class == "write" {
        tool.after_error.iter().try_for_each(|text| out.line(format!("{margin}  after an error:  {text}")))?;
        out.line(format!("{margin}  on a repeat:     {}", tool.on_repeat))?;
    }
    if tool.adds {
        out.line(format!("{margin}  it adds:         Doing it twice makes two of something."))?;
    }
    if tool.class == "write" && !tool.declared && !tool.read_back_candidates.is_empty() {
        out.line(format!("{margin}  may show in:     {}", tool.read_back_candidates.join(", ")))?;
    }
    if !tool.rules.is_empty() {
        out.line(format!("{margin}  rules:           {}", tool.rules.join(", ")))?;
    }
    Ok(())
}
