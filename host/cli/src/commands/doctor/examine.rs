//! Examines one guard and its server. It runs as a process of its own, with the entry's environment and folder, so that
//! every path and variable means what it would mean to the real proxy.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onceguard::{Guard, LedgerError, LedgerErrorKind, SqliteLedger};
use onceguard_mcp::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::report::{Finding, Tool};
use crate::commands::hook::for_hook;
use crate::commands::policy::survey::Catalog;
use crate::commands::proxy;
use crate::commands::setup::{cache_folder, secrets};
use crate::exit::Exit;
use crate::options::{GuardArgs, IfMissing, Place};
use crate::origin::parse_period;
use crate::review;
use crate::server::{ServerArgs, block_on};
use crate::terminal::Out;

#[derive(clap::Parser)]
pub struct Args {
    /// How long the server may take to list its tools. Without it the server is not started
    #[arg(long, value_parser = parse_period)]
    start_within: Option<Duration>,
    /// The flags are a hook's
    #[arg(long)]
    hook: bool,
    #[arg(long)]
    shell: bool,
    #[arg(long)]
    skip_proxied: bool,
    #[command(flatten)]
    proxy: proxy::Args,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Examined {
    pub ledger: Option<String>,
    /// Faults of the guard's flags.
    pub own: Vec<Finding>,
    /// Faults of the ledger and the cache, which other entries are likely to share.
    pub shared: Vec<Finding>,
    pub tools: Option<Vec<Tool>>,
    /// Why the server, though it was started, gave no tools.
    pub failure: Option<String>,
}

pub fn run(args: &Args) -> Result<Exit> {
    let serving = &args.proxy.serving;
    let mut examined = Examined::default();
    let build = |builder| {
        let builder = if args.hook { for_hook(builder, false, args.shell) } else { builder };
        Ok(args.proxy.repeat.build(&builder)?)
    };
    let guard: Result<Guard> = serving.guard.component.trial(&serving.guard.policies).and_then(build);
    match check_ledger(&serving.guard) {
        Ok(place) => examined.ledger = Some(place),
        Err(error) => examined.shared.push(Finding::of(&error, "name a ledger that you can write with `--ledger`")),
    }
    let help = "give ONCEGUARD_CACHE a folder that only you can write to; each start compiles until then";
    examined.shared.extend(check_cache(guard.is_ok()).err().map(|error| Finding::new(format!("{error:#}"), help)));
    match guard {
        Err(error) => {
            let help = "mend that file, with `onceguard policy check` for a policy; until then the guard cannot start";
            examined.own.push(Finding::new(format!("its guard does not load: {error:#}"), help));
        }
        Ok(guard) => match args.start_within.map(|patience| explain(args, &guard, patience)).transpose() {
            Ok(tools) => examined.tools = tools,
            Err(error) => examined.failure = Some(secrets::hide_in(&format!("{error:#}"))),
        },
    }
    Out::default().json(&serde_json::to_string(&examined)?).map(|()| Exit::Done)
}

/// Gives its place. One that is missing is no fault if the first call can make it.
fn check_ledger(guard: &GuardArgs) -> Result<String> {
    let place = guard.ledger.given().map_or_else(|| SqliteLedger::default_path().map(Place::File), Ok)?;
    let is_missing = |it: &anyhow::Error| it.downcast_ref().map(LedgerError::kind) == Some(LedgerErrorKind::Missing);
    match guard.ledger.open(IfMissing::Fail) {
        Ok(ledger) => drop(ledger.read_log(0, 1)?),
        Err(error) if is_missing(&error) => {}
        Err(error) => return Err(error),
    }
    match place {
        Place::Url(url) => Ok(onceguard::PostgresLedger::location_of(&url)?),
        Place::File(path) => {
            let path = std::path::absolute(path)?;
            let folder = path.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(&path);
            can_write(folder).with_context(|| format!("the ledger `{}` cannot be written", path.display()))?;
            Ok(path.display().to_string())
        }
    }
}

/// Once a guard has been built, a cache that works holds it.
fn check_cache(was_built: bool) -> Result<()> {
    let folder = cache_folder().context("this user has no folder for the compile cache")?;
    if !was_built && !folder.exists() {
        return Ok(());
    }
    let check = || {
        can_write(&folder)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            let (metadata, user) = (folder.metadata()?, tempfile::tempfile_in(&folder)?.metadata()?.uid());
            ensure!(metadata.uid() == user && metadata.mode() & 0o022 == 0, "others can write to it");
        }
        let is_compiled = |file: std::fs::DirEntry| file.path().extension().is_some_and(|it| it == "cwasm");
        ensure!(!was_built || folder.read_dir()?.flatten().any(is_compiled), "nothing could be stored in it");
        Ok(())
    };
    check().with_context(|| format!("the compile cache `{}` is not used", folder.display()))
}

/// The file that this tries has no name, and is gone at once.
fn can_write(folder: &Path) -> Result<()> {
    Ok(tempfile::tempfile_in(folder).map(drop).map_err(|error| std::io::Error::from(error.kind()))?)
}

fn explain(args: &Args, guard: &Guard, patience: Duration) -> Result<Vec<Tool>> {
    let serving = &args.proxy.serving;
    let mut definitions = list_tools(&serving.server, patience)?;
    if args.hook {
        // A hook is given no definitions, so it knows a tool by its name alone.
        definitions = definitions.iter().map(|definition| json!({"name": definition.get("name")})).collect();
    }
    let catalog = Catalog::new(definitions);
    let pack = if args.hook || serving.no_auto_pack { None } else { catalog.recognised_by(guard)? };
    catalog.explain(guard, &serving.server.name(), pack.as_deref())
}

/// Dropping the client ends the server, also when the time is up.
fn list_tools(server: &ServerArgs, patience: Duration) -> Result<Vec<Value>> {
    let listed = block_on(async {
        let stopped = onceguard_mcp::stop_signal()?;
        let list = async {
            let client = Client::start(&server.server_without_sign_in()?).await?;
            anyhow::Ok((client.tools().await?, client))
        };
        let late = || format!("it did not list its tools within {}s", patience.as_secs());
        let (tools, client) = tokio::select! {
            listed = tokio::time::timeout(patience, list) => listed.ok().with_context(late)??,
            () = stopped => anyhow::bail!("interrupted"),
        };
        client.close().await;
        Ok(tools)
    })?;
    listed.iter().map(|definition| review::parse(definition)).collect()
}
