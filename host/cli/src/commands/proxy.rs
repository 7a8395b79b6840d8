use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use onceguard::{Document, MemoryLedger};
use onceguard_mcp::{HeaderName, Options, Server};
use serde_json::json;

use super::serving::ServingArgs;
use crate::exit::Exit;
use crate::options::GuardArgs;
use crate::origin::parse_period;
use crate::repeat::RepeatArg;
use crate::review;

#[derive(clap::Args)]
pub struct Args {
    /// Put every call in this scope [default: the client's conversation, or else one for this server and folder]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    scope: Option<String>,
    /// Take each call's scope from this header of its request, if it has one
    #[arg(long, value_name = "HEADER", requires = "listen", conflicts_with = "scope", help_heading = "Listening")]
    scope_header: Option<HeaderName>,
    /// Begin this task in each scope, at its first call
    #[arg(long, value_name = "FILE")]
    task: Option<PathBuf>,
    /// Change nothing, and log what the guard would have done
    #[arg(long)]
    shadow: bool,
    #[command(flatten)]
    pub(super) repeat: RepeatArg,
    /// How long the agent's `wait` may take. Keep it below the client's timeout for a call [default: 50s]
    #[arg(long, value_name = "DURATION", value_parser = parse_period)]
    patience: Option<Duration>,
    /// Make no reads to learn how to find a write, and use nothing that the ledger has learned
    #[arg(long)]
    no_learn: bool,
    /// Mark the entry as the work of `onceguard install`. Its `--server` may then reach other data in other folders
    #[arg(long)]
    installed: bool,
    #[command(flatten)]
    pub(super) serving: ServingArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let mut serving = args.serving;
    serving.listener.take_scopes_from(args.scope_header)?;
    serving.operations.logs.start();
    let (server, name) = (serving.mcp_server()?, serving.server.name());
    // Proxies that serve one URL side by side must agree on the scope, whatever folder each runs in.
    let is_gateway = serving.listener.listen.is_some() && matches!(server, Server::Remote(_));
    let default_scope = if is_gateway { name.clone() } else { serving.server.folder_scope()? };
    let mut options = Options::new(name, default_scope);
    options.name_says_which_data = is_gateway || (serving.server.given_name().is_some() && !args.installed);
    options.scope = args.scope;
    options.task = args.task.map(|path| read_task(path, &serving.guard)).transpose()?;
    options.shadow = args.shadow;
    options.holds_repeats = args.repeat.is_auto();
    options.patience = args.patience.unwrap_or(options.patience);
    options.learn = !args.no_learn;
    let proxy = serving.start(options, if args.shadow { "shadowing" } else { "guarding" })?;
    serving.serve_mcp(proxy, server)
}

/// Begins the task on a ledger that is thrown away, so that a mistake in it stops the proxy and not the first write.
fn read_task(path: PathBuf, guard: &GuardArgs) -> Result<Document> {
    let task = Document::read(path)?;
    let trial = guard.builder_on(MemoryLedger::default()).build()?;
    let command = json!({"command": "begin", "scope": "trial", "task": {"name": task.name, "text": task.text}});
    review::ask(&trial, command).map(|_| task)
}
