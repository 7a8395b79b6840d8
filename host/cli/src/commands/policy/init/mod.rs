//! Drafts a policy from a server's tools or an OpenAPI document. The guard says what each tool suggests.

mod openapi;
mod text;

use std::io::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use onceguard::{Guard, MemoryLedger};
use serde::Deserialize;
use serde_json::json;

use super::survey::Catalog;
use crate::exit::{Exit, Problem};
use crate::review;
use crate::server::ServerArgs;
use crate::terminal::{Out, count, note};
use text::{Draft, Entry, Origin};

#[derive(clap::Args)]
#[command(mut_arg("command", |command| command.required_unless_present("openapi")))]
pub struct Args {
    /// Write it to this file, which must not exist [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Draft from this OpenAPI 3 or Swagger 2 document, in JSON or YAML, in place of a server
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "url", "server", "account", "header_env", "header_file"])]
    openapi: Option<PathBuf>,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Deserialize)]
struct Drafted {
    tools: Vec<Entry>,
}

pub fn run(args: Args) -> Result<Exit> {
    if let Some(taken) = args.output.as_ref().filter(|path| path.symlink_metadata().is_ok()) {
        let help = "a policy is never overwritten; name another file with `-o`";
        return Err(Problem::refused(format!("`{}` exists already", taken.display()), help).into());
    }
    let (origin, catalog) = match &args.openapi {
        Some(path) => (Origin::OpenApi, Catalog::new(openapi::tools(path)?)),
        None => (Origin::Server, args.server.with_client(Catalog::of)?),
    };
    let builder = Guard::builder(MemoryLedger::default());
    let mut draft = Draft::new(origin);
    if origin == Origin::Server
        && let Some(pack) = catalog.recognised_by(&builder.build()?)?
    {
        draft.use_packs(&pack);
    }
    let so_far = builder.clone().policy("draft", draft.text()).build()?;
    let Drafted { tools } = review::run(&so_far, json!({ "command": "draft", "definitions": catalog.all() }))?;
    draft.add_tools(&tools, &catalog);

    let (text, help) = (draft.text(), "there may be more tools than one policy can name");
    let loads = builder.policy("draft", &text).build();
    loads.map_err(|error| Problem::failed(format!("the draft is not a valid policy: {error}"), help))?;
    match &args.output {
        Some(path) => {
            save(path, &text)?;
            let noun = if origin == Origin::Server { "tool" } else { "operation" };
            note(format!("drafted `{}` from {}", path.display(), count(catalog.all().len(), noun)));
        }
        None => Out::default().trusted(text.trim_end())?,
    }
    Ok(Exit::Done)
}

fn save(path: &Path, text: &str) -> Result<()> {
    let saved = std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    let help = "check that the folder exists, and that you can write to it";
    saved.with_context(|| Problem::failed(format!("cannot write `{}`", path.display()), help))
}
